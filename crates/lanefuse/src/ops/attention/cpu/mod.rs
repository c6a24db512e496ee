//! The ops on the CPU. The forward ones keep a running softmax: the highest score so far, and sums of weights and
//! of weighted values that are relative to it.

pub(super) mod backward;
mod block;
pub(super) mod decode;
pub(super) mod prefill;

/// The highest score before there is any. Unlike -inf, it can be subtracted from itself.
const NO_PEAK: f32 = f32::MIN;

/// What turns weighted sums into means. With no weight, they are zeros and stay so.
#[inline(always)]
fn inverse(total: f32) -> f32 {
    if total == 0.0 { 0.0 } else { total.recip() }
}
