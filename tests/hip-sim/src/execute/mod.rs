//! Runs a launch: block after block, and within a block each wave alone to its next barrier.

mod dpp;
mod fault;
mod fiber;
mod intrinsics;
mod lds;
mod mfma;
mod round;
mod thread;

use crate::device::{MAX_BLOCK_THREADS, Order};
use crate::error::{Code, Error, Result, ensure};
use crate::memory::Memory;
use crate::retarget::HostKernel;
use fiber::Stacks;
use lds::Lds;
use round::{ROUND, Stop, Trouble};
use thread::STATE;

pub(crate) use intrinsics::MODELS;

#[derive(Clone, Copy)]
pub(crate) struct Grid {
    pub blocks: usize,
    pub threads: usize,
    pub dynamic_lds_bytes: usize,
}

/// The right to run kernels. There is one, so whoever holds it may use [`STATE`] and [`ROUND`].
pub(crate) struct Machine {
    stacks: Stacks,
}

impl Machine {
    pub(crate) fn new() -> Result<Self> {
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
        let block = Block { kernel, threads: grid.threads, order, memory };
        let outcome = order.of(grid.blocks).try_for_each(|index| {
            STATE.block.set(index);
            lds.poison();
            block.run(&mut self.stacks)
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
    threads: usize,
    order: Order,
    memory: &'a Memory,
}

impl Block<'_> {
    fn run(&self, stacks: &mut Stacks) -> Result {
        let wave = self.kernel.wave;
        // For each wave, the lanes that have not returned.
        let mut live = vec![0u64; self.threads.div_ceil(wave)];
        for (index, lanes) in live.iter_mut().enumerate() {
            for thread in index * wave..self.threads.min((index + 1) * wave) {
                ROUND.spawn(thread, stacks.fiber(thread, thread::main));
                *lanes = *lanes << 1 | 1;
            }
        }
        while live.iter().any(|&lanes| lanes != 0) {
            for index in self.order.of(live.len()) {
                self.run_to_barrier(index * wave, &mut live[index])?;
            }
        }
        Ok(())
    }

    fn run_to_barrier(&self, first_thread: usize, live: &mut u64) -> Result {
        let wave = self.kernel.wave;
        loop {
            // SAFETY: `run` spawned these lanes, and any trouble ends the launch.
            let stop = unsafe { ROUND.run(first_thread, live, self.order) };
            match stop.map_err(|trouble| self.explain(trouble))? {
                None | Some(Stop::BlockBarrier { .. }) => return Ok(()),
                Some(Stop::WaveBarrier { .. }) => {}
                Some(_) if live.count_ones() as usize == wave => STATE.publish_offers(),
                Some(exchange) => {
                    let thread = first_thread + live.trailing_zeros() as usize;
                    let what =
                        format!("is at {exchange} with only {} of {wave} lanes", live.count_ones());
                    return Err(self.error(Code::LaunchFailure, thread, &what));
                }
            }
        }
    }

    #[cold]
    fn explain(&self, trouble: Trouble) -> Error {
        let (code, what) = match trouble {
            Trouble::Diverged { to, from } => {
                (Code::LaunchFailure, format!("diverged: it is at {to}, but others are at {from}"))
            }
            Trouble::Signal { signal: libc::SIGFPE, .. } => {
                (Code::LaunchFailure, "divided by zero".into())
            }
            Trouble::Signal { signal: libc::SIGILL, .. } => (Code::LaunchFailure, "trapped".into()),
            Trouble::Signal { address: 0, .. } => {
                (Code::IllegalAddress, "used a null, wild or misaligned pointer".into())
            }
            Trouble::Signal { address, .. } => {
                (Code::IllegalAddress, format!("touched {}", self.memory.describe(address)))
            }
        };
        self.error(code, ROUND.thread(), &what)
    }

    #[cold]
    fn error(&self, code: Code, thread: usize, what: &str) -> Error {
        let (name, listing, block) =
            (&self.kernel.name, self.kernel.listing.display(), STATE.block.get());
        code.because(format!("{name}: thread {thread} of block {block} {what} (IR: {listing})"))
    }
}
