//! What a call comes down to, on any backend.

use crate::dispatch::Operands;
use crate::layout::{DType, Rows};
use crate::ops::common::floats::Floats;

/// One side of a product.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Factor {
    /// As it is stored.
    pub(super) rows: Rows,
    /// 0 or 1.
    is_transposed: u64,
}

impl Factor {
    pub(super) fn new(operands: &Operands, slot: usize, is_transposed: bool) -> Self {
        Self::of_rows(operands.rows(slot), is_transposed)
    }

    pub(super) fn of_rows(rows: Rows, is_transposed: bool) -> Self {
        Self { rows, is_transposed: is_transposed.into() }
    }

    pub(super) fn transposed(self) -> Self {
        Self { is_transposed: self.is_transposed ^ 1, ..self }
    }

    #[inline(always)]
    pub(super) fn is_transposed(&self) -> bool {
        self.is_transposed == 1
    }
}

/// `out = a · b + bias + prior`, where `prior` may be `out`. `Params` in `matmul.cuh` is its twin.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Product {
    pub(super) a: Factor,
    pub(super) b: Factor,
    pub(super) bias: Floats,
    pub(super) prior: Floats,
    pub(super) out: Floats,
    pub(super) rows: u32,
    pub(super) columns: u32,
    pub(super) depth: u32,
}

impl Product {
    /// With nothing added. `None` if `out` is not wanted, or is empty.
    pub(super) fn new([a, b]: [Factor; 2], out: Floats, sizes: [usize; 3]) -> Option<Self> {
        let ([rows, columns, depth], none) = (sizes.map(|size| size as u32), Floats::ABSENT);
        let product = Self { a, b, bias: none, prior: none, out, rows, columns, depth };
        (out.rows.is_present() && rows > 0 && columns > 0).then_some(product)
    }

    /// The rows, the columns and the depth.
    pub(super) fn sizes(&self) -> [usize; 3] {
        [self.rows, self.columns, self.depth].map(|it| it as usize)
    }

    /// Whether each matrix has one step from row to row.
    pub(super) fn has_even_rows(&self) -> bool {
        let Self { a, b, prior, out, .. } = self;
        [a.rows, b.rows, prior.rows, out.rows].iter().all(|it| it.even_step().is_some())
    }

    /// `outᵀ = bᵀ · aᵀ`, into the same memory.
    pub(super) fn of_transposes(self, is_wanted: bool) -> Self {
        let Self { a, b, rows, columns, .. } = self;
        match is_wanted {
            true => {
                Self { a: b.transposed(), b: a.transposed(), rows: columns, columns: rows, ..self }
            }
            false => self,
        }
    }

    /// The elements from row to row of `a`, `b` and `out`, if each has one such number and no two
    /// rows overlap, as other libraries need.
    pub(super) fn strides(&self, dtype: DType) -> Option<[usize; 3]> {
        let stride = |rows: &Rows, dtype: DType, [count, len]: [u32; 2]| match count {
            0 | 1 => Some(len as usize),
            _ => Some(rows.even_step()? / dtype.size()).filter(|&it| it >= len as usize),
        };
        let of_factor = |factor: &Factor, mut sizes: [u32; 2]| {
            sizes.rotate_left(factor.is_transposed().into());
            stride(&factor.rows, dtype, sizes)
        };
        Some([
            of_factor(&self.a, [self.rows, self.depth])?,
            of_factor(&self.b, [self.depth, self.columns])?,
            stride(&self.out.rows, self.out.dtype(), [self.rows, self.columns])?,
        ])
    }
}
