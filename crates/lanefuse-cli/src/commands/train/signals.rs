//! Lets a run finish its step and save when it is asked to stop.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::{flag, low_level};

/// The signal that has come, or 0.
pub struct Stop(Arc<AtomicUsize>);

impl Stop {
    /// Catches Ctrl-C, and the SIGTERM of a job scheduler. A second Ctrl-C ends the process at once.
    pub fn listen() -> io::Result<Self> {
        let (caught, is_second) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(false)));
        flag::register_conditional_default(SIGINT, is_second.clone())?;
        flag::register(SIGINT, is_second)?;
        for signal in [SIGINT, SIGTERM] {
            flag::register_usize(signal, caught.clone(), signal as usize)?;
        }
        Ok(Self(caught))
    }

    pub fn is_asked(&self) -> bool {
        self.0.load(Ordering::Relaxed) != 0
    }

    /// Ends the process as the signal would have, so that a shell stops its script too.
    pub fn obey(&self) -> io::Result<()> {
        low_level::emulate_default_handler(self.0.load(Ordering::Relaxed) as i32)
    }
}
