//! What this project's own command line, tests, tasks and Python package need. It changes without notice.

pub use crate::backend::DeviceInfo;
pub use crate::backend::cpu::Level;
pub use crate::backend::gpu::Kernel;
#[cfg(feature = "gpu")]
pub use crate::backend::gpu::{
    compiler::{Compiled, Compiler},
    pack::PackBuilder,
    program::{Program, Target},
};
pub use crate::backend::library::search_prefix_first;
pub use crate::backend::select::survey;
pub use crate::backend::store::decode_text;
pub use crate::dispatch::selector::{Entry, Origin, Tree, TuningFile, device_key};
pub use crate::dispatch::{
    Arg, Kind, MAX_TENSORS, OptionSpec, Outline, Request, Role, Spec, TensorSpec, Value,
};
pub use crate::ops::common::testing::{Case, HostTensor, Rng, Size};
pub use crate::ops::common::weights::reference::random as random_weights;
pub use crate::ops::erased::{AnyOp, VariantInfo};
pub use crate::ops::{OPS, find_op};
pub use crate::tools::{all_kernels, bench, ceilings, check, fit};

/// A device's identity and limits.
pub fn device_info(device: &crate::Device) -> &'static DeviceInfo {
    device.info()
}
