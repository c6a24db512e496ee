//! Has the vendor's library work on padded copies of matrices whose rows are ragged.
//!
//! Its fast kernels need rows of whole, aligned vectors, and the others are five times as slow. The
//! copies have bounded room, so a large product goes through it in panels of `out`.

use super::super::Problem;
use super::super::product::{Factor, Product};
use super::{Call, Method};
use crate::error::Result;
use crate::layout::{DType, Rows};
use crate::ops::common::gpu::VECTOR_BYTES;
use crate::ops::copy::copy_rows;

pub(super) const MOST_BYTES: usize = 32 << 20;
/// The 16-bit elements in a vector.
pub(super) const GRAIN: usize = VECTOR_BYTES / 2;
/// Copies start their rows at cache lines.
const LINE: usize = 128;
/// A thinner product is bound by memory, and copies would only add to that. Panels are multiples of it.
pub(super) const LEAST_SIDE: usize = 128;
/// On an H200 the fast kernels make up for the copies' launches in so many terms, and for each byte
/// that is copied in so many more.
const LEAST_TERMS: usize = 1 << 30;
const TERMS_PER_BYTE: usize = 64;

/// For any of the problem's products, however its tensors lie.
pub(super) fn room_bytes(problem: &Problem) -> usize {
    if may_pay(problem.dtype, [problem.rows, problem.columns, problem.depth]) {
        MOST_BYTES
    } else {
        0
    }
}

fn may_pay(dtype: DType, sizes: [usize; 3]) -> bool {
    dtype != DType::F32
        && sizes.iter().all(|&size| size >= LEAST_SIDE)
        && sizes.into_iter().fold(1, usize::saturating_mul) >= LEAST_TERMS
}

/// The rows from a corner of a matrix whose rows are evenly spaced, or absent.
pub(super) fn from_corner(all: Rows, dtype: DType, [top, left]: [usize; 2]) -> Rows {
    let shifted = |step| Rows::even(all.address(top) + left * dtype.size(), step);
    all.even_step().filter(|_| all.is_present()).map_or(all, shifted)
}

/// A part of a matrix, as it is stored.
#[derive(Clone, Copy)]
struct Part {
    rows: Rows,
    dtype: DType,
    sizes: [usize; 2],
    /// The sizes that the library is told.
    padded: [usize; 2],
}

impl Part {
    fn new(all: Rows, dtype: DType, [corner, sizes, padded]: [[usize; 2]; 3]) -> Self {
        Self { rows: from_corner(all, dtype, corner), dtype, sizes, padded }
    }

    fn staged_step(&self) -> usize {
        (self.padded[1] * self.dtype.size()).next_multiple_of(LINE)
    }

    /// Zero if it needs no copy.
    fn staged_bytes(&self) -> usize {
        let is_regular = self.sizes == self.padded && self.rows.is_aligned(VECTOR_BYTES);
        if is_regular || !self.rows.is_present() { 0 } else { self.padded[0] * self.staged_step() }
    }

    /// Where the library finds it, which if it needs a copy is taken from `room`.
    fn place(&self, room: &mut usize) -> Rows {
        let start = std::mem::replace(room, *room + self.staged_bytes());
        if start == *room { self.rows } else { Rows::even(start, self.staged_step()) }
    }

    /// Queues its copy to a place, if that is another, and zeros for the padding.
    unsafe fn stage(&self, place: Rows, call: &Call<'_>) -> Result<()> {
        let Self { rows, dtype, sizes: [count, len], padded: [padded_count, padded_len] } = *self;
        let steps = [
            (rows, [0, 0], [count, len]),
            (Rows::ABSENT, [0, len], [count, padded_len - len]),
            (Rows::ABSENT, [count, 0], [padded_count - count, padded_len]),
        ];
        let mut steps =
            steps.into_iter().filter(|(.., sizes)| place != rows && !sizes.contains(&0));
        steps.try_for_each(|(from, corner, sizes)| {
            let to = from_corner(place, dtype, corner);
            // SAFETY: the caller vouches for the part, and for its padded sizes at the place.
            unsafe { copy_rows([from, to], sizes, dtype, call.launcher) }
        })
    }
}

/// A product, and the rows and columns of `out` that a panel has.
pub(super) struct Panels<'a> {
    product: &'a Product,
    dtype: DType,
    sizes: [usize; 2],
}

impl<'a> Panels<'a> {
    /// `None` if the product needs no copies, or they would not pay.
    pub(super) fn new(product: &'a Product, dtype: DType) -> Option<Self> {
        let sizes = product.sizes();
        if !product.has_even_rows() || !may_pay(dtype, sizes) {
            return None;
        }
        let mut panels = Self { product, dtype, sizes: [sizes[0], sizes[1]] };
        while panels.most_bytes() > MOST_BYTES {
            let halves = [0, 1].map(|axis| panels.halved(axis));
            let smaller = halves.into_iter().filter(|it| it.sizes != panels.sizes);
            panels = smaller.min_by_key(Self::most_bytes)?;
        }
        let [a, b, _, out] = panels.parts(panels.last_corner());
        let terms = (panels.sizes[0] * panels.sizes[1]).saturating_mul(sizes[2]);
        ([a, b, out].iter().any(|it| it.staged_bytes() > 0)
            && terms >= LEAST_TERMS + TERMS_PER_BYTE * panels.most_bytes())
        .then_some(panels)
    }

