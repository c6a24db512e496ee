//! Work that is recorded once and replayed many times.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use super::buffer::Buffer;
use super::{Device, Owner, Turn};
use crate::backend::cpu::pool;
use crate::backend::gpu::RawGraph;
use crate::error::{Error, Result};

/// Ops recorded by [`Device::capture`].
///
/// A replay works on the same memory as the recording, with whatever it holds by then. The graph
/// keeps that memory alive, even if the tensors are dropped. On a GPU a replay is one launch.
pub struct Graph {
    device: Device,
    /// `None` on the CPU, which replays the recording's steps.
    raw: Option<RawGraph>,
    recording: Recording,
}

#[derive(Default)]
pub(super) struct Recording {
    /// By address.
    buffers: HashMap<usize, Arc<Buffer>>,
    cpu_steps: Vec<Box<dyn Fn() + Send + Sync>>,
}

impl Recording {
    pub(super) fn hold(&mut self, buffer: &Arc<Buffer>) {
        self.buffers.entry(buffer.address).or_insert_with(|| Arc::clone(buffer));
    }
}

impl Device {
    /// Records the ops that `work` calls on this device, without running them.
    ///
    /// Allocating, copying to or from the host and synchronising are errors meanwhile, so use
    /// `run_into`, after one call at the same size or the op's `prepare`. Other threads' ops on this
    /// device wait until the capture ends, so `work` must not wait for them.
    ///
    /// ```
    /// use lanefuse::{Add, Device, Tensor};
    ///
    /// let device = Device::auto()?;
    /// let mut total = Tensor::from_slice(&device, &[0.0f32, 0.0], [2])?;
    /// let step = Tensor::from_slice(&device, &[1.0f32, 2.0], [2])?;
    /// let graph = device.capture(|| Add::new().run_in_place(&mut total, &step))?;
    /// graph.replay()?;
    /// graph.replay()?;
    /// assert_eq!(total.to_vec::<f32>()?, [2.0, 4.0]);
    /// # Ok::<(), lanefuse::Error>(())
    /// ```
    pub fn capture(&self, work: impl FnOnce() -> Result<()>) -> Result<Graph> {
        /// Ends the capture if `work` fails or panics.
        struct Abandon<'a>(&'a Device, Turn<'a>);
        impl Drop for Abandon<'_> {
            fn drop(&mut self) {
                if self.1.is_recording() {
                    drop(self.1.end_capture(self.0));
                }
            }
        }

        let turn = self.turn();
        turn.refuse_in_capture("start another capture", "call the ops within the first")?;
        turn.begin_capture()?;
        let capture = Abandon(self, turn);
        work()?;
        capture.1.end_capture(self)
    }
}

impl Turn<'_> {
    fn begin_capture(&self) -> Result<()> {
        self.stream.set_capturing(true);
        if let Some(gpu) = self.stream.backend.gpu() {
            // SAFETY: the stream is live.
            let begun = unsafe { gpu.begin_capture(self.stream.raw) };
            begun.inspect_err(|_| self.stream.set_capturing(false))?;
        }
        self.state.borrow_mut().recording = Some(Recording::default());
        Ok(())
    }

    fn end_capture(&self, device: &Device) -> Result<Graph> {
        let recording = self.state.borrow_mut().recording.take().unwrap_or_default();
        // SAFETY: the stream is live.
        let raw = self.stream.backend.gpu().map(|gpu| unsafe { gpu.end_capture(self.stream.raw) });
        self.stream.set_capturing(false);
        Ok(Graph { device: device.clone(), raw: raw.transpose()?, recording })
    }

    pub(crate) fn is_recording(&self) -> bool {
        self.state.borrow().recording.is_some()
    }

    /// During a capture, ties memory that an op is about to use to the graph.
    pub(crate) fn keep_for_replay(&self, owner: Owner<'_>) -> Result<()> {
        let Some(recording) = &mut self.state.borrow_mut().recording else { return Ok(()) };
        let refuse = |action| Err(Error::Capture { action, cure: "use a tensor of this device" });
        match owner {
            Owner::Tensor(buffer) if Arc::ptr_eq(&buffer.stream, self.stream) => {
                recording.hold(buffer)
            }
            Owner::Tensor(_) => return refuse("use a tensor lent by another stream"),
            Owner::Slice => return refuse("use a host slice, which a graph cannot keep alive,"),
            Owner::Foreign => {}
        }
        Ok(())
    }

    /// Adds a CPU op to the capture in progress.
    pub(crate) fn record_cpu_step(&self, step: Box<dyn Fn() + Send + Sync>) {
        let recording = &mut self.state.borrow_mut().recording;
        recording.as_mut().expect("a capture is in progress").cpu_steps.push(step);
    }
}

impl Graph {
    /// Queues the recorded ops on the device that captured them.
    pub fn replay(&self) -> Result<()> {
        let turn = self.device.turn();
        turn.refuse_in_capture("replay a graph", "call its ops instead")?;
        if let Some((gpu, raw)) = self.device.backend().gpu().zip(self.raw) {
            // SAFETY: the graph and its stream are live, and `self` holds the memory that it uses.
            return unsafe { gpu.launch_graph(turn.stream.raw, raw) };
        }
        pool::keep_awake(|| self.recording.cpu_steps.iter().for_each(|step| step()));
        Ok(())
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        if let Some((gpu, raw)) = self.device.backend().gpu().zip(self.raw) {
            // SAFETY: the handle is live, and nothing else has it.
            unsafe { gpu.destroy_graph(raw) };
        }
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Graph(on {})", self.device)
    }
}
