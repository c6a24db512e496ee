//! The shapes of a sweep. An op turns a point into a case, taking one coordinate for each choice.

use std::ops::RangeInclusive;

use super::Rng;
use crate::backend::DeviceInfo;

/// Well beyond a GPU's cache. A CPU's variants rank the same on any size beyond its own.
const MOST_ELEMENTS_ON_A_GPU: usize = 1 << 27;
const MOST_ELEMENTS_ON_A_CPU: usize = 1 << 19;
/// A case has several tensors, and the checks and the timing need room too.
const MEMORY_PER_ELEMENT: usize = 64;
/// Round sizes keep this many of their highest bits.
const ROUND_BITS: u32 = 3;

/// Steps of the square roots of these never fall into a pattern, and cover every pair of axes evenly.
const PRIMES: [u32; 16] = [2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53];

/// A place in the space of an op's problems.
#[derive(Clone, Copy)]
pub struct Point {
    /// Each from 0 up to 1.
    coordinates: [f64; PRIMES.len()],
    taken: usize,
    is_round: bool,
    most_elements: usize,
}

impl Point {
    /// Any number of the first points cover the space evenly. Every other one has round sizes.
    pub(crate) fn on_grid(index: usize, device: &DeviceInfo) -> Self {
        let coordinate = |prime: u32| ((index + 1) as f64 * f64::from(prime).sqrt()).fract();
        Self::new(PRIMES.map(coordinate), index, device)
    }

    /// A point that owes nothing to the grid.
    pub(crate) fn at_random(index: usize, device: &DeviceInfo) -> Self {
        /// Change it if its shapes have ever guided a change to a selector.
        const SEED: u64 = 3 << 32;
        let mut rng = Rng::new(Rng::new(SEED + index as u64).bits());
        Self::new(PRIMES.map(|_| rng.uniform()), index, device)
    }

    /// A point whose sizes are within about a doubling of this one's.
    pub(crate) fn nearby(&self, rng: &mut Rng) -> Self {
        const REACH: f64 = 0.06;
        let moved =
            |it: f64| (it + REACH * (2.0 * rng.uniform() - 1.0)).clamp(0.0, 1f64.next_down());
        Self { coordinates: self.coordinates.map(moved), taken: 0, ..*self }
    }

    fn new(coordinates: [f64; PRIMES.len()], index: usize, device: &DeviceInfo) -> Self {
        let on_gpu = |memory| MOST_ELEMENTS_ON_A_GPU.min(memory / MEMORY_PER_ELEMENT);
        let most_elements = device.memory.map_or(MOST_ELEMENTS_ON_A_CPU, on_gpu);
        Self { coordinates, taken: 0, is_round: index.is_multiple_of(2), most_elements }
    }

    fn next(&mut self) -> f64 {
        self.taken += 1;
        self.coordinates[self.taken - 1]
    }

    /// What a case's tensors should stay under.
    pub(crate) fn most_elements(&self) -> usize {
        self.most_elements
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[(self.next() * choices.len() as f64) as usize]
    }

    /// Each doubling within the range is as likely as any other.
    pub(crate) fn size(&mut self, range: RangeInclusive<usize>) -> usize {
        let (least, most) = (*range.start(), *range.end().max(range.start()));
        let size = (least as f64 * ((most + 1) as f64 / least as f64).powf(self.next())) as usize;
        let dropped = if self.is_round { (size.ilog2() + 1).saturating_sub(ROUND_BITS) } else { 0 };
        (size >> dropped << dropped).clamp(least, most)
    }

    /// How many rows there are, of this many elements each.
    pub(crate) fn rows(&mut self, row_len: usize) -> usize {
        /// More rows than this only repeat what fewer show.
        const MOST: usize = 1 << 16;
        self.size(1..=MOST.min(self.most_elements / row_len))
    }
}
