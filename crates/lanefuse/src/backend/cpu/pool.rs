//! The threads that CPU kernels run on.
//!
//! Each thread has a share of a job's tasks, and claims those without touching another's cache line.
//! Then it helps with the others'. The caller works too, so a job never waits for a worker that is
//! asleep or descheduled before it starts, and starting one allocates nothing.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicPtr, AtomicUsize};
use std::sync::{LazyLock, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const THREADS_VARIABLE: &str = "LANEFUSE_THREADS";
const MAX_THREADS: usize = 1024;

/// How long an idle worker looks for the next job before it sleeps: about what waking it costs.
const LINGER: Duration = Duration::from_micros(50);

/// The processes that divide this machine's cores between them.
static SHARERS: AtomicUsize = AtomicUsize::new(1);

/// Has an effect only before the first [`thread_count`].
pub(crate) fn share_cores(processes: usize) {
    SHARERS.store(processes, Relaxed);
}

/// A launcher may have bound each process to its share already, so it is the machine that is divided.
fn fair_share() -> Option<usize> {
    let sharers = Some(SHARERS.load(Relaxed)).filter(|&it| it > 1)?;
    let processors = std::fs::read_to_string("/proc/cpuinfo").ok()?;
    Some((processors.lines().filter(|it| it.starts_with("processor")).count() / sharers).max(1))
}

/// The most threads that work on a job, the caller included.
pub(crate) fn thread_count() -> usize {
    static COUNT: LazyLock<usize> = LazyLock::new(|| {
        let available = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        let available = fair_share().map_or(available, |share| share.min(available));
        let asked = std::env::var(THREADS_VARIABLE).unwrap_or_default();
        match asked.trim().parse() {
            Ok(count @ 1..=MAX_THREADS) => count,
            _ if asked.is_empty() => available,
            _ => {
                tracing::warn!(
                    "{THREADS_VARIABLE} takes 1 to {MAX_THREADS}, not `{asked}`; using {available}"
                );
                available
            }
        }
    });
    *COUNT
}

/// Calls `task(index, thread)` for each index below `tasks`, and returns when all are done.
///
/// `thread` is below [`thread_count`], and no two calls of one job have the same at the same time.
/// While another job has the workers, this one runs on the calling thread alone.
pub(crate) fn for_each(tasks: usize, task: &(dyn Fn(usize, usize) + Sync)) {
    let turn = if tasks > 1 && thread_count() > 1 { POOL.turn.0.try_lock() } else { None };
    let Some(_turn) = turn else {
        return (0..tasks).for_each(|index| task(index, 0));
    };
    POOL.workers.get_or_init(spawn_workers);
    let sharers = tasks.min(thread_count());
    let job = Job { task, tasks, sharers, unfinished: Apart(tasks.into()), panicked: false.into() };
    POOL.job.0.store(std::ptr::from_ref(&job).cast_mut().cast(), Relaxed);
    // Last to first, so that a thread's share is there before another wakes it.
    for (owner, unclaimed) in POOL.unclaimed[..sharers].iter().enumerate().rev() {
        unclaimed.0.store(job.share(owner).len() as isize, Release);
    }
    POOL.work(0);
    let waiting = Instant::now();
    while job.unfinished.0.load(Acquire) > 0 {
        pause(waiting);
    }
    assert!(!job.panicked.load(Relaxed), "a CPU kernel panicked");
}

/// Keeps the workers from sleeping while `work` runs.
pub(crate) fn keep_awake<R>(work: impl FnOnce() -> R) -> R {
    struct Awake;
    impl Drop for Awake {
        fn drop(&mut self) {
            POOL.open_scopes.fetch_sub(1, Relaxed);
        }
    }
    POOL.open_scopes.fetch_add(1, Relaxed);
    let _awake = Awake;
    work()
}

/// In cache lines of its own. Processors fetch those in pairs.
#[repr(align(128))]
struct Apart<T>(T);

struct Job<'a> {
    task: &'a (dyn Fn(usize, usize) + Sync),
    tasks: usize,
    /// The threads that have a share.
    sharers: usize,
    unfinished: Apart<AtomicUsize>,
    panicked: AtomicBool,
}

impl Job<'_> {
    fn share(&self, owner: usize) -> Range<usize> {
        let (least, longer) = (self.tasks / self.sharers, self.tasks % self.sharers);
        let start = |owner: usize| owner * least + owner.min(longer);
        start(owner)..start(owner + 1)
    }
}

struct Pool {
    /// Held by the caller whose job is posted.
    turn: Apart<Mutex<()>>,
    job: Apart<AtomicPtr<Job<'static>>>,
    /// Of each share. A thread that comes too late takes it below zero, which spares it a retry.
    unclaimed: LazyLock<Vec<Apart<AtomicIsize>>>,
    open_scopes: AtomicUsize,
    /// Threads 1 and up; the caller is thread 0.
    workers: OnceLock<Vec<Thread>>,
}

