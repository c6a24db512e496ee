//! Runs a launch: block after block, and within a block each wave alone to its next barrier.

mod dpp;
mod fault;
mod fiber;
mod intrinsics;
mod lds;
mod thread;

use crate::device::{MAX_BLOCK_THREADS, Order};
use crate::error::{Code, Error, Result, ensure};
use crate::memory::Memory;
use crate::retarget::HostKernel;
use fiber::{Fiber, Stacks};
use lds::Lds;
use thread::{STATE, Stop};

pub(crate) use intrinsics::MODELS;

#[derive(Clone, Copy)]
pub(crate) struct Grid {
    pub blocks: usize,
    pub threads: usize,
    pub dynamic_lds_bytes: usize,
}

/// The right to run kernels. There is one, so whoever holds it may use [`STATE`].
pub(crate) struct Machine {
    stacks: Stacks,
}

impl Machine {
    pub(crate) fn new() -> Result<Self> {
        let capable = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
        ensure!(capable, NotSupported, "the simulator needs a CPU with AVX2 and FMA");
        fault::install_handler();
        Ok(Self { stacks: Stacks::new(MAX_BLOCK_THREADS)? })
    }

    pub(crate) fn launch(
        &mut self,
        kernel: &HostKernel,
        grid: Grid,
        arguments: &[u8],
        order: Order,
        memory: &Memory,
    ) -> Result {
        let arguments = ArgumentBlock::new(arguments)?;
        let lds = Lds::new(kernel, grid.dynamic_lds_bytes);
        let _watch = fault::Watch::this_thread();
        STATE.begin_launch(kernel, grid, arguments.0.as_ptr());
        let mut block = Block { kernel, order, memory, threads: Vec::with_capacity(grid.threads) };
        let outcome = order.of(grid.blocks).try_for_each(|index| {
            STATE.block.set(index);
            lds.poison();
            block.threads.clear();
            block
                .threads
                .extend((0..grid.threads).map(|at| Some(self.stacks.fiber(at, thread::main))));
            block.run()
        });
        let (name, overrun) = (&kernel.name, memory.take_overrun());
        outcome?;
        if let Some(bytes) = overrun {
            let message = format!("{name} wrote just past an allocation of {bytes} bytes");
            return Err(Code::IllegalAddress.because(message));
        }
        ensure!(
            lds.moats_are_intact(),
            IllegalAddress,
            "{name} wrote past the end of shared memory"
        );
        Ok(())
    }
}

/// The arguments, aligned for any type.
#[repr(C, align(256))]
struct ArgumentBlock([u8; Self::BYTES]);

impl ArgumentBlock {
    const BYTES: usize = 4096;

    fn new(arguments: &[u8]) -> Result<Self> {
        let bytes = arguments.len();
        ensure!(bytes <= Self::BYTES, InvalidValue, "{bytes} bytes of arguments exceed 4 KiB");
        let mut block = Self([0; Self::BYTES]);
        block.0[..bytes].copy_from_slice(arguments);
        Ok(block)
    }
}

struct Block<'a> {
    kernel: &'a HostKernel,
    order: Order,
    memory: &'a Memory,
    /// `None` for a thread that has returned.
    threads: Vec<Option<Fiber>>,
}

impl Block<'_> {
    fn run(&mut self) -> Result {
        let waves = self.threads.len().div_ceil(self.kernel.wave);
        while self.threads.iter().any(Option::is_some) {
            for wave in self.order.of(waves) {
                loop {
                    match self.step(wave * self.kernel.wave)? {
                        Stop::Exchange { .. } => STATE.publish_offers(),
                        Stop::WaveBarrier { .. } => {}
                        _ => break,
                    }
                }
            }
        }
        Ok(())
    }

    /// Runs each lane of the wave that starts at thread `first` to its next stop, which they must
    /// share. Threads that have returned may be absent from a barrier, but not from an exchange.
    fn step(&mut self, first: usize) -> Result<Stop> {
        let lanes = self.kernel.wave.min(self.threads.len() - first);
        let (mut shared, mut leader, mut arrived) = (Stop::Returned, first, 0);
        for lane in self.order.of(lanes) {
            let thread = first + lane;
            let Some(fiber) = &mut self.threads[thread] else { continue };
            match STATE.resume(fiber, thread, lane) {
                Stop::Returned => self.threads[thread] = None,
                Stop::Signal { signal, address } => return Err(self.crash(thread, signal, address)),
                stop if arrived == 0 => (shared, leader, arrived) = (stop, thread, 1),
                stop if stop == shared => arrived += 1,
                stop => return Err(self.divergence(leader, shared, thread, stop)),
            }
        }
        match shared {
            Stop::Exchange { .. } if arrived < self.kernel.wave => {
                let wave = self.kernel.wave;
                let what = format!("is at {shared} with only {arrived} of {wave} lanes");
                Err(self.error(Code::LaunchFailure, leader, &what))
            }
            _ => Ok(shared),
        }
    }

    #[cold]
    fn divergence(&self, leader: usize, expected: Stop, thread: usize, stop: Stop) -> Error {
        let what = format!("diverged: it is at {stop}, but thread {leader} is at {expected}");
        self.error(Code::LaunchFailure, thread, &what)
    }

    #[cold]
    fn crash(&self, thread: usize, signal: i32, address: usize) -> Error {
        let (code, what) = match (signal, address) {
            (libc::SIGFPE, _) => (Code::LaunchFailure, "divided by zero".into()),
            (libc::SIGILL, _) => (Code::LaunchFailure, "trapped".into()),
            (_, 0) => (Code::IllegalAddress, "used a null, wild or misaligned pointer".into()),
            _ => (Code::IllegalAddress, format!("touched {}", self.memory.describe(address))),
        };
        self.error(code, thread, &what)
    }

    #[cold]
    fn error(&self, code: Code, thread: usize, what: &str) -> Error {
        let (name, listing, block) =
            (&self.kernel.name, self.kernel.listing.display(), STATE.block.get());
        code.because(format!("{name}: thread {thread} of block {block} {what} (IR: {listing})"))
    }
}
