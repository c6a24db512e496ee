//! What the running thread of a kernel knows of its launch, and what lanes pass to each other.

use std::cell::Cell;

use super::Grid;
use super::round::{ROUND, Stop};
use crate::device::MAX_WAVE;
use crate::retarget::{Entry, HostKernel};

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
    pub dispatch: Cell<DispatchPacket>,
    pub hidden: Cell<HiddenArguments>,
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
    dispatch: Cell::new(DispatchPacket { header: 0, block_size: [0; 4], grid_threads: [0; 3] }),
    hidden: Cell::new(HiddenArguments {
        blocks: [0; 3],
        block_size: [0; 3],
        partial_block_size: [0; 3],
    }),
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

    pub(super) fn publish_offers(&self) {
        self.published.set(self.offers.get());
        self.votes.set(None);
    }
}

/// The thread's side.
impl State {
    /// Offers a value, waits for the whole wave, and returns each lane's offer.
    #[inline(always)]
    pub(super) fn exchange(&self, site: u32, uniform: u32, value: u32) -> &[Cell<u32>] {
        cells(&self.offers)[ROUND.lane()].set(value);
        ROUND.wait_at(Stop::Exchange { site, uniform });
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
    ROUND.leave()
}
