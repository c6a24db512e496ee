//! The ops on the CPU. A task is a patch of the output, and goes through the whole depth itself, so
//! the number of threads changes no bit.

pub(super) mod blocked;
pub(super) mod gemm;

use std::ops::Range;

use super::product::Product;
use super::{Problem, backward};
use crate::dispatch::Operands;

/// A whole call, with this way to multiply. The operands must be valid for the problem.
unsafe fn compute(problem: &Problem, operands: &Operands, multiply: impl Fn(&Product)) {
    problem.products(operands).for_each(|product| multiply(&product));
    // SAFETY: the caller's promises are passed on.
    let summed = unsafe { backward::sum_bias(problem, operands, None) };
    summed.expect("the sum is valid, and a CPU's variants of it accept everything");
}

/// How a product's output is cut into tasks.
#[derive(Clone, Copy)]
struct Patches {
    /// The most rows and columns in one.
    size: [usize; 2],
    whole: [usize; 2],
}

impl Patches {
    /// As few as have at most `most` rows and columns, evenly sized in multiples of `unit`.
    fn new(product: &Product, most: [usize; 2], unit: [usize; 2]) -> Self {
        let whole = [product.rows as usize, product.columns as usize];
        let even = |axis: usize| whole[axis].div_ceil(whole[axis].div_ceil(most[axis]));
        Self { size: [0, 1].map(|axis| even(axis).next_multiple_of(unit[axis])), whole }
    }

    fn along(&self, axis: usize) -> usize {
        self.whole[axis].div_ceil(self.size[axis])
    }

    fn count(&self) -> usize {
        self.along(0) * self.along(1)
    }

    /// A task's rows and columns.
    fn get(&self, task: usize) -> [Range<usize>; 2] {
        let place = [task % self.along(0), task / self.along(0)];
        [0, 1].map(|axis| {
            let start = place[axis] * self.size[axis];
            start..self.whole[axis].min(start + self.size[axis])
        })
    }
}
