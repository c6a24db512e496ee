//! Cuts a ragged product along its sum, where that is too long for the copies of even a thin panel.
//!
//! The slabs add up in f32, so the result is still rounded once.

use super::super::Problem;
use super::super::product::{Factor, Product};
use super::staging::{self, GRAIN, LEAST_SIDE, Panels, from_corner};
use super::{Call, Method, plainly};
use crate::error::Result;
use crate::layout::{DType, Rows};
use crate::ops::common::floats::Floats;

/// For the sums of a band of rows.
const SUM_BYTES: usize = 8 << 20;
/// Panels do well enough on a shorter sum.
const LEAST_DEPTH: usize = 8192;

/// For any of the problem's products, each of which sums along another axis.
pub(super) fn room_bytes(problem: &Problem) -> usize {
    let longest = problem.rows.max(problem.columns).max(problem.depth);
    if longest >= LEAST_DEPTH && staging::room_bytes(problem) > 0 { SUM_BYTES } else { 0 }
}

pub(super) struct Slabs<'a> {
    product: &'a Product,
    dtype: DType,
    sums: Floats,
    band_rows: usize,
    slab_depth: usize,
}

impl<'a> Slabs<'a> {
    /// `None` if panels will do, or no slab needs copies that pay. `room` is the address of
    /// [`room_bytes`] at a cache line.
    pub(super) fn new(product: &'a Product, dtype: DType, room: usize) -> Option<Self> {
        let [rows, columns, depth] = product.sizes();
        if depth < LEAST_DEPTH || !product.has_even_rows() {
            return None;
        }
        let step = columns.next_multiple_of(GRAIN) * size_of::<f32>();
        let band_rows = even_share(rows, SUM_BYTES / step)?;
        let both_sides = (band_rows + columns).next_multiple_of(LEAST_SIDE);
        let slab_depth = even_share(depth, staging::MOST_BYTES / (both_sides * dtype.size()))?;
        let sums = Floats::new(DType::F32, Rows::even(room, step));
        let slabs = Self { product, dtype, sums, band_rows, slab_depth };
        let last = (depth - 1) / slab_depth * slab_depth;
        let pays = |first| Panels::new(&slabs.slab(0, first), dtype).is_some();
        (Panels::new(product, dtype).is_none() && (pays(0) || pays(last))).then_some(slabs)
    }

    /// What adds to the sums of the band from row `top`, from term `first` on.
    fn slab(&self, top: usize, first: usize) -> Product {
        let [rows, _, depth] = self.product.sizes();
        let cut = |factor: Factor, [i, j]: [usize; 2]| {
            let corner = if factor.is_transposed() { [j, i] } else { [i, j] };
            Factor::of_rows(from_corner(factor.rows, self.dtype, corner), factor.is_transposed())
        };
        Product {
            a: cut(self.product.a, [top, first]),
            b: cut(self.product.b, [first, 0]),
            bias: Floats::ABSENT,
            prior: self.sums,
            out: self.sums,
            rows: self.band_rows.min(rows - top) as u32,
            columns: self.product.columns,
            depth: self.slab_depth.min(depth - first) as u32,
        }
    }

    /// Queues the product, with `method` for each slab.
    ///
    /// # Safety
    ///
    /// It must be one of the call's, and `method` must leave the room alone.
    pub(super) unsafe fn launch(&self, call: &Call<'_>, method: Method) -> Result<()> {
        let Product { bias, prior, out, .. } = *self.product;
        let [rows, _, depth] = self.product.sizes();
        for top in (0..rows).step_by(self.band_rows) {
            let band =
                |it: Floats| Floats::new(it.dtype(), from_corner(it.rows, it.dtype(), [top, 0]));
            let no_terms = Product { depth: 0, ..self.slab(top, 0) };
            // SAFETY: each is within the caller's product, but for the sums, which are in the room.
            unsafe {
                plainly(&Product { bias, prior: band(prior), ..no_terms }, call)?;
                for first in (0..depth).step_by(self.slab_depth) {
                    method(&self.slab(top, first), call)?;
                }
                plainly(&Product { out: band(out), ..no_terms }, call)?;
            }
        }
        Ok(())
    }
}

/// The size of the fewest equal parts of at most `most`, as a multiple of [`LEAST_SIDE`].
fn even_share(size: usize, most: usize) -> Option<usize> {
    let most = Some(most / LEAST_SIDE * LEAST_SIDE).filter(|&it| it > 0)?;
    Some(size.div_ceil(size.div_ceil(most)).next_multiple_of(LEAST_SIDE))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The band and the slab of a product of dense matrices.
    fn cuts(sizes @ [_, columns, depth]: [usize; 3]) -> Option<[usize; 2]> {
        let dense = |len: usize| Rows::even(1 << 40, 2 * len);
        let factors = [depth, columns].map(|len| Factor::of_rows(dense(len), false));
        let product = Product::new(factors, Floats::new(DType::F16, dense(columns)), sizes)?;
        Slabs::new(&product, DType::F16, 1 << 41).map(|it| [it.band_rows, it.slab_depth])
    }

    #[test]
    fn only_a_long_and_ragged_sum_is_cut() {
        assert_eq!(cuts([1024, 768, 50_304]), None);
        assert_eq!(cuts([1024, 768, 4097]), None);
        assert_eq!(cuts([8, 768, 50_257]), None);
        assert_eq!(cuts([643, 901, 20_011]), Some([768, 6784]));
        assert_eq!(cuts([2700, 776, 22_003]), Some([1408, 5504]));
        assert_eq!(cuts([1024, 768, 50_257]), Some([1024, 8448]));
        assert_eq!(cuts([16_384, 768, 50_257]), Some([2432, 5120]));
    }
}
