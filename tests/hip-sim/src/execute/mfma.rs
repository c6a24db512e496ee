//! The matrix unit's product of 16 x 16 x 16, over a wave of 64 lanes.
//!
//! Element e of lane l holds A[l % 16][4 (l / 16) + e], B[4 (l / 16) + e][l % 16], and the sum
//! D[4 (l / 16) + e][l % 16].

use std::arch::x86_64::__m128;
use std::cell::Cell;
use std::mem::transmute;

use half::{bf16, f16};

use super::round::ROUND;
use super::thread::STATE;

const SIDE: usize = 16;

/// What lanes have brought: A and then B, each by its row or column and then along the sum.
struct Sides([[Cell<[f32; SIDE]>; SIDE]; 2]);

// SAFETY: only the holder of the one `Machine` uses it, through the fibers that it runs.
unsafe impl Sync for Sides {}

static SIDES: Sides = Sides([const { [const { Cell::new([0.0; SIDE]) }; SIDE] }; 2]);

// The host passes a vector of four 16-bit values in the low half of a register.
#[expect(improper_ctypes_definitions, reason = "the caller is LLVM's, with vectors")]
pub(super) extern "C" fn of_f16(site: u32, a: __m128, b: __m128, sums: __m128) -> __m128 {
    multiply(site, [a, b], sums, |bits| f16::from_bits(bits).to_f32())
}

#[expect(improper_ctypes_definitions, reason = "as above")]
pub(super) extern "C" fn of_bf16(site: u32, a: __m128, b: __m128, sums: __m128) -> __m128 {
    multiply(site, [a, b], sums, |bits| bf16::from_bits(bits).to_f32())
}

fn multiply(site: u32, sides: [__m128; 2], sums: __m128, widen: impl Fn(u16) -> f32) -> __m128 {
    let (line, first) = (ROUND.lane() % SIDE, ROUND.lane() / SIDE * 4);
    for (side, own) in SIDES.0.iter().zip(sides) {
        // SAFETY: any bits are integers.
        let own: [u16; 8] = unsafe { transmute(own) };
        let whole: &Cell<[f32]> = &side[line];
        let places = &whole.as_slice_of_cells()[first..first + 4];
        places.iter().zip(own).for_each(|(place, bits)| place.set(widen(bits)));
    }
    STATE.exchange(site, 0, 0);
    // SAFETY: the register is four floats.
    let mut sums: [f32; 4] = unsafe { transmute(sums) };
    let ([a, b], rows) = (&SIDES.0, first..);
    for (sum, row) in sums.iter_mut().zip(rows) {
        *sum += a[row].get().iter().zip(b[line].get()).map(|(a, b)| a * b).sum::<f32>();
    }
    // No lane may bring the next product's sides before all have read these.
    STATE.exchange(site, 1, 0);
    // SAFETY: as above.
    unsafe { transmute(sums) }
}
