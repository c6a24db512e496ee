//! One round of a wave: each lane runs to its next stop, and hands over directly to the next lane.

use std::cell::Cell;
use std::{fmt, ptr};

use super::fiber::{Fiber, switch};
use crate::device::{MAX_BLOCK_THREADS, Order};

/// Where a thread waits. A site is a line of the kernel's listing.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stop {
    /// For its whole wave. All lanes must give the same `uniform`, which hardware takes from a
    /// scalar register.
    Exchange { site: u32, uniform: u32 },
    /// For those of its wave that have not returned.
    WaveBarrier { site: u32 },
    /// For those of its block that have not returned.
    BlockBarrier { site: u32 },
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Stop::Exchange { site, uniform: 0 } => write!(f, "the exchange on line {site}"),
            Stop::Exchange { site, uniform } => {
                write!(f, "the exchange on line {site} with operand {uniform}")
            }
            Stop::WaveBarrier { site } | Stop::BlockBarrier { site } => {
                write!(f, "the barrier on line {site}")
            }
        }
    }
}

/// How the running thread cut a round short.
#[derive(Clone, Copy)]
pub(super) enum Trouble {
    Diverged { to: Stop, from: Stop },
    Signal { signal: i32, address: usize },
}

pub(super) struct Round {
    fibers: [Cell<Fiber>; MAX_BLOCK_THREADS],
    /// Where the scheduler waits during a round, and null between rounds.
    scheduler: Cell<Fiber>,
    order: Cell<Order>,
    first_thread: Cell<usize>,
    lane: Cell<usize>,
    /// Masks of the lanes that have yet to run, and of those that have stopped.
    waiting: Cell<u64>,
    arrived: Cell<u64>,
    stop: Cell<Option<Stop>>,
    trouble: Cell<Option<Trouble>>,
}

// SAFETY: only the holder of the one `Machine` uses it, through the fibers that it runs.
unsafe impl Sync for Round {}

const NO_FIBER: Fiber = Fiber(ptr::null_mut());

/// A static, since intrinsics take no context.
pub(super) static ROUND: Round = Round {
    fibers: [const { Cell::new(NO_FIBER) }; MAX_BLOCK_THREADS],
    scheduler: Cell::new(NO_FIBER),
    order: Cell::new(Order::Forward),
    first_thread: Cell::new(0),
    lane: Cell::new(0),
    waiting: Cell::new(0),
    arrived: Cell::new(0),
    stop: Cell::new(None),
    trouble: Cell::new(None),
};

/// The scheduler's side.
impl Round {
    pub(super) fn spawn(&self, thread: usize, fiber: Fiber) {
        self.fibers[thread].set(fiber);
    }

    /// Runs the `live` lanes of a wave, and takes those that return out of the mask. Gives the
    /// stop that the others share, if any are left.
    ///
    /// # Safety
    /// Each live lane must have been spawned, and have neither returned nor met trouble since.
    pub(super) unsafe fn run(
        &self,
        first_thread: usize,
        live: &mut u64,
        order: Order,
    ) -> Result<Option<Stop>, Trouble> {
        if *live == 0 {
            return Ok(None);
        }
        self.order.set(order);
        self.first_thread.set(first_thread);
        self.waiting.set(*live);
        self.arrived.set(0);
        self.stop.set(None);
        // SAFETY: a live lane's fiber is new, or was saved at its last stop.
        unsafe { switch(self.scheduler.as_ptr(), self.take_next()) };
        self.scheduler.set(NO_FIBER);
        *live = self.arrived.get();
        self.trouble.take().map_or(Ok(self.stop.get()), Err)
    }
}

/// The running thread's side.
impl Round {
    pub(super) fn lane(&self) -> usize {
        self.lane.get()
    }

    pub(super) fn thread(&self) -> usize {
        self.first_thread.get() + self.lane()
    }

    /// Returns in a later round.
    #[inline(always)]
    pub(super) fn wait_at(&self, stop: Stop) {
        match self.stop.get() {
            None => self.stop.set(Some(stop)),
            Some(shared) if shared == stop => {}
            Some(shared) => _ = self.abandon(Trouble::Diverged { to: stop, from: shared }),
        }
        self.arrived.set(self.arrived.get() | 1 << self.lane());
        self.hand_over();
    }

    pub(super) fn leave(&self) -> ! {
        self.hand_over();
        unreachable!("a thread that returned was resumed")
    }

    /// Lets no other lane run. Gives the scheduler, or `None` if no round is under way.
    #[cold]
    pub(super) fn abandon(&self, trouble: Trouble) -> Option<Fiber> {
        let scheduler = Some(self.scheduler.get()).filter(|fiber| !fiber.0.is_null())?;
        self.trouble.set(Some(trouble));
        self.waiting.set(0);
        Some(scheduler)
    }

    #[inline(always)]
    fn hand_over(&self) {
        let own = self.fibers[self.thread()].as_ptr();
        // SAFETY: the next fiber is the scheduler's or a waiting lane's, and neither has run since
        // it was made or saved.
        unsafe { switch(own, self.take_next()) };
    }

    #[inline(always)]
    fn take_next(&self) -> Fiber {
        let waiting = self.waiting.get();
        let lane = match self.order.get() {
            _ if waiting == 0 => return self.scheduler.get(),
            Order::Forward => waiting.trailing_zeros(),
            Order::Reverse => waiting.ilog2(),
        };
        self.waiting.set(waiting ^ (1 << lane));
        self.lane.set(lane as usize);
        self.fibers[self.thread()].get()
    }
}
