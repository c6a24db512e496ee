//! Element types, at run time and at compile time.

use std::fmt;

use half::{bf16, f16};

/// The type of a tensor's elements.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// IEEE single precision.
    F32,
    /// IEEE half precision.
    F16,
    /// bfloat16.
    BF16,
    /// A signed 32-bit integer.
    I32,
    /// An unsigned 32-bit integer.
    U32,
    /// A signed 64-bit integer.
    I64,
    /// An unsigned 64-bit integer.
    U64,
    /// A byte.
    U8,
    /// The 8-bit float of the OCP standard, which goes up to 448. `u8` may stand for it.
    E4M3FN,
    /// The 8-bit float of AMD's MI300, which goes up to 240 and has no -0. `u8` may stand for it.
    E4M3FNUZ,
}

impl DType {
    /// The types that activations may have.
    pub(crate) const FLOATS: &[DType] = &[Self::F32, Self::F16, Self::BF16];
    /// The types that indices may have.
    pub(crate) const INDICES: &[DType] = &[Self::I32, Self::U32, Self::I64];
    pub(crate) const FP8: &[DType] = &[Self::E4M3FN, Self::E4M3FNUZ];

    /// Whether memory of this type may hold elements of `other`. Rust has no FP8 types.
    pub(crate) fn stands_for(self, other: Self) -> bool {
        self == other || self == Self::U8 && Self::FP8.contains(&other)
    }

    /// The bytes in one element.
    pub const fn size(self) -> usize {
        match self {
            Self::U8 | Self::E4M3FN | Self::E4M3FNUZ => 1,
            Self::F16 | Self::BF16 => 2,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::I64 | Self::U64 => 8,
        }
    }

    /// Its name in lower case, such as `bf16`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::BF16 => "bf16",
            Self::I32 => "i32",
            Self::U32 => "u32",
            Self::I64 => "i64",
            Self::U64 => "u64",
            Self::U8 => "u8",
            Self::E4M3FN => "e4m3fn",
            Self::E4M3FNUZ => "e4m3fnuz",
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A Rust type that tensors can hold. The trait is sealed.
pub trait Element: sealed::Sealed + Copy + Send + Sync + 'static {
    /// The same type, as a value.
    const DTYPE: DType;
}

mod sealed {
    pub trait Sealed: bytemuck::Pod {}
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),*) => {$(
        impl sealed::Sealed for $rust {}
        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

elements!(f32 => F32, f16 => F16, bf16 => BF16);
elements!(i32 => I32, u32 => U32, i64 => I64, u64 => U64, u8 => U8);
