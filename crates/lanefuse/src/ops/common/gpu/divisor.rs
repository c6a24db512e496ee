//! Division by a number that the host knows, for kernels whose first load waits for the quotient.

/// `Divisor` in `divisor.cuh` is its twin.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Divisor {
    value: u32,
    /// Just over 2^63 / `value`, low word first. Its error times any `u32` is under 2^63 / `value`.
    reciprocal: [u32; 2],
}

impl Divisor {
    /// `value` is from 1 to 2^31.
    pub(crate) fn new(value: usize) -> Self {
        let reciprocal = (1 << 63) / value as u64 + 1;
        Self { value: value as u32, reciprocal: [reciprocal as u32, (reciprocal >> 32) as u32] }
    }
}
