//! NCCL's side of a communicator, which lives on the worker's thread.
//!
//! A collective whose peer has died spins on the GPU for ever, and so does a host that waits for its
//! stream. Only an abort ends both, so this keeps an eye on each collective until it is done.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::time::Instant;

use super::abi::{self, Api, Config, Handle, UniqueId};
use super::calls;
use crate::backend::collective::worker::Endpoint;
use crate::backend::collective::{Collective, Member};
use crate::backend::gpu::{Gpu, log_failure};
use crate::backend::{RawEvent, RawStream};
use crate::error::{Error, Result};

pub(super) struct Job {
    pub(super) collective: Collective,
    pub(super) side: RawStream,
    /// The end of the work that comes before it.
    pub(super) ready: RawEvent,
}

pub(super) struct Link {
    api: Api,
    gpu: &'static dyn Gpu,
    member: Member,
    /// Null before it is made, and once it is closed.
    handle: Handle,
    running: VecDeque<Running>,
}

/// A collective that is not known to be done.
struct Running {
    ready: RawEvent,
    done: RawEvent,
    /// When it was first seen to have its turn. Until then it waits for this rank's own work.
    begun: Option<Instant>,
}

impl Link {
    pub(super) fn open(
        api: Api,
        gpu: &'static dyn Gpu,
        member: Member,
        id: UniqueId,
    ) -> Result<Self> {
        gpu.ignore_other_threads_captures()?;
        let (mut handle, config) = (0, Config::NON_BLOCKING);
        let (rank, ranks) = (member.rank as c_int, member.ranks as c_int);
        let begin = api.functions.ncclCommInitRankConfig;
        // SAFETY: it writes one handle before it returns, and copies the configuration.
        let status =
            gpu.as_current(&mut || unsafe { begin(&mut handle, ranks, id, rank, &config) })?;
        let link = Self { api, gpu, member, handle, running: VecDeque::new() };
        link.settle(status, Member::not_all_arrived).map(|()| link)
    }

    /// Waits until NCCL has done its part on the host of the call that gave this status.
    fn settle(&self, status: c_int, late: fn(&Member) -> Error) -> Result<()> {
        self.is_settled(status)?;
        let settled = self.member.poll(|| Some(self.state()).filter(|it| *it != Ok(false)));
        settled.unwrap_or_else(|| Err(late(&self.member))).map(drop)
    }

    /// Whether all calls so far are settled.
    fn state(&self) -> Result<bool> {
        let (mut state, ask) = (abi::SUCCESS, self.api.functions.ncclCommGetAsyncError);
        // SAFETY: the handle is live, and the call writes one integer.
        self.is_settled(self.gpu.as_current(&mut || unsafe { ask(self.handle, &mut state) })?)?;
        self.is_settled(state)
    }

    fn is_settled(&self, status: c_int) -> Result<bool> {
        match status {
            abi::SUCCESS | abi::IN_PROGRESS => Ok(status == abi::SUCCESS),
            _ => Err(self.member.failure(self.api.explain(status))),
        }
    }

    fn call(&self, function: unsafe extern "C" fn(Handle) -> c_int) -> Result<c_int> {
        // SAFETY: the handle is live.
        self.gpu.as_current(&mut || unsafe { function(self.handle) })
    }

    fn forget_first(&mut self) -> Option<()> {
        let Running { ready, done, .. } = self.running.pop_front()?;
        // SAFETY: the events are ours, and are not used again.
        [ready, done].into_iter().for_each(|event| unsafe { self.gpu.destroy_event(event) });
        Some(())
    }
}

impl Endpoint for Link {
    type Job = Job;

    unsafe fn run(&mut self, Job { collective, side, ready }: Job) -> Result<()> {
        let (nccl, member) = (&self.api.functions, self.member);
        // SAFETY: the caller vouches for the stream, the event and the memory.
        unsafe {
            self.gpu.await_event(side, ready)?;
            let mut queue = || calls::queue(nccl, self.handle, side.0, member, collective);
            self.settle(self.gpu.as_current(&mut queue)?, Member::no_answer)?;
            self.running.push_back(Running {
                ready,
                done: self.gpu.record_event(side)?,
                begun: None,
            });
        }
        self.look()
    }

    fn look(&mut self) -> Result<()> {
        self.state()?;
        // SAFETY: an event is live until it leaves the list.
        let has_reached = |gpu: &dyn Gpu, event| unsafe { gpu.has_reached(event) };
        while let Some(first) = self.running.front_mut() {
            if first.begun.is_none() && !has_reached(self.gpu, first.ready)? {
                break;
            }
            let waited = first.begun.get_or_insert_with(Instant::now).elapsed();
            match has_reached(self.gpu, first.done)? {
                true => self.forget_first(),
                false if waited <= self.member.timeout => break,
                false => return Err(self.member.no_answer()),
            };
        }
        Ok(())
    }

    fn leave(&mut self) -> Result<()> {
        self.settle(self.call(self.api.functions.ncclCommFinalize)?, Member::no_answer)?;
        let destroyed = self.call(self.api.functions.ncclCommDestroy);
        self.handle = 0;
        self.is_settled(destroyed?).map(drop)
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if self.handle != 0 {
            if !self.running.is_empty() && self.look().is_ok() && !self.running.is_empty() {
                tracing::warn!("a communicator was dropped, which cuts its collectives short");
            }
            log_failure(self.call(self.api.functions.ncclCommAbort).map(drop));
        }
        while self.forget_first().is_some() {}
    }
}
