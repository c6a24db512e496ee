//! Devices, the tensors on them, views of those, and graphs of work.

mod buffer;
mod chunks;
mod device;
mod graph;
mod lend;
mod owned;
mod scratch;
mod transfer;
mod view;
mod view_mut;

pub use device::Device;
pub(crate) use device::Turn;
pub use graph::Graph;
pub use lend::Pending;
pub use owned::Tensor;
pub(crate) use scratch::{Scratch, ScratchSize};
pub(crate) use transfer::expect_bytes;
pub(crate) use view::Owner;
pub use view::View;
pub use view_mut::ViewMut;
