//! The library's `tracing` events, as lines of text.

use std::fmt::{Debug, Write};
use std::sync::{Mutex, Once};

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

static LINES: Mutex<Option<Vec<String>>> = Mutex::new(None);

/// Runs `work`, and gives the events of all threads meanwhile, each as `LEVEL field=value ...`.
pub fn during<R>(work: impl FnOnce() -> R) -> (R, Vec<String>) {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| tracing::subscriber::set_global_default(Listener).unwrap());
    *LINES.lock().unwrap() = Some(Vec::new());
    let outcome = work();
    (outcome, LINES.lock().unwrap().take().expect("only one test listens at a time"))
}

struct Listener;

impl Subscriber for Listener {
    fn event(&self, event: &Event<'_>) {
        let Some(lines) = &mut *LINES.lock().unwrap() else { return };
        let mut line = event.metadata().level().to_string();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            write!(line, " {field}={value:?}").unwrap();
        });
        lines.push(line);
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event()
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        unreachable!("spans are not enabled")
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
