//! A tensor whose float type is only known at run time, for the edges of a kernel.

use crate::dispatch::Operands;
use crate::layout::{DType, Rows};
use crate::simd::{Float, Simd, with_float};

/// `Floats` in `floats.cuh` is its twin.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub(crate) struct Floats {
    /// The place among [`DType::FLOATS`].
    pub(crate) float_type: u32,
    pub(crate) rows: Rows,
}

impl Floats {
    pub(crate) const ABSENT: Self = Self { float_type: 0, rows: Rows::ABSENT };

    pub(crate) fn new(dtype: DType, rows: Rows) -> Self {
        let place = DType::FLOATS.iter().position(|&it| it == dtype);
        Self { float_type: place.expect("it was checked to be of floats") as u32, rows }
    }

    pub(crate) fn of(operands: &Operands, slot: usize) -> Self {
        operands
            .get(slot)
            .map_or(Self::ABSENT, |(_, it)| Self::new(it.dtype(), operands.rows(slot)))
    }

    /// Whether a GPU can take its rows in vectors.
    pub(crate) fn is_aligned(&self) -> bool {
        self.rows.is_aligned(16)
    }

    #[inline(always)]
    pub(crate) fn dtype(&self) -> DType {
        DType::FLOATS[self.float_type as usize]
    }

    /// A row of a tensor in host memory, if there is one.
    #[inline(always)]
    pub(crate) fn row(&self, row: usize) -> Option<FloatRow> {
        self.rows
            .is_present()
            .then(|| FloatRow { start: self.rows.start(row), dtype: self.dtype() })
    }
}

#[derive(Clone, Copy)]
pub(crate) struct FloatRow {
    start: *mut u8,
    dtype: DType,
}

impl FloatRow {
    /// Copies `len` elements to a row of the same type, and tells whether it is one.
    ///
    /// # Safety
    ///
    /// Both must have so many, and those of `to` must be the caller's alone.
    #[inline(always)]
    pub(crate) unsafe fn copy_if_alike(self, to: Self, len: usize) -> bool {
        if self.dtype == to.dtype {
            // SAFETY: the caller vouches for the rows.
            unsafe { to.start.copy_from_nonoverlapping(self.start, len * self.dtype.size()) };
        }
        self.dtype == to.dtype
    }

    /// A vector from `column` on, with zeros from `end` on.
    ///
    /// # Safety
    ///
    /// The row must have `end` columns, and more than `column`.
    #[inline(always)]
    pub(crate) unsafe fn load<S: Simd>(self, simd: S, column: usize, end: usize) -> S::Vector {
        // SAFETY: the caller vouches for the columns, and the type is the row's own.
        with_float!(self.dtype, T => unsafe {
            let from = self.start.cast::<T>().add(column);
            match end - column {
                len if len < S::LANES => simd.load_part(from, len, T::from_f32(0.0)),
                _ => simd.load(from),
            }
        })
    }

    /// Writes a vector from `column` on, but nothing from `end` on.
    ///
    /// # Safety
    ///
    /// As for [`load`](Self::load), and those columns must be the caller's alone.
    #[inline(always)]
    pub(crate) unsafe fn store<S: Simd>(
        self,
        simd: S,
        column: usize,
        end: usize,
        values: S::Vector,
    ) {
        // SAFETY: the caller vouches for the columns, and the type is the row's own.
        with_float!(self.dtype, T => unsafe {
            let to = self.start.cast::<T>().add(column);
            match end - column {
                len if len < S::LANES => simd.store_part(to, len, values),
                _ => simd.store(to, values),
            }
        })
    }
}
