//! A collective as NCCL's calls.

use std::ffi::c_int;

use super::abi::{self, Functions, Handle};
use crate::backend::collective::{Collective, Member, Pattern};

/// NCCL's scatter and gather take equal shards only. Others go as a group, with a root for each.
///
/// # Safety
///
/// The handles must be live, and the collective's memory left to it.
pub(super) unsafe fn queue(
    nccl: &Functions,
    all: Handle,
    stream: Handle,
    Member { rank, ranks, .. }: Member,
    collective: Collective,
) -> c_int {
    let (data, len, kind) = (collective.address, collective.len(), abi::datatype(collective.dtype));
    let (is_even, each) = (collective.rows.is_multiple_of(ranks), len / ranks);
    let own = collective.address_of(collective.shard(rank, ranks).start);
    // SAFETY: every range lies in the collective's memory, at the place that NCCL's in-place forms ask.
    unsafe {
        let for_each_root = |call: &dyn Fn(usize, usize, c_int) -> c_int| {
            let shards = (0..ranks).map(|root| (collective.shard(root, ranks), root as c_int));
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
