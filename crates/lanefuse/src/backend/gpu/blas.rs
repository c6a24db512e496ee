//! A vendor's library of matrix products, which a GPU backend may have beside its own kernels.

use crate::backend::{BackendKind, RawStream};
use crate::error::Result;
use crate::layout::DType;

/// What cuBLASLt asks for on its largest GPUs.
pub(crate) const WORKSPACE_BYTES: usize = 32 << 20;
pub(crate) const WORKSPACE_ALIGNMENT: usize = 256;

/// A matrix as BLAS sees it: column by column.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Matrix {
    pub(crate) address: usize,
    pub(crate) dtype: DType,
    /// The elements from one column to the next.
    pub(crate) stride: i32,
    pub(crate) is_transposed: bool,
}

impl Matrix {
    /// `cudaDataType` and `hipDataType` agree.
    pub(crate) fn type_code(&self) -> i32 {
        match self.dtype {
            DType::F16 => 2,
            DType::BF16 => 14,
            _ => 0,
        }
    }
}

/// `out = left · right`, summed in `f32` and in a fixed order. No size is zero.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Gemm {
    pub(crate) left: Matrix,
    pub(crate) right: Matrix,
    pub(crate) out: Matrix,
    pub(crate) rows: i32,
    pub(crate) columns: i32,
    pub(crate) depth: i32,
    /// Whether what `out` holds is added.
    pub(crate) accumulates: bool,
    /// The address of a column to add, of `out`'s type and aligned to 16 bytes.
    pub(crate) bias: Option<usize>,
    /// The address of [`WORKSPACE_BYTES`] bytes, at a multiple of [`WORKSPACE_ALIGNMENT`].
    pub(crate) workspace: usize,
}

pub(crate) trait Blas: Send + Sync {
    /// Whether a [`Gemm`] may have a bias.
    fn adds_bias(&self) -> bool;

    /// Queues the product, or says that the library has no kernel that rounds it only once.
    ///
    /// # Safety
    ///
    /// The stream must be live, and the addresses valid until it has done the work.
    unsafe fn multiply(&self, stream: RawStream, gemm: &Gemm) -> Result<bool>;
}

/// Whether the library for this kind of GPU can be loaded. The first call loads it.
pub(crate) fn is_installed(kind: BackendKind) -> bool {
    match kind {
        #[cfg(feature = "cuda-backend")]
        BackendKind::Cuda => crate::backend::cuda::cublaslt::Api::get().is_some(),
        #[cfg(feature = "hip")]
        BackendKind::Hip => crate::backend::hip::hipblas::Api::get().is_some(),
        _ => false,
    }
}
