//! How a weight matrix's numbers are stored.

use std::fmt;

use crate::layout::DType;

/// Plain floats, or one of GGUF's formats of blocks, which run along a row.
///
/// A matrix of blocks is a tensor of `u8`, whose last axis is a row's bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WeightFormat {
    /// IEEE single precision.
    F32,
    /// IEEE half precision.
    F16,
    /// bfloat16.
    BF16,
    /// 32 weights of 4 bits, with a scale.
    Q4_0,
    /// 32 weights of 4 bits, with a scale and an offset.
    Q4_1,
    /// 32 weights of 5 bits, with a scale.
    Q5_0,
    /// 32 weights of 5 bits, with a scale and an offset.
    Q5_1,
    /// 32 weights of 8 bits, with a scale.
    Q8_0,
    /// 32 floats of 4 bits, with a power of two.
    Mxfp4,
    /// 256 weights of 4 bits, with a scale and an offset for each 32.
    Q4K,
    /// 256 weights of 5 bits, with a scale and an offset for each 32.
    Q5K,
    /// 256 weights of 6 bits, with a scale for each 16.
    Q6K,
}

impl WeightFormat {
    /// In their declared order, by which kernels number them too.
    pub(crate) const ALL: [Self; 12] = {
        use WeightFormat::*;
        [F32, F16, BF16, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Mxfp4, Q4K, Q5K, Q6K]
    };

    pub(crate) const NAMES: [&str; 12] = [
        "f32", "f16", "bf16", "q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "mxfp4", "q4_k", "q5_k",
        "q6_k",
    ];

    /// Its name in lower case, such as `q4_k`.
    pub const fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    /// The bytes in a row of so many weights, or `None` if that is not a whole number of blocks.
    pub fn row_bytes(self, columns: usize) -> Option<usize> {
        let (weights, bytes) = self.block();
        (columns / weights).checked_mul(bytes).filter(|_| columns.is_multiple_of(weights))
    }

    /// The weights and the bytes in a block.
    pub(crate) const fn block(self) -> (usize, usize) {
        match self {
            Self::F32 => (1, 4),
            Self::F16 | Self::BF16 => (1, 2),
            Self::Q4_0 => (32, 18),
            Self::Q4_1 => (32, 20),
            Self::Q5_0 => (32, 22),
            Self::Q5_1 => (32, 24),
            Self::Q8_0 => (32, 34),
            Self::Mxfp4 => (32, 17),
            Self::Q4K => (256, 144),
            Self::Q5K => (256, 176),
            Self::Q6K => (256, 210),
        }
    }

    /// The type of a tensor that holds it.
    pub(crate) const fn dtype(self) -> DType {
        match self {
            Self::F32 => DType::F32,
            Self::F16 => DType::F16,
            Self::BF16 => DType::BF16,
            _ => DType::U8,
        }
    }

    pub(crate) fn of_floats(dtype: DType) -> Option<Self> {
        [Self::F32, Self::F16, Self::BF16].into_iter().find(|format| format.dtype() == dtype)
    }

    pub(crate) const fn has_blocks(self) -> bool {
        matches!(self.dtype(), DType::U8)
    }
}

impl fmt::Display for WeightFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
