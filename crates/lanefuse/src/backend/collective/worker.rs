//! The one thread that makes all of a library's calls.
//!
//! Both MPI and NCCL keep state with the thread that called. A thread of our own also makes progress
//! while the caller computes, keeps watch while it waits for a GPU, and can be given up on if it
//! never gets started.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use super::Member;
use crate::error::{Error, Result};

const LOOK_INTERVAL: Duration = Duration::from_millis(50);
/// How long a worker that is dropped gives its thread to let go of the library.
const PARTING_PATIENCE: Duration = Duration::from_secs(5);

/// A library's side of a communicator. Dropping it must wait for no other rank.
pub(super) trait Endpoint {
    type Job: Send + 'static;

    /// Returns within the timeout.
    ///
    /// # Safety
    ///
    /// The job's memory and handles must be left to it.
    unsafe fn run(&mut self, job: Self::Job) -> Result<()>;

    /// Looks after work that goes on by itself.
    fn look(&mut self) -> Result<()> {
        Ok(())
    }

    fn leave(&mut self) -> Result<()>;
}

pub(super) struct Worker<J> {
    member: Member,
    requests: Sender<Request<J>>,
    /// One for the start and for each request that succeeds. At a failure the thread hangs up.
    answers: Receiver<()>,
    unanswered: usize,
    failure: Arc<OnceLock<Error>>,
}

enum Request<J> {
    Run(J),
    Leave,
    Abandon,
}

impl<J: Send + 'static> Worker<J> {
    /// Returns once `connect` has.
    pub(super) fn start<E: Endpoint<Job = J>>(
        member: Member,
        connect: impl FnOnce() -> Result<E> + Send + 'static,
    ) -> Result<Self> {
        let ((requests, inbox), (outbox, answers)) = (channel(), channel());
        let failure = Arc::new(OnceLock::new());
        let fail = Arc::clone(&failure);
        let spawned = thread::Builder::new().name("lanefuse-ranks".into()).spawn(move || {
            let mut endpoint = None;
            // The failure is known before the endpoint cuts anything short, and that before we hang up.
            if let Err(error) = connect().and_then(|it| serve(endpoint.insert(it), &inbox, &outbox))
            {
                fail.get_or_init(|| error);
            }
        });
        spawned.map_err(|error| member.failure(format_args!("cannot start a thread: {error}")))?;
        let worker = Self { member, requests, answers, unanswered: 0, failure };
        worker.answer_in_time(Member::not_all_arrived).map(|()| worker)
    }

    /// # Safety
    ///
    /// As for [`Endpoint::run`], until [`wait`](Self::wait) has returned.
    pub(super) unsafe fn send(&mut self, job: J) -> Result<()> {
        self.check()?;
        // If the thread has ended, `wait` finds out.
        let _ = self.requests.send(Request::Run(job));
        self.unanswered += 1;
        Ok(())
    }

    /// The thread keeps the time, since only it can tell when it has let go of a job's memory.
    pub(super) fn wait(&mut self) -> Result<()> {
        let unanswered = std::mem::take(&mut self.unanswered);
        if self.answers.iter().take(unanswered).count() < unanswered {
            return Err(self.fail(Member::thread_ended));
        }
        self.check()
    }

    pub(super) fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    pub(super) fn leave(&self) -> Result<()> {
        self.check()?;
        let _ = self.requests.send(Request::Leave);
        self.answer_in_time(Member::no_answer)
    }

    fn answer_in_time(&self, late: fn(&Member) -> Error) -> Result<()> {
        self.answers.recv_timeout(self.member.timeout).map_err(|cause| match cause {
            RecvTimeoutError::Timeout => self.fail(late),
            RecvTimeoutError::Disconnected => self.fail(Member::thread_ended),
        })
    }

    /// The first failure is the one to tell.
    fn fail(&self, error: fn(&Member) -> Error) -> Error {
        self.failure.get_or_init(|| error(&self.member)).clone()
    }
}

impl<J> Drop for Worker<J> {
    fn drop(&mut self) {
        let _ = self.requests.send(Request::Abandon);
        if self.failure.get().is_none() {
            while self.answers.recv_timeout(PARTING_PATIENCE).is_ok() {}
        }
    }
}

fn serve<E: Endpoint>(
    endpoint: &mut E,
    requests: &Receiver<Request<E::Job>>,
    answers: &Sender<()>,
) -> Result<()> {
    let answer = |()| _ = answers.send(());
    answer(());
    loop {
        match requests.recv_timeout(LOOK_INTERVAL) {
            // SAFETY: the sender has vouched for the job.
            Ok(Request::Run(job)) => unsafe { endpoint.run(job) }.map(answer)?,
            Ok(Request::Leave) => return endpoint.leave().map(answer),
            Ok(Request::Abandon) | Err(RecvTimeoutError::Disconnected) => return Ok(()),
            Err(RecvTimeoutError::Timeout) => endpoint.look()?,
        }
    }
}
