//! Compiling GPU kernels ahead of time, and measuring what they use.

pub mod nvidia;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use anyhow::Result;
use lanefuse::internals::Kernel;

/// A cubin or a code object.
pub struct Image {
    pub entries: Vec<(&'static Kernel, Usage)>,
}

/// What a kernel takes of a GPU.
#[derive(Debug, Default, PartialEq)]
pub struct Usage {
    /// Vector registers a thread.
    pub registers: u64,
    /// Bytes of static shared memory a block.
    pub shared: u64,
    /// Bytes of stack a thread: "local memory" to NVIDIA, "scratch" to AMD.
    pub stack: u64,
    /// Bytes of registers that a thread saves there.
    pub spills: u64,
}

/// Works through `jobs` on every core, and keeps their order.
fn in_parallel<J: Sync, T: Send>(
    jobs: &[J],
    work: impl Fn(&J) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let next = AtomicUsize::new(0);
    let worker = || -> Vec<_> {
        let claims = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        claims.map_while(|index| Some((index, work(jobs.get(index)?)))).collect()
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let mut done: Vec<_> = thread::scope(|scope| {
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(worker)).collect();
        workers.into_iter().flat_map(|it| it.join().expect("a worker panicked")).collect()
    });
    done.sort_by_key(|&(index, _)| index);
    done.into_iter().map(|(_, outcome)| outcome).collect()
}
