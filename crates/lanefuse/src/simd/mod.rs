//! Vectors of `f32` at three levels, so that a CPU kernel is written once.
//!
//! A kernel is a [`Job`], generic over [`Simd`], and [`variants!`] compiles it for each level. Only
//! code that is inlined into an entry point gets the level's instructions, so every function and
//! closure that handles a vector must be `#[inline(always)]`. One that is not still gives the right
//! answer, many times slower.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod entry;
mod math;
#[cfg(target_arch = "x86_64")]
mod pairs;
mod portable;
mod scalar;
#[cfg(test)]
mod tests;
mod words;

use std::ops::{Add, Div, Mul, Sub};

use half::{bf16, f16};

#[cfg(target_arch = "x86_64")]
pub(crate) use self::{
    avx2::Avx2,
    avx512::{Avx512, Avx512Vnni, F32x16},
    pairs::Bf16Dots,
};
pub(crate) use entry::{EntryPoint, Job, run_job, variants};
pub(crate) use math::{ROUGH_FIT, exp2, sigmoid, sum_exp2};
pub(crate) use portable::Portable;
pub(crate) use scalar::Scalar;
pub(crate) use words::{Integers, LaneRows, PANEL_ROWS, Words, read_field};

use crate::layout::Element;

/// The lanes of the widest level.
pub(crate) const MAX_LANES: usize = 16;

/// A level. A value of the type proves that the processor has it, and so does any vector it makes.
pub(crate) trait Simd: Integers<Floats = <Self as Simd>::Vector> {
    /// A power of two, up to [`MAX_LANES`].
    const LANES: usize;

    type Vector: Vector;

    fn splat(self, value: f32) -> Self::Vector;

    /// Runs an `#[inline(always)]` closure in a function of its own that has the level. A kernel with
    /// many loops compiles far sooner so, and each gets the registers to itself.
    #[inline(never)]
    fn apart(self, work: impl FnOnce()) {
        work()
    }

    /// Widens exactly.
    ///
    /// # Safety
    ///
    /// `from` must be valid for reading `LANES` elements.
    unsafe fn load<T: Float>(self, from: *const T) -> Self::Vector;

    /// Rounds to nearest even. NaN stays NaN.
    ///
    /// # Safety
    ///
    /// `to` must be valid for writing `LANES` elements.
    unsafe fn store<T: Float>(self, to: *mut T, vector: Self::Vector);

    /// Loads up to `len` elements, and gives any other lanes `padding`.
    ///
    /// # Safety
    ///
    /// `from` must be valid for reading that many.
    #[inline(always)]
    unsafe fn load_part<T: Float>(self, from: *const T, len: usize, padding: T) -> Self::Vector {
        // SAFETY: the caller's promise is passed on.
        unsafe { load_through_array(self, from, len, padding) }
    }

    /// Stores up to `len` elements.
    ///
    /// # Safety
    ///
    /// `to` must be valid for writing that many.
    #[inline(always)]
    unsafe fn store_part<T: Float>(self, to: *mut T, len: usize, vector: Self::Vector) {
        // SAFETY: the caller's promise is passed on.
        unsafe { store_through_array(self, to, len, vector) }
    }

    /// The first vector of `values`. Panics if there is not a whole one.
    #[inline(always)]
    fn read<T: Float>(self, values: &[T]) -> Self::Vector {
        // SAFETY: the slicing checks the length.
        unsafe { self.load(values[..Self::LANES].as_ptr()) }
    }

    /// The first `N` vectors of `values`, with `padding` in the lanes beyond its end.
    #[inline(always)]
    fn read_padded<T: Float, const N: usize>(self, values: &[T], padding: T) -> [Self::Vector; N] {
        let mut vectors = [self.splat(padding.into()); N];
        if let Some(whole) = values.get(..N * Self::LANES) {
            for (at, vector) in vectors.iter_mut().enumerate() {
                *vector = self.read(&whole[at * Self::LANES..]);
            }
        } else {
            self.for_each(
                values,
                padding,
                #[inline(always)]
                |at, vector| vectors[at / Self::LANES] = vector,
            );
        }
        vectors
    }

    /// Overwrites the first vector of `values`. Panics if there is not a whole one.
    #[inline(always)]
    fn write<T: Float>(self, values: &mut [T], vector: Self::Vector) {
        // SAFETY: the slicing checks the length.
        unsafe { self.store(values[..Self::LANES].as_mut_ptr(), vector) }
    }

    /// Calls `visit(position, vector)` along `values`. A last partial vector is filled with `padding`.
    #[inline(always)]
    fn for_each<T: Float>(
        self,
        values: &[T],
        padding: T,
        mut visit: impl FnMut(usize, Self::Vector),
    ) {
        let whole = values.chunks_exact(Self::LANES);
        let tail = whole.remainder();
        for (index, lanes) in whole.enumerate() {
            visit(index * Self::LANES, self.read(lanes));
        }
        if !tail.is_empty() {
            // SAFETY: the length is the slice's own.
            let vector = unsafe { self.load_part(tail.as_ptr(), tail.len(), padding) };
            visit(values.len() - tail.len(), vector);
        }
    }
}

/// [`Simd::load_part`] without masks.
#[inline(always)]
unsafe fn load_through_array<S: Simd, T: Float>(
    simd: S,
    from: *const T,
    len: usize,
    padding: T,
) -> S::Vector {
    let mut lanes = [padding; MAX_LANES];
    // SAFETY: the caller vouches for `from`, and the array holds a whole vector.
    unsafe {
        from.copy_to_nonoverlapping(lanes.as_mut_ptr(), len.min(S::LANES));
        simd.load(lanes.as_ptr())
    }
}

