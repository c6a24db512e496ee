//! A band of bf16 rows times many slots of bf16, by AVX-512's dot products of pairs. On AMD they do
//! twice the work of a multiply-add in the same time. A pair goes through the slabs as one `f32`.

use super::band::Band;
use super::slabs::for_each_pass;
use crate::layout::DType;
use crate::ops::common::cpu::product::{Block, Terms};
use crate::simd::{Avx512, Bf16Dots, F32x16, Vector};

/// The instruction takes subnormal factors and sums for zero. Beside terms from this size on, no such
/// sum matters.
const LEAST_TERM: f32 = 1e-30;

impl Terms<F32x16> for Bf16Dots {
    #[inline(always)]
    fn add(self, left: F32x16, right: F32x16, sums: F32x16) -> F32x16 {
        self.add_dots(left, right, sums)
    }
}

/// The same by two multiply-adds, which lose no term however small.
#[derive(Clone, Copy)]
struct Widened(Bf16Dots);

impl Terms<F32x16> for Widened {
    #[inline(always)]
    fn add(self, left: F32x16, right: F32x16, sums: F32x16) -> F32x16 {
        let (left, right) = (self.0.widen(left), self.0.widen(right));
        left[0].mul_add(right[0], left[1].mul_add(right[1], sums))
    }
}

/// As for [`Band::multiply`], with an even number of columns and x staged as bf16.
#[inline(never)]
#[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512bf16")]
pub(super) unsafe fn bf16_entry(band: &Band<'_>, sums: Block) {
    let (simd, dots, columns) = (Avx512::new(), Bf16Dots::new(), band.problem.columns);
    let mut of_x = f32::MAX;
    for row in band.x {
        // SAFETY: the caller vouches for the staged rows.
        of_x = of_x.min(least_size(unsafe { std::slice::from_raw_parts(row.cast(), columns) }));
    }
    // SAFETY: the caller's promises are passed on, and a pair is as long as an `f32`.
    unsafe {
        for_each_pass(
            simd,
            band,
            (DType::F32, columns / 2),
            #[inline(always)]
            |pass| {
                let of_weights = least_size(bytemuck::cast_slice(pass.slab::<Avx512>()));
                match of_x.min(of_weights).is_normal() && of_x * of_weights >= LEAST_TERM {
                    true => pass.run(simd, dots, sums),
                    false => pass.run(simd, Widened(dots), sums),
                }
            },
        );
    }
}

/// Among the bf16 values with these bits, but for zeros, and at most 1. It compiles to vector code.
#[inline(always)]
fn least_size(values: &[u16]) -> f32 {
    let mut below = half::bf16::ONE.to_bits() - 1;
    for bits in values {
        below = below.min((bits & 0x7fff).wrapping_sub(1));
    }
    f32::from_bits(u32::from(below + 1) << 16)
}