static POOL: Pool = Pool {
    turn: Apart(Mutex::new(())),
    job: Apart(AtomicPtr::new(std::ptr::null_mut())),
    unclaimed: LazyLock::new(|| (0..thread_count()).map(|_| Apart(0.into())).collect()),
    open_scopes: AtomicUsize::new(0),
    workers: OnceLock::new(),
};

impl Pool {
    fn work(&self, thread: usize) {
        // Each thread wakes two more, so that nobody pays for waking them all.
        let workers = self.workers.get().into_iter().flatten();
        workers.skip(2 * thread).take(2).for_each(Thread::unpark);
        for owner in (thread..thread_count()).chain(0..thread) {
            if self.has_tasks(owner) {
                self.drain(owner, thread);
            }
        }
    }

    fn has_tasks(&self, owner: usize) -> bool {
        self.unclaimed[owner].0.load(Acquire) > 0
    }

    fn drain(&self, owner: usize, thread: usize) {
        let claim = || usize::try_from(self.unclaimed[owner].0.fetch_sub(1, AcqRel) - 1).ok();
        let Some(first) = claim() else { return };
        // SAFETY: the job was posted before its tasks could be claimed, and its caller keeps it alive
        // and posted until this thread has counted its tasks as finished, which it does last.
        let job = unsafe { &*self.job.0.load(Relaxed) };
        let (last, mut finished) = (job.share(owner).end - 1, 0);
        for left in std::iter::once(first).chain(std::iter::from_fn(claim)) {
            if catch_unwind(AssertUnwindSafe(|| (job.task)(last - left, thread))).is_err() {
                job.panicked.store(true, Relaxed);
            }
            finished += 1;
        }
        job.unfinished.0.fetch_sub(finished, Release);
    }

    fn serve(&self, thread: usize) {
        loop {
            let idle = Instant::now();
            while !self.has_tasks(thread) {
                if idle.elapsed() < LINGER || self.open_scopes.load(Relaxed) > 0 {
                    pause(idle);
                } else if (0..thread_count()).any(|owner| self.has_tasks(owner)) {
                    // Its share was taken before it woke, and others wait to be woken by it.
                    break;
                } else {
                    thread::park();
                }
            }
            self.work(thread);
        }
    }
}

/// If the system refuses a thread, the others take its share.
fn spawn_workers() -> Vec<Thread> {
    static STARTED: AtomicUsize = AtomicUsize::new(0);
    let spawn = |thread| {
        let serve = move || {
            STARTED.fetch_add(1, Release);
            POOL.serve(thread)
        };
        let builder = thread::Builder::new().name(format!("lanefuse-{thread}"));
        builder.spawn(serve).ok().map(|handle| handle.thread().clone())
    };
    let workers: Vec<_> = (1..thread_count()).map_while(spawn).collect();
    // A thread allocates as it starts, which must not fall into a later call.
    while STARTED.load(Acquire) < workers.len() {
        thread::yield_now();
    }
    workers
}

/// Spins at first, then gives the core away in case the thread that is awaited needs it.
fn pause(since: Instant) {
    if since.elapsed() < LINGER / 4 { std::hint::spin_loop() } else { thread::yield_now() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once_while_callers_compete() {
        let caller = || {
            for tasks in (0..40).cycle().take(2000) {
                let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
                let busy: Vec<_> = (0..thread_count()).map(|_| Mutex::new(())).collect();
                for_each(tasks, &|index, thread| {
                    let _alone = busy[thread].try_lock().expect("a thread number is not shared");
                    runs[index].fetch_add(1, Relaxed);
                });
                assert!(runs.iter().all(|runs| runs.load(Relaxed) == 1));
            }
        };
        thread::scope(|threads| {
            threads.spawn(caller);
            keep_awake(caller);
        });
    }

    #[test]
    fn shares_cover_the_tasks_evenly() {
        for (tasks, sharers) in [(2, 2), (7, 3), (64, 16), (1000, 7)] {
            let unfinished = Apart(tasks.into());
            let job = Job { task: &|_, _| {}, tasks, sharers, unfinished, panicked: false.into() };
            let shares = (0..sharers).map(|owner| job.share(owner));
            assert!(shares.clone().all(|share| share.len().abs_diff(tasks / sharers) <= 1));
            assert!(shares.flatten().eq(0..tasks));
        }
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_pool_lives_on() {
        assert!(catch_unwind(|| for_each(8, &|index, _| assert_ne!(index, 5))).is_err());
        let sum = AtomicUsize::new(0);
        for_each(8, &|index, _| _ = sum.fetch_add(index, Relaxed));
        assert_eq!(sum.into_inner(), 28);
    }
}
