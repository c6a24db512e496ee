//! Fused kernels for language-model and RL work. One binary runs them on an NVIDIA GPU, an AMD GPU or
//! the CPU, whichever it finds at run time, and picks the fastest variant for each shape.
//!
//! ```
//! use lanefuse::{Device, SoftmaxTopK, Tensor};
//!
//! let device = Device::auto()?;
//! let logits = Tensor::from_slice(&device, &[1000.0f32, 1001.0, 1002.0], [1, 3])?;
//! let top = SoftmaxTopK::new(2).run(&logits)?;
//! assert_eq!(top.indices.to_vec::<i32>()?, [2, 1]);
//! assert!((top.probs.to_vec::<f32>()?[0] - 0.66524).abs() < 1e-4);
//! # Ok::<(), lanefuse::Error>(())
//! ```
//!
//! # Ops
//!
//! An op is a builder of its options, such as [`SoftmaxTopK`] or [`Add`]. Each has the same methods:
//!
//! | method | does |
//! |---|---|
//! | `run` | allocates the outputs and returns them |
//! | `run_into` | writes to the caller's [`ViewMut`]s, and from the second call on allocates nothing, except in an `f32` [`Matmul`] on the CPU |
//! | `plan` | tells the outputs' shapes, the scratch size, the variant and why, from shapes alone |
//! | `prepare` | compiles and reserves all that calls up to a size can need |
//! | `variant` | forces a variant |
//!
//! A decision tree picks the variant, and [`Tune`] fits those trees to the machine at hand.
//!
//! All ops keep to the same rules on every backend:
//!
//! - The last axis must be contiguous. Other strides are free, and data need only be aligned to its
//!   element. Row-wise ops treat all leading axes as rows.
//! - Arithmetic is `f32`. Equal values, shapes, strides, alignment, device and tuning file give equal
//!   bits, for any number of threads.
//! - Selection puts the larger value first, and among equals the lower index. `-0` equals `+0`, and
//!   NaN ranks below `-inf`. It is exact however many values tie.
//! - One bad row never affects another. A wrong shape, type, device or option is an [`Error`].
//!
//! # In an engine
//!
//! [`View::from_raw`] and [`Device::with_raw_stream`] take another library's memory and stream.
//! [`Device::capture`] records a [`Graph`], [`Device::with_scratch`] takes the caller's workspace, and
//! [`Device::submit`] overlaps work on a second stream. Choices and compilations are `tracing` events.
//! [`Launch`] connects the devices of several processes in a [`Communicator`].
//! [`CustomKernel`] runs a kernel of your own.

// Ops declare things that only the tools or a GPU backend read. A full build finds what none does.
#![cfg_attr(
    not(all(feature = "internals", feature = "cuda-backend", feature = "hip")),
    allow(dead_code)
)]

#[cfg(not(target_pointer_width = "64"))]
compile_error!("lanefuse keeps device addresses in a usize, so it needs a 64-bit target");

mod backend;
mod custom;
mod dispatch;
mod error;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
mod layout;
mod ops;
mod ranks;
mod simd;
mod tensor;
mod tools;

pub use backend::BackendKind;
pub use backend::collective::{Reduction, shard_range};
pub use custom::{CustomKernel, KernelArg};
pub use dispatch::Plan;
pub use error::{Error, Result};
pub use half::{bf16, f16};
pub use layout::{DType, Element, Layout};
pub use ops::activation::{Gelu, GeluBackward, GeluGradients, Glu};
pub use ops::adamw::{AdamW, AdamWState};
pub use ops::add::Add;
pub use ops::attention::{
    Attended, Attention, AttentionBackward, AttentionDecode, AttentionGradients,
};
pub use ops::common::activation::{GeluKind, GluKind};
pub use ops::common::rounding::Rounding;
pub use ops::common::weights::{PackedWeight, Weight, WeightFormat};
pub use ops::copy::{CopyTensor, Fill, Scale};
pub use ops::cross_entropy::{CrossEntropy, Losses};
pub use ops::embedding::{Embedding, EmbeddingBackward, EmbeddingGradients};
pub use ops::gated_rmsnorm_quant::{GatedRmsNormQuant, Quantized, ScaleRounding};
pub use ops::gemv::Gemv;
pub use ops::grad_norm::{Clipping, GradNorm};
pub use ops::matmul::{Matmul, MatmulBackward, MatmulGradients};
pub use ops::mingru::{MinGru, MinGruBackward, MinGruGradients, MinGruOutput};
pub use ops::moe_gate::{MoeGate, Routing, Scoring};
pub use ops::norm::{
    LayerNorm, LayerNormBackward, NormGradients, Normalized, RmsNorm, RmsNormBackward,
};
pub use ops::rope::{CacheWrite, Pairing, Rope, WrittenCaches};
pub use ops::sample::{Sample, Sampled};
pub use ops::softmax_topk::{SoftmaxOutput, SoftmaxTopK, TopProbs};
pub use ops::sum::Sum;
pub use ops::topk_per_row::{TopColumns, TopKOrder, TopKPerRow};
pub use ranks::{Collectives, Communicator, Launch};
pub use tensor::{Device, Graph, Pending, Tensor, View, ViewMut};
pub use tools::Progress;
pub use tools::tune::{Tune, Tuned};