/// [`Simd::store_part`] without masks.
#[inline(always)]
unsafe fn store_through_array<S: Simd, T: Float>(
    simd: S,
    to: *mut T,
    len: usize,
    vector: S::Vector,
) {
    let mut lanes = [T::NAN; MAX_LANES];
    // SAFETY: the array holds a whole vector, and the caller vouches for `to`.
    unsafe {
        simd.store(lanes.as_mut_ptr(), vector);
        to.copy_from_nonoverlapping(lanes.as_ptr(), len.min(S::LANES));
    }
}

/// Lanes of `f32`.
pub(crate) trait Vector:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    /// `self * factor + term`, rounded once where the level can.
    fn mul_add(self, factor: Self, term: Self) -> Self;

    /// Correctly rounded.
    fn sqrt(self) -> Self;

    /// The larger, or `other` if either is NaN.
    fn max(self, other: Self) -> Self;

    /// The smaller, or `other` if either is NaN.
    fn min(self, other: Self) -> Self;

    /// A bit for each lane that is at least `other`'s, which NaN never is. Lane 0 is bit 0.
    fn at_least(self, other: Self) -> u32;

    /// `value` in the lanes that are at least `other`'s, and zero in the rest.
    fn if_at_least(self, other: Self, value: Self) -> Self;

    /// `yes` in the lanes that are at least `other`'s, and `no` in the rest.
    fn choose_at_least(self, other: Self, yes: Self, no: Self) -> Self;

    /// Each lane's lowest bits, shifted up into the place of the exponent.
    fn low_bits_as_exponent(self) -> Self;

    /// The sum of the lanes, in a fixed order.
    fn reduce_sum(self) -> f32;

    /// The same for each of four, perhaps in another fixed order.
    #[inline(always)]
    fn reduce_sums([a, b, c, d]: [Self; 4]) -> [f32; 4] {
        [a.reduce_sum(), b.reduce_sum(), c.reduce_sum(), d.reduce_sum()]
    }

    /// The largest lane. None may be NaN.
    fn reduce_max(self) -> f32;
}

/// A type that vectors are loaded from and stored to: `f32`, `f16` or `bf16`.
pub(crate) trait Float: Element + Into<f32> {
    const NAN: Self;
    const NEG_INFINITY: Self;

    /// Rounds to nearest even.
    fn from_f32(value: f32) -> Self;
}

macro_rules! floats {
    ($($float:ty => $from_f32:path),*) => {$(
        impl Float for $float {
            const NAN: Self = <$float>::NAN;
            const NEG_INFINITY: Self = <$float>::NEG_INFINITY;

            #[inline(always)]
            fn from_f32(value: f32) -> Self {
                $from_f32(value)
            }
        }
    )*};
}

floats!(f32 => f32::from, f16 => f16::from_f32, bf16 => bf16::from_f32);

/// Evaluates `$body` with `$T` as the [`Float`] type that `$dtype` names.
macro_rules! with_float {
    ($dtype:expr, $T:ident => $body:expr) => {
        match $dtype {
            $crate::DType::F16 => {
                type $T = $crate::f16;
                $body
            }
            $crate::DType::BF16 => {
                type $T = $crate::bf16;
                $body
            }
            _ => {
                type $T = f32;
                $body
            }
        }
    };
}
pub(crate) use with_float;

/// Implements operators for a wrapper of an x86 register.
#[cfg(target_arch = "x86_64")]
macro_rules! operators {
    ($vector:ty: $($operator:ident::$method:ident => $intrinsic:ident),*) => {$(
        impl std::ops::$operator for $vector {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                // SAFETY: a vector proves its level.
                Self(unsafe { $intrinsic(self.0, other.0) })
            }
        }
    )*};
}
#[cfg(target_arch = "x86_64")]
use operators;

/// Asks for the cache lines of `bytes` bytes from `start`. It is only a hint, so any address will do.
#[inline(always)]
pub(crate) fn prefetch(start: *const u8, bytes: usize) {
    prefetch_into::<true>(start, bytes);
}

/// The same into the second cache, for what is needed later than the nearest would keep it.
#[inline(always)]
pub(crate) fn prefetch_far(start: *const u8, bytes: usize) {
    prefetch_into::<false>(start, bytes);
}

/// Keeps a long run of reads ahead of memory, at `bytes` from this place in it. The second cache can
/// await more lines than the nearest.
#[inline(always)]
pub(crate) fn prefetch_stream<T>(place: *const T, bytes: usize) {
    const AHEAD: usize = 3072;
    prefetch_far(place.cast::<u8>().wrapping_add(AHEAD), bytes);
}

#[inline(always)]
fn prefetch_into<const IS_NEAREST: bool>(start: *const u8, bytes: usize) {
    #[cfg(target_arch = "x86_64")]
    for offset in (0..bytes).step_by(crate::backend::cpu::CACHE_LINE) {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        let line = start.wrapping_add(offset).cast();
        // SAFETY: every x86-64 processor has the instruction, and it never faults.
        unsafe {
            match IS_NEAREST {
                true => _mm_prefetch::<_MM_HINT_T0>(line),
                false => _mm_prefetch::<_MM_HINT_T1>(line),
            }
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (start, bytes);
}
