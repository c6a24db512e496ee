//! What a user's kernel is given.

use std::fmt;

use crate::layout::DType;
use crate::tensor::{Tensor, View, ViewMut};

/// An argument of a [`CustomKernel`](super::CustomKernel), made with `into()`.
///
/// | from | the function gets |
/// |---|---|
/// | `&Tensor`, [`View`] | `const T*` to the first element. FP8 is `u8` |
/// | `&mut Tensor`, [`ViewMut`] | `T*` |
/// | `f32`, `i32`, `u32`, `i64`, `u64` | that value |
#[derive(Debug)]
pub struct KernelArg<'a>(Content<'a>);

#[derive(Debug)]
enum Content<'a> {
    Read(View<'a>),
    Written(ViewMut<'a>),
    Number(DType, u64),
}

/// An argument's type in C++.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Type {
    ConstPointer(DType),
    Pointer(DType),
    Number(DType),
}

impl<'a> KernelArg<'a> {
    pub(super) fn view(&self) -> Option<&View<'a>> {
        match &self.0 {
            Content::Read(view) | Content::Written(ViewMut(view)) => Some(view),
            Content::Number(..) => None,
        }
    }

    /// A shorter value is at its start.
    pub(super) fn word(&self) -> u64 {
        match &self.0 {
            Content::Read(view) | Content::Written(ViewMut(view)) => view.address as u64,
            Content::Number(_, bits) => *bits,
        }
    }

    pub(super) fn cpp_type(&self) -> Type {
        match &self.0 {
            Content::Read(view) => Type::ConstPointer(view.dtype()),
            Content::Written(ViewMut(view)) => Type::Pointer(view.dtype()),
            Content::Number(dtype, _) => Type::Number(*dtype),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let held_as = |dtype| if DType::FP8.contains(dtype) { DType::U8 } else { *dtype };
        match self {
            Self::ConstPointer(dtype) => write!(f, "const {}*", held_as(dtype)),
            Self::Pointer(dtype) => write!(f, "{}*", held_as(dtype)),
            Self::Number(dtype) => dtype.fmt(f),
        }
    }
}

macro_rules! arguments {
    ($($from:ty => |$it:ident| $content:expr;)*) => {$(
        impl<'a> From<$from> for KernelArg<'a> {
            fn from($it: $from) -> Self {
                Self($content)
            }
        }
    )*};
}

arguments! {
    View<'a> => |it| Content::Read(it);
    &'a Tensor => |it| Content::Read(it.view());
    ViewMut<'a> => |it| Content::Written(it);
    &'a mut Tensor => |it| Content::Written(it.view_mut());
    f32 => |it| Content::Number(DType::F32, it.to_bits().into());
    i32 => |it| Content::Number(DType::I32, it as u64);
    u32 => |it| Content::Number(DType::U32, it.into());
    i64 => |it| Content::Number(DType::I64, it as u64);
    u64 => |it| Content::Number(DType::U64, it);
}
