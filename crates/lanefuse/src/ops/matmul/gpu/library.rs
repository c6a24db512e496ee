//! Puts a product in the terms of the vendor's library.

use super::super::product::Product;
use crate::backend::gpu::blas::{Blas, Gemm, Matrix, WORKSPACE_ALIGNMENT};
use crate::layout::{DType, Rows};
use crate::ops::common::floats::Floats;
use crate::tensor::Scratch;

/// How the library computes a product.
pub(super) struct Translation {
    /// Puts in `out` first what the library cannot add itself.
    pub(super) prelude: Option<Product>,
    pub(super) gemm: Gemm,
}

/// `None` if the library cannot take the strides, or would round twice.
pub(super) fn translate(
    product: &Product,
    dtype: DType,
    blas: &dyn Blas,
    scratch: Scratch,
) -> Option<Translation> {
    let Product { a, b, bias, prior, out, .. } = *product;
    let strides = product.strides(dtype).filter(|_| product.depth > 0)?;
    let matrix = |rows: Rows, dtype, stride: usize, is_transposed| {
        let stride = stride.try_into().ok()?;
        Some(Matrix { address: rows.address(0), dtype, stride, is_transposed })
    };

    let fuses_bias = bias.rows.is_present()
        && blas.adds_bias()
        && bias.dtype() == out.dtype()
        && bias.is_aligned();
    let bias_left = if fuses_bias { Floats::ABSENT } else { bias };
    let [has_bias, has_prior] = [bias_left, prior].map(|it| it.rows.is_present());
    if has_bias && out.dtype() != DType::F32 && (has_prior || bias.dtype() == DType::F32) {
        return None;
    }
    let needs_prelude = has_bias || has_prior && prior.rows != out.rows;

    // Our rows are its columns, so it computes `outᵀ = bᵀ · aᵀ`.
    let gemm = Gemm {
        left: matrix(b.rows, dtype, strides[1], b.is_transposed())?,
        right: matrix(a.rows, dtype, strides[0], a.is_transposed())?,
        out: matrix(out.rows, out.dtype(), strides[2], false)?,
        rows: product.columns as i32,
        columns: product.rows as i32,
        depth: product.depth as i32,
        accumulates: has_bias || has_prior,
        bias: fuses_bias.then(|| bias.rows.address(0)),
        workspace: scratch.address.next_multiple_of(WORKSPACE_ALIGNMENT),
    };
    let prelude = needs_prelude.then_some(Product { bias: bias_left, depth: 0, ..*product });
    Some(Translation { prelude, gemm })
}

impl Translation {
    /// What is left of the product after the prelude, should the library then refuse it.
    pub(super) fn remainder(&self, product: &Product) -> Product {
        let bias = if self.gemm.bias.is_some() { product.bias } else { Floats::ABSENT };
        let prior = if self.gemm.accumulates { product.out } else { Floats::ABSENT };
        Product { bias, prior, ..*product }
    }
}
