//! Collectives on a GPU's memory, through NCCL or RCCL, on a stream of their own.

mod abi;
mod link;

use std::ffi::c_int;
use std::sync::Arc;

pub(crate) use self::abi::UniqueId;
use self::abi::{Api, Functions, Handle};
use self::link::Link;
use super::{Collective, Member, Pattern, Transport};
use crate::backend::RawStream;
use crate::backend::gpu::Gpu;
use crate::backend::select::Obstacle;
use crate::error::Result;

/// The library for one GPU, loaded and not yet connected.
pub(crate) struct Installed {
    api: Api,
    gpu: &'static dyn Gpu,
}

pub(crate) struct Nccl {
    link: Arc<Link>,
    gpu: &'static dyn Gpu,
    side: RawStream,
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
        let Self { api, gpu } = self;
        let side = gpu.create_stream()?;
        // SAFETY: the stream is new, and has no work.
        let unused = |_: &_| unsafe { gpu.destroy_stream(side) };
        Ok(Nccl { link: Link::open(api, gpu, member, id).inspect_err(unused)?, gpu, side })
    }
}

impl Nccl {
    /// Puts the later work of `then` after what is queued on `first`. Both must be live.
    unsafe fn order(&self, first: RawStream, then: RawStream) -> Result<()> {
        // SAFETY: the caller vouches for the streams, and a wait outlasts its event.
        unsafe {
            let event = self.gpu.record_event(first)?;
            let outcome = self.gpu.await_event(then, event);
            self.gpu.destroy_event(event);
            outcome
        }
    }
}

impl Transport for Nccl {
    unsafe fn start(&mut self, stream: RawStream, collective: Collective) -> Result<()> {
        let (member, side) = (self.link.member, self.side);
        // SAFETY: the caller vouches for its stream and the memory.
        unsafe {
            self.order(stream, side)?;
            self.link.call(|nccl, ranks| queue(nccl, ranks, side.0, member, collective))?;
            self.link.expect_in_time(self.gpu.record_event(side)?);
        }
        Ok(())
    }

    unsafe fn join(&mut self, stream: RawStream) -> Result<()> {
        // SAFETY: both streams are live.
        unsafe { self.order(self.side, stream).or_else(|_| self.gpu.synchronize(self.side)) }?;
        self.check()
    }

    fn check(&self) -> Result<()> {
        self.link.check()
    }

    fn close(self: Box<Self>) -> Result<()> {
        // SAFETY: the stream is live.
        unsafe { self.gpu.synchronize(self.side) }?;
        self.link.close()
    }
}

impl Drop for Nccl {
    fn drop(&mut self) {
        self.link.abandon();
        // SAFETY: the stream is ours, and is not used again.
        unsafe { self.gpu.destroy_stream(self.side) };
    }
}

/// NCCL's scatter and gather take equal shards only. Others go as a group, with a root for each.
///
/// # Safety
///
/// The handles must be live, and the collective's memory left to it.
unsafe fn queue(
    nccl: &Functions,
    all: Handle,
    stream: Handle,
    Member { rank, ranks, .. }: Member,
    collective: Collective,
) -> c_int {
    let (data, len, kind) = (collective.address, collective.len(), abi::datatype(collective.dtype));
    let (is_even, each) = (collective.rows.is_multiple_of(ranks), len / ranks);
    let own = collective.address_of(collective.shard(ranks, rank).start);
    // SAFETY: every range lies in the collective's memory, at the place that NCCL's in-place forms ask.
    unsafe {
        let for_each_root = |call: &dyn Fn(usize, usize, c_int) -> c_int| {
            let shards = (0..ranks).map(|root| (collective.shard(ranks, root), root as c_int));
            let mut statuses = vec![(nccl.ncclGroupStart)()];
            for (shard, root) in shards.filter(|(shard, _)| !shard.is_empty()) {
                statuses.push(call(collective.address_of(shard.start), shard.len(), root));
            }
            let ended = (nccl.ncclGroupEnd)();
            let is_failure = |it: &c_int| ![abi::SUCCESS, abi::IN_PROGRESS].contains(it);
            statuses.into_iter().find(is_failure).unwrap_or(ended)
        };
        match collective.pattern {
            Pattern::AllReduce(by) => {
                (nccl.ncclAllReduce)(data, data, len, kind, abi::reduction(by), all, stream)
            }
            Pattern::ReduceScatter(by) if is_even => {
                (nccl.ncclReduceScatter)(data, own, each, kind, abi::reduction(by), all, stream)
            }
            Pattern::ReduceScatter(by) => for_each_root(&|shard, len, root| {
                (nccl.ncclReduce)(shard, shard, len, kind, abi::reduction(by), root, all, stream)
            }),
            Pattern::AllGather if is_even => {
                (nccl.ncclAllGather)(own, data, each, kind, all, stream)
            }
            Pattern::AllGather => for_each_root(&|shard, len, root| {
                (nccl.ncclBroadcast)(shard, shard, len, kind, root, all, stream)
            }),
            Pattern::Broadcast { root } => {
                (nccl.ncclBroadcast)(data, data, len, kind, root as c_int, all, stream)
            }
        }
    }
}
