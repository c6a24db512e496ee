//! Streams, events and graphs. Work runs as it is queued, unless its stream is being captured.

use std::time::Instant;

use crate::error::{Result, ensure};
use crate::execute::Grid;

/// A piece of a stream's work. It names everything by handle or address, as hardware does, so a
/// graph keeps nothing alive.
#[derive(Clone)]
pub(crate) enum Command {
    Launch { function: usize, grid: Grid, arguments: Vec<u8> },
    Copy { to: usize, from: usize, bytes: usize },
    Fill { to: usize, value: u8, bytes: usize },
}

#[derive(Clone)]
pub(crate) struct Graph {
    pub commands: Vec<Command>,
}

pub(crate) struct Event {
    pub recorded: Option<Instant>,
}

pub(crate) struct Stream {
    pub device: usize,
    pub capture: Option<Capture>,
}

#[derive(Default)]
pub(crate) struct Capture {
    pub commands: Vec<Command>,
    /// The call that could not be captured. As on hardware, it spoils the whole graph.
    pub spoiled_by: Option<&'static str>,
}

impl Stream {
    pub(crate) fn refuse_in_capture(&mut self, action: &'static str) -> Result {
        if let Some(capture) = &mut self.capture {
            capture.spoiled_by.get_or_insert(action);
        }
        ensure!(self.capture.is_none(), StreamCaptureUnsupported, "{action} during capture");
        Ok(())
    }
}
