//! Collectives on a GPU's memory, through NCCL or RCCL, on a stream of their own.

mod abi;
mod calls;
mod link;

use self::abi::Api;
pub(crate) use self::abi::UniqueId;
use self::link::{Job, Link};
use super::worker::Worker;
use super::{Collective, Member, Transport};
use crate::backend::RawStream;
use crate::backend::gpu::Gpu;
use crate::backend::select::Obstacle;
use crate::error::Result;

/// It overrides what a program asks for.
const BLOCKING_VARIABLE: &str = "NCCL_COMM_BLOCKING";

/// The library for one GPU, loaded and not yet connected.
pub(crate) struct Installed {
    api: Api,
    gpu: &'static dyn Gpu,
}

pub(crate) struct Nccl {
    worker: Worker<Job>,
    /// Dropped after the worker, which uses it.
    side: SideStream,
}

struct SideStream {
    gpu: &'static dyn Gpu,
    raw: RawStream,
}

impl Installed {
    pub(crate) fn find(gpu: &'static dyn Gpu) -> Result<Self, Obstacle> {
        Ok(Self { api: Api::load(gpu.info().kind)?, gpu })
    }

    pub(crate) fn new_id(&self, member: Member) -> Result<UniqueId> {
        let mut id = UniqueId([0; _]);
        // SAFETY: it writes one id.
        let mut make = || unsafe { (self.api.functions.ncclGetUniqueId)(&mut id) };
        match self.gpu.as_current(&mut make)? {
            abi::SUCCESS => Ok(id),
            status => Err(member.failure(self.api.explain(status))),
        }
    }

    /// Returns once all ranks have called it with the same id.
    pub(crate) fn connect(self, member: Member, id: UniqueId) -> Result<Nccl> {
        if std::env::var(BLOCKING_VARIABLE).is_ok_and(|it| it.trim() == "1") {
            tracing::warn!("with {BLOCKING_VARIABLE}=1, a rank may wait for ever for a lost one");
        }
        let Self { api, gpu } = self;
        let side = SideStream { gpu, raw: gpu.create_stream()? };
        Ok(Nccl { worker: Worker::start(member, move || Link::open(api, gpu, member, id))?, side })
    }
}

impl Transport for Nccl {
    unsafe fn start(&mut self, stream: RawStream, collective: Collective) -> Result<()> {
        self.check()?;
        let SideStream { gpu, raw: side } = self.side;
        // SAFETY: the caller vouches for its stream and the memory. The event is the job's own.
        unsafe { self.worker.send(Job { collective, side, ready: gpu.record_event(stream)? }) }?;
        self.worker.wait()
    }

    unsafe fn join(&mut self, stream: RawStream) -> Result<()> {
        let SideStream { gpu, raw: side } = self.side;
        // SAFETY: both streams are live, and a wait outlasts its event.
        unsafe {
            let ordered = gpu.record_event(side).and_then(|done| {
                let outcome = gpu.await_event(stream, done);
                gpu.destroy_event(done);
                outcome
            });
            ordered.or_else(|_| gpu.synchronize(side))?;
        }
        self.check()
    }

    fn check(&self) -> Result<()> {
        self.worker.check()
    }

    fn close(self: Box<Self>) -> Result<()> {
        // SAFETY: the stream is live.
        unsafe { self.side.gpu.synchronize(self.side.raw) }?;
        self.worker.leave()
    }
}

impl Drop for SideStream {
    fn drop(&mut self) {
        // SAFETY: the stream is ours, and is not used again.
        unsafe { self.gpu.destroy_stream(self.raw) };
    }
}
