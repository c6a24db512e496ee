//! Collectives on the host's memory, through MPI.
//!
//! One thread of our own makes all of MPI's calls. So a collective makes progress while the caller
//! computes, and the caller can give up on a start that never returns.

mod abi;
mod world;

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread;

use self::abi::Api;
pub(crate) use self::abi::Family;
use self::world::World;
use super::{Collective, Member, Pattern, Transport};
use crate::backend::RawStream;
use crate::backend::select::Obstacle;
use crate::error::{Error, Result};
use crate::layout::DType;

/// An MPI library that is loaded, and has not been started.
pub(crate) struct Installed(Api);

pub(crate) struct Mpi {
    member: Member,
    jobs: Sender<Job>,
    outcomes: Receiver<Result<()>>,
    unanswered: usize,
    failure: Option<Error>,
}

enum Job {
    Run(Collective),
    Close,
}

impl Installed {
    /// Tries the families in their order.
    pub(crate) fn find(families: &[Family]) -> Result<Self, Obstacle> {
        Api::load(families).map(Self)
    }

    /// Returns once all ranks have called it.
    pub(crate) fn connect(self, member: Member) -> Result<Mpi> {
        let ((jobs, inbox), (outbox, outcomes)) = (channel(), channel());
        let serving = thread::Builder::new().name("lanefuse-mpi".into());
        let spawned = serving.spawn(move || serve(self.0, member, inbox, outbox));
        spawned.map_err(|error| member.failure(format_args!("cannot start a thread: {error}")))?;
        let mpi = Mpi { member, jobs, outcomes, unanswered: 0, failure: None };
        mpi.outcome_in_time(Member::not_all_arrived).map(|()| mpi)
    }
}

/// Answers the start, and then each job. It ends at the first failure.
fn serve(api: Api, member: Member, jobs: Receiver<Job>, outcomes: Sender<Result<()>>) {
    let answer = |outcome| _ = outcomes.send(outcome);
    let serve_all = || {
        let mut world = World::join(api, member)?;
        answer(Ok(()));
        while let Ok(job) = jobs.recv() {
            match job {
                // SAFETY: whoever sent it leaves the memory alone until it is answered.
                Job::Run(collective) => answer(Ok(unsafe { world.run(collective) }?)),
                Job::Close => return world.leave(),
            }
        }
        Ok(())
    };
    answer(serve_all());
}

impl Mpi {
    /// A collective on bytes of the host's, which is complete when this returns.
    pub(crate) fn exchange(&mut self, pattern: Pattern, bytes: &mut [u8]) -> Result<()> {
        let (address, rows) = (bytes.as_mut_ptr().expose_provenance(), bytes.len());
        self.send(Collective { pattern, address, dtype: DType::U8, rows, row_len: 1 })?;
        self.wait()
    }

    fn send(&mut self, collective: Collective) -> Result<()> {
        self.check()?;
        // If the thread has ended, `wait` finds out why.
        let _ = self.jobs.send(Job::Run(collective));
        self.unanswered += 1;
        Ok(())
    }

    /// The thread keeps the time, since only it can tell when it has let go of the memory.
    fn wait(&mut self) -> Result<()> {
        for _ in 0..std::mem::take(&mut self.unanswered) {
            if let Err(error) = self.outcomes.recv().unwrap_or_else(|_| Err(self.thread_ended())) {
                self.failure.get_or_insert(error);
            }
        }
        self.check()
    }

    fn outcome_in_time(&self, late: fn(&Member) -> Error) -> Result<()> {
        match self.outcomes.recv_timeout(self.member.timeout) {
            Ok(outcome) => outcome,
            Err(RecvTimeoutError::Timeout) => Err(late(&self.member)),
            Err(RecvTimeoutError::Disconnected) => Err(self.thread_ended()),
        }
    }

    fn thread_ended(&self) -> Error {
        self.member.failure("MPI's thread has ended")
    }
}

impl Transport for Mpi {
    unsafe fn start(&mut self, _: RawStream, collective: Collective) -> Result<()> {
        self.send(collective)
    }

    unsafe fn join(&mut self, _: RawStream) -> Result<()> {
        self.wait()
    }

    fn check(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn close(self: Box<Self>) -> Result<()> {
        self.check()?;
        let _ = self.jobs.send(Job::Close);
        self.outcome_in_time(Member::no_answer)
    }
}
