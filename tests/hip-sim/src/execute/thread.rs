//! What the running thread of a kernel knows, and how it hands control back to the scheduler.

use std::cell::Cell;
use std::{fmt, ptr};

use super::Grid;
use super::fiber::{Fiber, switch};
use crate::device::MAX_WAVE;
use crate::retarget::{Entry, HostKernel};

/// Why a thread stopped. A site is a line of the kernel's listing.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stop {
    /// Waiting for its wave. All lanes must give the same `uniform`, which hardware takes from a
    /// scalar register.
    Exchange {
        site: u32,
        uniform: u32,
    },
    /// Waiting for those of its wave that have not returned.
    WaveBarrier {
        site: u32,
    },
    /// Waiting for those of its block that have not returned.
    Barrier {
        site: u32,
    },
    Returned,
    Signal {
        signal: i32,
        address: usize,
    },
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Stop::Exchange { site, uniform: 0 } => write!(f, "the exchange on line {site}"),
            Stop::Exchange { site, uniform } => {
                write!(f, "the exchange on line {site} with operand {uniform}")
            }
            Stop::WaveBarrier { site } | Stop::Barrier { site } => {
                write!(f, "the barrier on line {site}")
            }
            Stop::Returned => write!(f, "its end"),
            Stop::Signal { signal, .. } => write!(f, "signal {signal}"),
        }
    }
}

/// The start of an HSA dispatch packet, from which kernels read the launch's shape.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub(super) struct DispatchPacket {
    header: u32,
    block_size: [u16; 4],
    grid_threads: [u32; 3],
}

/// The start of the arguments that the runtime adds, which give the shape again.
#[derive(Clone, Copy)]
#[repr(C, align(256))]
pub(super) struct HiddenArguments {
    blocks: [u32; 3],
    block_size: [u16; 3],
    partial_block_size: [u16; 3],
}

pub(super) struct State {
    pub wave: Cell<usize>,
    pub block: Cell<usize>,
    pub thread: Cell<usize>,
    pub lane: Cell<usize>,
    pub dispatch: Cell<DispatchPacket>,
    pub hidden: Cell<HiddenArguments>,
    /// Where the scheduler waits while a thread runs, and null while none does.
    pub scheduler: Cell<Fiber>,
    pub stop: Cell<Stop>,
    suspended: Cell<Fiber>,
    call: Cell<Option<(Entry, *const u8)>>,
    /// What lanes have brought to the coming exchange.
    offers: Cell<[u32; MAX_WAVE]>,
    /// What they brought to the last one.
    published: Cell<[u32; MAX_WAVE]>,
    /// Which of those are not zero, once a lane has asked.
    votes: Cell<Option<u64>>,
}

// SAFETY: only the holder of the one `Machine` uses it, through the fibers that it runs.
unsafe impl Sync for State {}

/// A static, since intrinsics take no context.
pub(super) static STATE: State = State {
    wave: Cell::new(0),
    block: Cell::new(0),
    thread: Cell::new(0),
    lane: Cell::new(0),
    dispatch: Cell::new(DispatchPacket { header: 0, block_size: [0; 4], grid_threads: [0; 3] }),
    hidden: Cell::new(HiddenArguments {
        blocks: [0; 3],
        block_size: [0; 3],
        partial_block_size: [0; 3],
    }),
    scheduler: Cell::new(Fiber(ptr::null_mut())),
    stop: Cell::new(Stop::Returned),
    suspended: Cell::new(Fiber(ptr::null_mut())),
    call: Cell::new(None),
    offers: Cell::new([0; MAX_WAVE]),
    published: Cell::new([0; MAX_WAVE]),
    votes: Cell::new(None),
};

/// The scheduler's side.
impl State {
    pub(super) fn begin_launch(&self, kernel: &HostKernel, grid: Grid, arguments: *const u8) {
        let (blocks, threads) = (grid.blocks as u32, grid.threads as u16);
        self.wave.set(kernel.wave);
        self.call.set(Some((kernel.entry, arguments)));
        self.dispatch.set(DispatchPacket {
            header: 0,
            block_size: [threads, 1, 1, 0],
            grid_threads: [blocks * u32::from(threads), 1, 1],
        });
        self.hidden.set(HiddenArguments {
            blocks: [blocks, 1, 1],
            block_size: [threads, 1, 1],
            partial_block_size: [0; 3],
        });
    }

    /// Runs a thread to its next stop.
    #[inline(always)]
    pub(super) fn resume(&self, fiber: &mut Fiber, thread: usize, lane: usize) -> Stop {
        self.thread.set(thread);
        self.lane.set(lane);
        // SAFETY: the fiber is new or was saved at its last stop, and is saved again below.
        unsafe { switch(self.scheduler.as_ptr(), *fiber) };
        self.scheduler.set(Fiber(ptr::null_mut()));
        *fiber = self.suspended.get();
        self.stop.get()
    }

    pub(super) fn publish_offers(&self) {
        self.published.set(self.offers.get());
        self.votes.set(None);
    }
}

/// The thread's side.
impl State {
    #[inline(always)]
    pub(super) fn suspend(&self, stop: Stop) {
        self.stop.set(stop);
        // SAFETY: the scheduler was saved when it resumed this thread.
        unsafe { switch(self.suspended.as_ptr(), self.scheduler.get()) };
    }

    /// Offers a value, waits for the whole wave, and returns each lane's offer.
    #[inline(always)]
    pub(super) fn exchange(&self, site: u32, uniform: u32, value: u32) -> &[Cell<u32>] {
        cells(&self.offers)[self.lane.get()].set(value);
        self.suspend(Stop::Exchange { site, uniform });
        &cells(&self.published)[..self.wave.get()]
    }

    /// The lanes whose offers at the last exchange were not zero.
    pub(super) fn votes(&self) -> u64 {
        let votes = self.votes.get().unwrap_or_else(|| {
            let lanes = cells(&self.published)[..self.wave.get()].iter();
            lanes.rfold(0, |votes, offer| votes << 1 | u64::from(offer.get() != 0))
        });
        self.votes.set(Some(votes));
        votes
    }
}

fn cells(lanes: &Cell<[u32]>) -> &[Cell<u32>] {
    lanes.as_slice_of_cells()
}

/// The life of a thread.
pub(super) extern "C" fn main() -> ! {
    if let Some((entry, arguments)) = STATE.call.get() {
        // SAFETY: the launch keeps the kernel and its arguments alive. That the kernel keeps to
        // its own memory is the promise of whoever launched it.
        unsafe { entry(arguments) };
    }
    STATE.suspend(Stop::Returned);
    unreachable!("a thread that returned was resumed")
}
