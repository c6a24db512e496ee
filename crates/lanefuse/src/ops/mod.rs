//! The ops. Each is one folder, and one line in the list below.

pub(crate) mod add;
pub(crate) mod common;
#[cfg(feature = "internals")]
pub(crate) mod erased;
pub(crate) mod softmax_topk;
pub(crate) mod topk_per_row;

/// Every op.
#[cfg(feature = "internals")]
pub static OPS: &[&dyn erased::AnyOp] = &[
    erased::erase::<add::Add>(), //
    erased::erase::<softmax_topk::SoftmaxTopK>(),
    erased::erase::<topk_per_row::TopKPerRowOp>(),
];
