//! Collectives between processes, as a service of the libraries that clusters already have.

/// Declares a table of C functions that each return a status.
macro_rules! functions {
    ($(fn $name:ident($($argument:ident: $type:ty),*);)*) => {
        #[allow(non_snake_case, reason = "these are the library's names")]
        pub(super) struct Functions {
            $(pub(super) $name: unsafe extern "C" fn($($argument: $type),*) -> c_int,)*
        }

        impl Functions {
            /// The library's functions must have the declared types.
            unsafe fn bind(library: &Library) -> Result<Self, String> {
                // SAFETY: the caller vouches for the types.
                unsafe { Ok(Self { $($name: library.function(stringify!($name))?,)* }) }
            }
        }
    };
}

pub(crate) mod mpi;
pub(crate) mod nccl;
mod worker;

use std::ops::Range;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use super::RawStream;
use crate::error::{Error, Result};
use crate::layout::DType;

/// The part of `0..len` that belongs to `rank`.
///
/// The parts follow one another in the order of the ranks, and the first `len % ranks` are one
/// longer than the rest. A `rank` that is not below `ranks` has the empty range at the end.
///
/// ```
/// assert_eq!([0, 1, 2].map(|rank| lanefuse::shard_range(8, rank, 3)), [0..3, 3..6, 6..8]);
/// ```
pub fn shard_range(len: usize, rank: usize, ranks: usize) -> Range<usize> {
    if rank >= ranks {
        return len..len;
    }
    let start = |rank: usize| len / ranks * rank + rank.min(len % ranks);
    start(rank)..start(rank + 1)
}

/// How the ranks' elements are combined.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// Their sum, in an order that the library chooses. That of integers must fit their type.
    Sum,
    /// The least. What becomes of a NaN is up to the library.
    Min,
    /// The greatest. What becomes of a NaN is up to the library.
    Max,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Pattern {
    AllReduce(Reduction),
    ReduceScatter(Reduction),
    AllGather,
    Broadcast { root: usize },
}

/// One collective, in place on contiguous rows. What is only moved has the type `u8`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Collective {
    pub(crate) pattern: Pattern,
    pub(crate) address: usize,
    pub(crate) dtype: DType,
    pub(crate) rows: usize,
    pub(crate) row_len: usize,
}

impl Collective {
    fn len(&self) -> usize {
        self.rows * self.row_len
    }

    /// The elements of the rows that belong to `rank`.
    fn shard(&self, rank: usize, ranks: usize) -> Range<usize> {
        let rows = shard_range(self.rows, rank, ranks);
        rows.start * self.row_len..rows.end * self.row_len
    }

    fn address_of(&self, element: usize) -> usize {
        self.address + element * self.dtype.size()
    }
}

/// A rank's connection to the others. After a failure, every call reports that failure.
pub(crate) trait Transport: Send {
    /// Begins a collective that comes after the work on `stream`, and runs beside later work.
    ///
    /// # Safety
    ///
    /// The stream must be live. The memory must be left to the collective until `join`.
    unsafe fn start(&mut self, stream: RawStream, collective: Collective) -> Result<()>;

    /// Puts the stream's later work after all that was started, even if some of that has failed.
    ///
    /// # Safety
    ///
    /// The stream must be live.
    unsafe fn join(&mut self, stream: RawStream) -> Result<()>;

    fn check(&self) -> Result<()>;

    /// Takes leave of the others. A transport that is just dropped waits for nobody.
    fn close(self: Box<Self>) -> Result<()>;
}

/// This process's place among the ranks, and how long it waits for the others.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Member {
    pub(crate) rank: usize,
    pub(crate) ranks: usize,
    pub(crate) timeout: Duration,
}

impl Member {
    pub(crate) fn failure(&self, cause: impl fmt::Display) -> Error {
        Error::Communication { rank: self.rank, ranks: self.ranks, cause: cause.to_string() }
    }

    pub(crate) fn gave_up(&self, on: impl fmt::Display) -> Error {
        self.failure(format_args!("it has waited {} s for {on}", self.timeout.as_secs_f64()))
    }

    fn not_all_arrived(&self) -> Error {
        self.gave_up("the others to arrive; see that each has started, and can reach this machine")
    }

    fn no_answer(&self) -> Error {
        self.gave_up("the others; one has died, hangs, or needs a longer timeout")
    }

    fn thread_ended(&self) -> Error {
        self.failure("its communicator's thread has ended")
    }

    /// Asks until there is an answer, or gives `None` when the time is up.
    fn poll<T>(&self, mut ask: impl FnMut() -> Option<T>) -> Option<T> {
        /// Ranks that keep pace answer within this. A longer wait should not cost a core.
        const EAGER: Duration = Duration::from_millis(20);
        const NAP: Duration = Duration::from_micros(100);
        let begun = Instant::now();
        loop {
            match (ask(), begun.elapsed()) {
                (Some(answer), _) => return Some(answer),
                (None, waited) if waited > self.timeout => return None,
                (None, waited) if waited < EAGER => thread::yield_now(),
                (None, _) => thread::sleep(NAP),
            }
        }
    }
}

#[cfg(test)]
proptest::proptest! {
    #[test]
    fn shards_cover_the_length_in_order_and_evenly(
        len in proptest::prop_oneof![0..50usize, usize::MAX - 50..=usize::MAX],
        ranks in 1..70usize,
    ) {
        let shards: Vec<_> = (0..ranks).map(|rank| shard_range(len, rank, ranks)).collect();
        assert_eq!((shards[0].start, shards[ranks - 1].end), (0, len));
        assert!(shards.windows(2).all(|it| it[0].end == it[1].start && it[0].len() >= it[1].len()));
        assert!(shards[0].len() - shards[ranks - 1].len() <= 1);
        assert_eq!([ranks, 0].map(|count| shard_range(len, ranks, count)), [len..len, len..len]);
    }
}
