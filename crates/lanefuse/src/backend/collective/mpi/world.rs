//! MPI's side of a communicator. It lives on the worker's thread.
//!
//! MPI cannot call off a collective, so one that has timed out may write to its buffers at any later
//! time. Hence all data goes through two buffers of our own, a few megabytes at a time. That also
//! keeps counts within an `int`, evens out the shards, and widens 16-bit floats.

use std::ffi::{CStr, c_int};
use std::ops::Range;
use std::{mem, ptr, slice};

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::abi::{self, Api, Handle};
use crate::backend::collective::worker::Endpoint;
use crate::backend::collective::{Collective, Member, Pattern};
use crate::backend::library::PATH_VARIABLE;
use crate::error::Result;
use crate::layout::DType;

/// Of each buffer.
const STAGED_BYTES: usize = 4 << 20;

pub(super) struct World {
    api: Api,
    member: Member,
    /// Our copy of `MPI_COMM_WORLD`, so that the program's own messages stay apart.
    ranks: Handle,
    /// Whether we started MPI, and so must end it.
    owns_mpi: bool,
    sent: Vec<u64>,
    received: Vec<u64>,
}

/// Calls a function of MPI's, and turns its status into our error. Needs an `unsafe` block.
macro_rules! call {
    ($world:ident.$function:ident($($argument:expr),*)) => {{
        let status = ($world.api.functions.$function)($($argument),*);
        $world.check(stringify!($function), status)
    }};
}

impl World {
    pub(super) fn join(api: Api, member: Member) -> Result<Self> {
        let buffer = || vec![0; (STAGED_BYTES / size_of::<u64>()).max(member.ranks)];
        let mut world =
            Self { api, member, ranks: 0, owns_mpi: false, sent: buffer(), received: buffer() };
        world.start_mpi()?;
        let (all, errors_return) = (world.known(Api::world)?, world.known(Api::errors_return)?);
        let (mut rank, mut count) = (0, 0);
        // SAFETY: MPI has started, and each call writes one integer or handle.
        unsafe {
            call!(world.MPI_Comm_rank(all, &mut rank))?;
            call!(world.MPI_Comm_size(all, &mut count))?;
            world.expect_place(rank, count)?;
            call!(world.MPI_Comm_dup(all, &mut world.ranks))?;
            call!(world.MPI_Comm_set_errhandler(world.ranks, errors_return))?;
        }
        Ok(world)
    }

    fn start_mpi(&mut self) -> Result<()> {
        static STARTING: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
        let _turn = STARTING.lock();
        let (mut has_started, mut has_ended, mut level) = (0, 0, 0);
        // SAFETY: the first two may be called at any time, and the others as those allow.
        let cause = unsafe {
            call!(self.MPI_Initialized(&mut has_started))?;
            call!(self.MPI_Finalized(&mut has_ended))?;
            if has_started == 0 {
                self.owns_mpi = true;
                return call!(self.MPI_Init_thread(0, 0, abi::THREAD_FUNNELED, &mut level));
            } else if has_ended != 0 {
                "MPI has ended in this process, and cannot start again"
            } else {
                call!(self.MPI_Query_thread(&mut level))?;
                if level == abi::THREAD_MULTIPLE {
                    return Ok(());
                }
                "MPI is in use in this process; to share it, start it with MPI_THREAD_MULTIPLE"
            }
        };
        Err(self.member.failure(cause))
    }

    /// Under a launcher that is not its own, MPI takes each process for a run by itself.
    fn expect_place(&self, rank: c_int, count: c_int) -> Result<()> {
        if [rank, count].map(|it| it as usize) == [self.member.rank, self.member.ranks] {
            return Ok(());
        }
        Err(self.member.failure(format_args!(
            "{} takes it for rank {rank} of {count}; start it with that library's own mpirun or \
             with `srun --mpi`, or name the launcher's `lib` folder in {PATH_VARIABLE}",
            self.api.library
        )))
    }

    /// One round on the staged data. After a failure the buffers are MPI's for good.
    fn exchange(&mut self, collective: &Collective, len: c_int) -> Result<()> {
        let outcome = self.request(collective, len).and_then(|request| self.complete(request));
        if outcome.is_err() {
            mem::forget([mem::take(&mut self.sent), mem::take(&mut self.received)]);
        }
        outcome
    }

    fn request(&mut self, collective: &Collective, len: c_int) -> Result<Handle> {
        let (from, to) = (self.sent.as_mut_ptr().cast(), self.received.as_mut_ptr().cast());
        let (kind, all) = (self.known(|api| api.datatype(collective.dtype))?, self.ranks);
        let op = |reduction| self.known(|api| api.reduction(reduction));
        let mut request = 0;
        // SAFETY: each buffer has room for `len` elements of every shard.
        unsafe {
            match collective.pattern {
                Pattern::AllReduce(by) => {
                    call!(self.MPI_Iallreduce(from, to, len, kind, op(by)?, all, &mut request))
                }
                Pattern::ReduceScatter(by) => {
                    let op = op(by)?;
                    call!(self.MPI_Ireduce_scatter_block(
                        from,
                        to,
                        len,
                        kind,
                        op,
                        all,
                        &mut request
                    ))
                }
                Pattern::AllGather => {
                    call!(self.MPI_Iallgather(from, len, kind, to, len, kind, all, &mut request))
                }
                Pattern::Broadcast { root } => {
                    call!(self.MPI_Ibcast(from, len, kind, root as c_int, all, &mut request))
                }
            }?;
        }
        Ok(request)
    }

