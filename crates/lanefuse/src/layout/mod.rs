//! How a tensor's elements lie in memory: type, shape and strides. Nothing here touches data.

mod dtype;
mod overlap;
#[cfg(test)]
mod properties;
mod rows;
mod strided;

pub use dtype::{DType, Element};
pub(crate) use overlap::share_bytes;
pub(crate) use rows::{Rows, merge_axes};
pub use strided::Layout;
pub(crate) use strided::MAX_RANK;
