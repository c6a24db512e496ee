//! Weight matrices, as `gemv` and `embedding` take them.

mod format;

pub use format::WeightFormat;