    fn halved(&self, axis: usize) -> Self {
        let mut sizes = self.sizes;
        sizes[axis] = sizes[axis].div_ceil(2).next_multiple_of(LEAST_SIDE).min(sizes[axis]);
        Self { sizes, ..*self }
    }

    fn last_corner(&self) -> [usize; 2] {
        let ends = [self.product.rows, self.product.columns];
        [0, 1].map(|axis| (ends[axis] as usize - 1) / self.sizes[axis] * self.sizes[axis])
    }

    /// Only the last panels along each axis differ from the others.
    fn most_bytes(&self) -> usize {
        let [top, left] = self.last_corner();
        let bytes = |corner| self.parts(corner).iter().map(Part::staged_bytes).sum();
        [[0, 0], [0, left], [top, 0], [top, left]].map(bytes).into_iter().fold(0, usize::max)
    }

    /// What the panel at this corner has of `a`, `b`, the bias and `out`.
    fn parts(&self, [top, left]: [usize; 2]) -> [Part; 4] {
        let Product { a, b, bias, out, rows, columns, depth, .. } = *self.product;
        // An axis is a start, a size, and that padded if some matrix has its rows along it.
        let axis = |start, size: usize, is_padded| {
            [start, size, if is_padded { size.next_multiple_of(GRAIN) } else { size }]
        };
        let m = axis(top, self.sizes[0].min(rows as usize - top), a.is_transposed());
        let n = axis(left, self.sizes[1].min(columns as usize - left), true);
        let k = axis(0, depth as usize, !a.is_transposed() || b.is_transposed());
        let part = |rows, dtype, [down, across]: [[usize; 3]; 2]| {
            Part::new(rows, dtype, [0, 1, 2].map(|at| [down[at], across[at]]))
        };
        let of_factor = |it: Factor, [i, j]: [[usize; 3]; 2]| {
            part(it.rows, self.dtype, if it.is_transposed() { [j, i] } else { [i, j] })
        };
        [
            of_factor(a, [m, k]),
            of_factor(b, [k, n]),
            part(bias.rows, bias.dtype(), [[0, 1, 1], n]),
            part(out.rows, out.dtype(), [m, n]),
        ]
    }

    /// Queues the product, with `method` for each panel.
    ///
    /// # Safety
    ///
    /// It must be one of the call's, and `room` the address of [`room_bytes`] at a cache line.
    pub(super) unsafe fn launch(&self, call: &Call<'_>, room: usize, method: Method) -> Result<()> {
        for top in (0..self.product.rows as usize).step_by(self.sizes[0]) {
            for left in (0..self.product.columns as usize).step_by(self.sizes[1]) {
                // SAFETY: the caller's promises are passed on.
                unsafe { self.launch_panel([top, left], call, room, method) }?;
            }
        }
        Ok(())
    }

    unsafe fn launch_panel(
        &self,
        corner: [usize; 2],
        call: &Call<'_>,
        mut room: usize,
        method: Method,
    ) -> Result<()> {
        let (parts @ [a, .., out], mut panel) = (self.parts(corner), *self.product);
        let places = parts.map(|it| it.place(&mut room));
        [panel.a.rows, panel.b.rows, panel.bias.rows, panel.out.rows] = places;
        [panel.rows, panel.columns] = out.padded.map(|it| it as u32);
        panel.depth = a.padded[usize::from(!panel.a.is_transposed())] as u32;
        let prior = Part::new(panel.prior.rows, out.dtype, [corner, out.sizes, out.padded]);
        let is_out_staged = out.staged_bytes() > 0;
        panel.prior.rows = prior.rows;

        // SAFETY: a panel is within the caller's product, and its copies are within the room.
        unsafe {
            parts[..3].iter().zip(places).try_for_each(|(it, place)| it.stage(place, call))?;
            if is_out_staged && prior.rows.is_present() {
                prior.stage(panel.out.rows, call)?;
                panel.prior = panel.out;
            }
            method(&panel, call)?;
            match is_out_staged {
                true => copy_rows([panel.out.rows, out.rows], out.sizes, out.dtype, call.launcher),
                false => Ok(()),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ops::common::floats::Floats;

    /// The panel of a product of dense matrices, of which `b` is transposed.
    fn panel(sizes @ [_, columns, depth]: [usize; 3]) -> Option<[usize; 2]> {
        let dense = |len: usize| Rows::even(1 << 40, 2 * len);
        let a = Factor::of_rows(dense(depth), false);
        let product =
            Product::new([a, a.transposed()], Floats::new(DType::F16, dense(columns)), sizes)?;
        let panels = Panels::new(&product, DType::F16)?;
        assert!(panels.most_bytes() <= MOST_BYTES);
        Some(panels.sizes)
    }

    #[test]
    fn only_ragged_products_that_repay_their_copies_are_staged() {
        assert_eq!(panel([4096, 1024, 1024]), None);
        assert_eq!(panel([256, 255, 257]), None);
        assert_eq!(panel([8, 50_257, 4096]), None);
        assert_eq!(panel([1024, 768, 50_257]), None);
        assert_eq!(panel([2055, 1285, 771]), Some([2055, 1285]));
    }

    #[test]
    fn a_large_product_is_cut_until_its_copies_fit() {
        assert_eq!(panel([1024, 20_011, 520]), Some([1024, 10_112]));
        assert_eq!(panel([20_011, 1027, 520]), Some([10_112, 1027]));
    }
}
