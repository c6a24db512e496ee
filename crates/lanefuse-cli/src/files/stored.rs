//! What a header says about a tensor.

use std::ops::Range;

use lanefuse_model::internals::safetensors::Entry;
use safetensors::Dtype;

/// Where a tensor lies in its file, and how it is encoded there.
#[derive(Debug, Clone)]
pub struct StoredTensor {
    /// `None` in a `.npy` file.
    pub name: Option<String>,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub(super) range: Range<usize>,
    pub(super) big_endian: bool,
    pub(super) fortran_order: bool,
}

impl From<Entry> for StoredTensor {
    fn from(Entry { name, dtype, shape, range }: Entry) -> Self {
        Self { name: Some(name), dtype, shape, range, big_endian: false, fortran_order: false }
    }
}
