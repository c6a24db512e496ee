//! The ops. Each is one folder, and one line in the list below.

pub(crate) mod activation;
pub(crate) mod adamw;
pub(crate) mod add;
pub(crate) mod attention;
pub(crate) mod common;
pub(crate) mod copy;
pub(crate) mod cross_entropy;
pub(crate) mod embedding;
pub(crate) mod erased;
pub(crate) mod gated_rmsnorm_quant;
pub(crate) mod gemv;
pub(crate) mod grad_norm;
pub(crate) mod matmul;
pub(crate) mod mingru;
pub(crate) mod moe_gate;
pub(crate) mod norm;
pub(crate) mod rope;
pub(crate) mod sample;
pub(crate) mod softmax_topk;
pub(crate) mod sum;
pub(crate) mod topk_per_row;

/// Every op.
pub static OPS: &[&dyn erased::AnyOp] = &[
    erased::erase::<adamw::AdamWOp>(),
    erased::erase::<add::Add>(),
    erased::erase::<attention::AttentionOp>(),
    erased::erase::<attention::BackwardOp>(),
    erased::erase::<attention::DecodeOp>(),
    erased::erase::<rope::CacheWriteOp>(),
    erased::erase::<copy::CopyOp>(),
    erased::erase::<cross_entropy::CrossEntropyOp>(),
    erased::erase::<embedding::EmbeddingOp>(),
    erased::erase::<embedding::EmbeddingBackwardOp>(),
    erased::erase::<copy::Fill>(),
    erased::erase::<gated_rmsnorm_quant::GatedRmsNormQuant>(),
    erased::erase::<activation::Gelu>(),
    erased::erase::<activation::GeluBackward>(),
    erased::erase::<gemv::GemvOp>(),
    erased::erase::<activation::Glu>(),
    erased::erase::<grad_norm::GradNormOp>(),
    erased::erase::<norm::LayerNormOp>(),
    erased::erase::<norm::LayerNormBackwardOp>(),
    erased::erase::<matmul::ForwardOp>(),
    erased::erase::<matmul::BackwardOp>(),
    erased::erase::<mingru::ForwardOp>(),
    erased::erase::<mingru::BackwardOp>(),
    erased::erase::<moe_gate::MoeGateOp>(),
    erased::erase::<norm::RmsNormOp>(),
    erased::erase::<norm::RmsNormBackwardOp>(),
    erased::erase::<rope::RopeOp>(),
    erased::erase::<sample::SampleOp>(),
    erased::erase::<copy::ScaleOp>(),
    erased::erase::<softmax_topk::SoftmaxTopK>(),
    erased::erase::<sum::SumOp>(),
    erased::erase::<topk_per_row::TopKPerRowOp>(),
];

/// The op with this name, in snake case.
pub fn find_op(name: &str) -> Option<&'static dyn erased::AnyOp> {
    OPS.iter().copied().find(|op| op.spec().name == name)
}