    fn complete(&self, mut request: Handle) -> Result<()> {
        let (mut is_done, mut status) = (0, abi::Status::default());
        let outcome = self.member.poll(|| {
            // SAFETY: the request is live until a test finds it done.
            let tested = unsafe { call!(self.MPI_Test(&mut request, &mut is_done, &mut status)) };
            (tested.is_err() || is_done != 0).then_some(tested)
        });
        outcome.unwrap_or_else(|| Err(self.member.no_answer()))
    }

    fn known(&self, find: impl FnOnce(&Api) -> Result<Handle, String>) -> Result<Handle> {
        find(&self.api).map_err(|cause| self.member.failure(cause))
    }

    fn check(&self, call: &str, status: c_int) -> Result<()> {
        if status == abi::SUCCESS {
            return Ok(());
        }
        let (mut text, mut length) = ([0u8; abi::MESSAGE_BYTES], 0);
        let describe = self.api.functions.MPI_Error_string;
        // SAFETY: the buffer is longer than any of MPI's messages.
        unsafe { describe(status, text.as_mut_ptr().cast(), &mut length) };
        let text = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
        Err(self.member.failure(format_args!("{call} failed: {}", text.replace('\n', " "))))
    }
}

impl Endpoint for World {
    type Job = Collective;

    fn leave(&mut self) -> Result<()> {
        // SAFETY: no collective is under way, and the handle is not used again.
        unsafe {
            call!(self.MPI_Comm_free(&mut self.ranks))?;
            if self.owns_mpi { call!(self.MPI_Finalize()) } else { Ok(()) }
        }
    }

    unsafe fn run(&mut self, collective: Collective) -> Result<()> {
        let Member { rank, ranks, .. } = self.member;
        let is_sharded =
            matches!(collective.pattern, Pattern::ReduceScatter(_) | Pattern::AllGather);
        let (count, own) = if is_sharded { (ranks, rank) } else { (1, 0) };
        let room = size_of_val(&*self.sent) / staged_size(collective.dtype) / count;
        let longest = collective.shard(0, count).len();

        // A round takes the same stretch of each shard, and pads those that have run out.
        for first in (0..longest).step_by(room) {
            let len = room.min(longest - first);
            let stretch = |shard| {
                let Range { start, end } = collective.shard(shard, count);
                end.min(start + first)..end.min(start + first + len)
            };
            let mut load = |shard, slot| {
                // SAFETY: the stretch lies in the collective's memory.
                unsafe { stage(&collective, stretch(shard), &mut self.sent, slot * len) }
            };
            match collective.pattern {
                Pattern::AllGather => load(own, 0),
                Pattern::Broadcast { root } if root != rank => {}
                _ => (0..count).for_each(|shard| load(shard, shard)),
            }
            self.exchange(&collective, len as c_int)?;
            // SAFETY: as above.
            let store = |from, shard, slot| unsafe {
                unstage(&collective, stretch(shard), from, slot * len)
            };
            match collective.pattern {
                Pattern::AllGather => (0..count).for_each(|it| store(&self.received, it, it)),
                Pattern::Broadcast { root } if root == rank => {}
                Pattern::Broadcast { .. } => store(&self.sent, own, 0),
                _ => store(&self.received, own, 0),
            }
        }
        Ok(())
    }
}

fn staged_size(dtype: DType) -> usize {
    if matches!(dtype, DType::F16 | DType::BF16) { size_of::<f32>() } else { dtype.size() }
}

/// # Safety
///
/// The range must lie in the collective's memory, which nothing else uses meanwhile.
unsafe fn elements<'a>(collective: &Collective, range: Range<usize>) -> &'a mut [u8] {
    let start = ptr::with_exposed_provenance_mut(collective.address_of(range.start));
    // SAFETY: the caller vouches for the memory.
    unsafe { slice::from_raw_parts_mut(start, range.len() * collective.dtype.size()) }
}

/// Copies elements to the buffer, from its element `at` on. Safety is as for [`elements`].
unsafe fn stage(collective: &Collective, range: Range<usize>, buffer: &mut [u64], at: usize) {
    use bytemuck::{cast_slice, cast_slice_mut};
    let size = staged_size(collective.dtype);
    let to: &mut [u8] = &mut cast_slice_mut(buffer)[at * size..][..range.len() * size];
    // SAFETY: the caller's promise is passed on.
    let from = unsafe { elements(collective, range) };
    match collective.dtype {
        DType::F16 => cast_slice::<_, f16>(from).convert_to_f32_slice(cast_slice_mut(to)),
        DType::BF16 => cast_slice::<_, bf16>(from).convert_to_f32_slice(cast_slice_mut(to)),
        _ => to.copy_from_slice(from),
    }
}

/// The way back.
unsafe fn unstage(collective: &Collective, range: Range<usize>, buffer: &[u64], at: usize) {
    use bytemuck::{cast_slice, cast_slice_mut};
    let size = staged_size(collective.dtype);
    let from: &[u8] = &cast_slice(buffer)[at * size..][..range.len() * size];
    // SAFETY: the caller's promise is passed on.
    let to = unsafe { elements(collective, range) };
    match collective.dtype {
        DType::F16 => cast_slice_mut::<_, f16>(to).convert_from_f32_slice(cast_slice(from)),
        DType::BF16 => cast_slice_mut::<_, bf16>(to).convert_from_f32_slice(cast_slice(from)),
        _ => to.copy_from_slice(from),
    }
}
