//! A sum as the kernels of all backends see it.
//!
//! Terms come in groups of rows. A sum along rows makes one element of each group, and any other one
//! row. Where there are too few groups for the device, each is cut into parts: a first pass puts
//! their sums in scratch, and a second sums those.

use super::{OUT, PRIOR, Problem, SCALE, X};
use crate::dispatch::Operands;
use crate::layout::{DType, Layout, MAX_RANK, Rows};
use crate::ops::common::floats::Floats;
use crate::ops::common::scalar::Number;
use crate::ops::common::terms::Terms;

/// `Pass` in `kernel.cuh` is its twin.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Pass {
    /// Of the first group.
    pub(super) terms: Terms,
    /// The bytes from there to each group.
    pub(super) offsets: Rows,
    /// These two have a row for each part of each group.
    pub(super) prior: Floats,
    pub(super) out: Floats,
    pub(super) scale: Number,
    pub(super) groups: u32,
    pub(super) parts: u32,
}

impl Pass {
    /// The whole of a call.
    pub(super) fn new(problem: &Problem, operands: &Operands) -> Self {
        let (Problem { start, end, .. }, (address, x)) = (*problem, operands.tensor(X));
        let (terms, offsets) = if problem.is_along_rows {
            let summed = Layout::strided(x.dtype(), &x.shape()[start..], &x.strides()[start..]);
            let terms = Terms::all(address, &summed.expect("it is a part of a layout"));
            (terms, Rows::over(0, x, 0..start))
        } else {
            // The summed axes move to just before the last.
            let last = x.rank().saturating_sub(1);
            let (start, end) = (start.min(last), end.min(last));
            let mut order: [_; MAX_RANK] = std::array::from_fn(|axis| axis);
            order[start..last].rotate_left(end - start);
            let x = x.permute(&order[..x.rank()]).expect("each axis is there once");
            let summed = last - (end - start)..last;
            let rows = x.shape()[summed.clone()].iter().product();
            let first = Floats::new(x.dtype(), Rows::over(address, &x, summed.clone()));
            (Terms { x: first, rows, columns: x.row_len() }, Rows::over(0, &x, 0..summed.start))
        };
        let sums = |slot| match operands.get(slot) {
            Some((address, layout)) if problem.is_along_rows => {
                Floats::new(layout.dtype(), Rows::of_elements(address, layout))
            }
            _ => Floats::of(operands, slot),
        };
        let scale = Number::new(operands, SCALE, problem.scale);
        let groups = problem.groups() as u32;
        Self { terms, offsets, prior: sums(PRIOR), out: sums(OUT), scale, groups, parts: 1 }
    }

    /// The same as two passes. `scratch` has an `f32` for each part of each sum.
    pub(super) fn split(self, is_along_rows: bool, parts: usize, scratch: usize) -> [Self; 2] {
        let columns = if is_along_rows { 1 } else { self.terms.columns };
        let partials = Layout::contiguous(DType::F32, [self.groups as usize, parts, columns]);
        let partials = partials.expect("they fit the scratch");
        let rows = |axes| Floats::new(DType::F32, Rows::over(scratch, &partials, axes));
        let terms = match is_along_rows {
            true => Terms { x: rows(0..0), rows: 1, columns: parts },
            false => Terms { x: rows(1..2), rows: parts, columns },
        };
        let (prior, scale) = (Floats::ABSENT, Number::constant(1.0));
        [
            Self { prior, out: rows(0..2), scale, parts: parts as u32, ..self },
            Self { terms, offsets: Rows::over(0, &partials, 0..1), ..self },
        ]
    }
}
