//! One lane. A kernel at this level is the plain loop that a baseline would be.

use super::{Float, Simd, Vector};

#[derive(Clone, Copy)]
pub(crate) struct Scalar;

impl Simd for Scalar {
    const LANES: usize = 1;

    type Vector = f32;

    #[inline(always)]
    fn splat(self, value: f32) -> f32 {
        value
    }

    #[inline(always)]
    unsafe fn load<T: Float>(self, from: *const T) -> f32 {
        // SAFETY: the caller vouches for the element.
        unsafe { from.read() }.into()
    }

    #[inline(always)]
    unsafe fn store<T: Float>(self, to: *mut T, value: f32) {
        // SAFETY: the caller vouches for the element.
        unsafe { to.write(T::from_f32(value)) }
    }
}

impl Vector for f32 {
    #[inline(always)]
    fn mul_add(self, factor: Self, term: Self) -> Self {
        self * factor + term
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        f32::sqrt(self)
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        if self > other { self } else { other }
    }

    #[inline(always)]
    fn min(self, other: Self) -> Self {
        if self < other { self } else { other }
    }

    #[inline(always)]
    fn at_least(self, other: Self) -> u32 {
        (self >= other).into()
    }

    #[inline(always)]
    fn if_at_least(self, other: Self, value: Self) -> Self {
        self.choose_at_least(other, value, 0.0)
    }

    #[inline(always)]
    fn choose_at_least(self, other: Self, yes: Self, no: Self) -> Self {
        std::hint::select_unpredictable(self >= other, yes, no)
    }

    #[inline(always)]
    fn low_bits_as_exponent(self) -> Self {
        Self::from_bits(self.to_bits() << 23)
    }

    #[inline(always)]
    fn reduce_sum(self) -> f32 {
        self
    }

    #[inline(always)]
    fn reduce_max(self) -> f32 {
        self
    }
}
