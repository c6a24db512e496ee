//! softmax_topk and moe_gate on candle's tensors. Neither the logits nor the results are copied.

mod cpu;
#[cfg(feature = "cuda")]
mod cuda;

use candle_core::{DType, Error, Result, Shape, Storage, Tensor, bail};
use lanefuse::{Layout, MoeGate, SoftmaxTopK, View, ViewMut};

/// Each row's `k` largest probabilities in f32, best first, and their columns in u32.
pub fn softmax_topk(logits: &Tensor, k: usize) -> Result<(Tensor, Tensor)> {
    let op = SoftmaxTopK::new(k).index_type(lanefuse::DType::U32);
    select(logits, k, &|logits, probs, ids| op.run_into(logits, probs, ids))
}

/// Each token's `k` experts, with weights that add up to one.
pub fn moe_gate(logits: &Tensor, k: usize) -> Result<(Tensor, Tensor)> {
    let op = MoeGate::new(k).renormalize(true).index_type(lanefuse::DType::U32);
    select(logits, k, &|logits, weights, ids| op.run_into(logits, weights, ids))
}

/// Takes logits, and writes values and indices.
type Op<'a> = &'a dyn Fn(View<'_>, ViewMut<'_>, ViewMut<'_>) -> lanefuse::Result<()>;

/// A tensor's place in its storage.
struct Logits {
    layout: Layout,
    offset_bytes: usize,
}

fn select(logits: &Tensor, k: usize, op: Op<'_>) -> Result<(Tensor, Tensor)> {
    if logits.track_op() {
        bail!("this op has no gradient; detach the logits");
    }
    let dtype = match logits.dtype() {
        DType::F32 => lanefuse::DType::F32,
        DType::F16 => lanefuse::DType::F16,
        DType::BF16 => lanefuse::DType::BF16,
        other => bail!("expected logits of f32, f16 or bf16, got {other:?}"),
    };
    let shape = match logits.dims().split_last() {
        Some((&columns, leading)) if k <= columns => Shape::from([leading, &[k]].concat()),
        _ => bail!("expected logits with at least {k} columns, got {:?}", logits.shape()),
    };
    let (storage, within) = logits.storage_and_layout();
    let logits = Logits {
        layout: Layout::strided(dtype, within.dims(), within.stride()).map_err(Error::wrap)?,
        offset_bytes: within.start_offset() * dtype.size(),
    };
    match &*storage {
        Storage::Cpu(storage) => cpu::select(storage, &logits, shape, op),
        #[cfg(feature = "cuda")]
        Storage::Cuda(storage) => cuda::select(storage, &logits, shape, op),
        _ => bail!("expected logits on the CPU, or with the feature `cuda` on such a GPU"),
    }
}
