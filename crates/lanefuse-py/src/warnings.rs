//! The library's warnings as Python's. They arise without the GIL, so they wait for the call's end.

use std::fmt::Debug;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use pyo3::exceptions::PyRuntimeWarning;
use pyo3::prelude::*;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

static WAITING: Mutex<Vec<String>> = Mutex::new(Vec::new());
/// Spares each call the lock.
static HAS_ANY: AtomicBool = AtomicBool::new(false);

/// The extension has its own copy of `tracing`, so this displaces nobody's subscriber.
pub fn collect() {
    tracing::subscriber::set_global_default(Collector).ok();
}

pub fn raise(py: Python<'_>) -> PyResult<()> {
    if !HAS_ANY.load(Ordering::Relaxed) || !HAS_ANY.swap(false, Ordering::Relaxed) {
        return Ok(());
    }
    let messages = std::mem::take(&mut *WAITING.lock().expect("nothing panics with it"));
    let (warnings, category) = (py.import("warnings")?, py.get_type::<PyRuntimeWarning>());
    messages.into_iter().try_for_each(|it| warnings.call_method1("warn", (it, &category)).map(drop))
}

struct Collector;

impl Subscriber for Collector {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && *metadata.level() <= Level::WARN
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::WARN)
    }

    fn event(&self, event: &Event<'_>) {
        event.record(&mut |field: &Field, value: &dyn Debug| {
            if field.name() == "message" {
                let message = format!("lanefuse: {value:?}");
                WAITING.lock().expect("nothing panics with it").push(message);
                HAS_ANY.store(true, Ordering::Relaxed);
            }
        });
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
