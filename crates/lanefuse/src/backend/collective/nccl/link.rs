//! NCCL's communicator, and the thread that watches over it.
//!
//! A collective whose peer has died spins on the GPU for ever, and so does a host that waits for its
//! stream. Only an abort from another thread ends both.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::abi::{self, Api, Config, Functions, Handle, UniqueId};
use crate::backend::RawEvent;
use crate::backend::collective::Member;
use crate::backend::gpu::Gpu;
use crate::error::{Error, Result};

const ROUND_INTERVAL: Duration = Duration::from_millis(50);
/// How long an abort is waited for. One in the middle of connecting may never return.
const ABORT_PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Link {
    pub(super) member: Member,
    api: Api,
    gpu: &'static dyn Gpu,
    /// NCCL takes one call at a time. `None` once it is closed or aborted.
    handle: Mutex<Option<Handle>>,
    /// The end of each collective that is not known to be done, and when it was queued.
    running: Mutex<VecDeque<(RawEvent, Instant)>>,
    failure: OnceLock<Error>,
    is_over: AtomicBool,
}

impl Link {
    pub(super) fn open(
        api: Api,
        gpu: &'static dyn Gpu,
        member: Member,
        id: UniqueId,
    ) -> Result<Arc<Self>> {
        let (mut handle, config) = (0, Config::NON_BLOCKING);
        let (rank, ranks) = (member.rank as c_int, member.ranks as c_int);
        let begin = api.functions.ncclCommInitRankConfig;
        // SAFETY: it writes one handle before it returns, and copies the configuration.
        let status =
            gpu.as_current(&mut || unsafe { begin(&mut handle, ranks, id, rank, &config) })?;
        let link = Arc::new(Self {
            member,
            api,
            gpu,
            handle: Mutex::new((handle != 0).then_some(handle)),
            running: Mutex::default(),
            failure: OnceLock::new(),
            is_over: false.into(),
        });
        let watched = Arc::clone(&link);
        let watching = thread::Builder::new().name("lanefuse-nccl".into());
        let spawned = watching.spawn(move || watched.watch());
        spawned.map_err(|error| member.failure(format_args!("cannot start a thread: {error}")))?;
        link.settle(status, Member::not_all_arrived).map(|()| link)
    }

    /// Makes calls, and waits until NCCL has done its part of them on the host.
    pub(super) fn call(&self, calls: impl Fn(&Functions, Handle) -> c_int) -> Result<()> {
        self.settle(self.status_of(calls)?, Member::no_answer)
    }

    /// Takes over an event, which must be reached within the timeout.
    pub(super) fn expect_in_time(&self, event: RawEvent) {
        self.running.lock().push_back((event, Instant::now()));
    }

    pub(super) fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    pub(super) fn close(&self) -> Result<()> {
        // SAFETY: the handle is live.
        self.call(|nccl, handle| unsafe { (nccl.ncclCommFinalize)(handle) })?;
        self.release(self.api.functions.ncclCommDestroy);
        self.check()
    }

    pub(super) fn abandon(&self) {
        self.fail(self.member.failure("its communicator is gone"));
    }

    fn status_of(&self, calls: impl Fn(&Functions, Handle) -> c_int) -> Result<c_int> {
        let handle = self.handle.lock();
        self.check()?;
        let handle = handle.ok_or_else(|| self.member.failure("its communicator is closed"))?;
        self.gpu.as_current(&mut || calls(&self.api.functions, handle))
    }

    fn state(&self) -> Result<c_int> {
        self.status_of(|nccl, handle| {
            let mut state = abi::SUCCESS;
            // SAFETY: the handle is live, and the call writes one integer.
            match unsafe { (nccl.ncclCommGetAsyncError)(handle, &mut state) } {
                abi::SUCCESS => state,
                status => status,
            }
        })
    }

    fn settle(&self, status: c_int, late: fn(&Member) -> Error) -> Result<()> {
        let settled = self.expect_sound(status).and_then(|_| {
            let is_settled = |state: &Result<c_int>| *state != Ok(abi::IN_PROGRESS);
            let state = self.member.poll(|| Some(self.state()).filter(is_settled));
            self.expect_sound(state.unwrap_or_else(|| Err(late(&self.member)))?)
        });
        settled.map_err(|error| self.fail(error))
    }

    fn expect_sound(&self, status: c_int) -> Result<()> {
        match status {
            abi::SUCCESS | abi::IN_PROGRESS => Ok(()),
            _ => Err(self.member.failure(self.api.explain(status))),
        }
    }

    /// Has the watcher abort, so that NCCL queues nothing more. The first failure is the one to tell.
    fn fail(&self, error: Error) -> Error {
        let first = self.failure.get_or_init(|| error).clone();
        let patient = Member { timeout: ABORT_PATIENCE, ..self.member };
        patient.poll(|| self.is_over.load(Ordering::Acquire).then_some(()));
        first
    }

    fn watch(&self) {
        let failure = loop {
            match self.look() {
                Ok(()) => thread::sleep(ROUND_INTERVAL),
                Err(error) => break error,
            }
        };
        // Before the abort, since the work that it cuts short leaves wrong results.
        if self.handle.lock().is_some() {
            self.failure.get_or_init(|| failure);
        }
        self.release(self.api.functions.ncclCommAbort);
        // SAFETY: the events are ours, and are not used again.
        self.running.lock().drain(..).for_each(|it| unsafe { self.gpu.destroy_event(it.0) });
        self.is_over.store(true, Ordering::Release);
    }

    fn look(&self) -> Result<()> {
        self.expect_sound(self.state()?)?;
        let mut running = self.running.lock();
        while let Some(&(end, queued)) = running.front() {
            // SAFETY: the event is live until it leaves the list.
            unsafe {
                match self.gpu.has_reached(end)? {
                    true => self.gpu.destroy_event(end),
                    false if queued.elapsed() <= self.member.timeout => break,
                    false => return Err(self.member.no_answer()),
                }
            }
            running.pop_front();
        }
        Ok(())
    }

    fn release(&self, end: unsafe extern "C" fn(Handle) -> c_int) {
        let Some(handle) = self.handle.lock().take() else { return };
        // SAFETY: the handle is live, and nobody else has it any more.
        let ended = self.gpu.as_current(&mut || unsafe { end(handle) });
        if ended != Ok(abi::SUCCESS) {
            tracing::debug!(?ended, "a communicator did not end cleanly");
        }
    }
}
