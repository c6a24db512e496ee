//! What an op's cases and reference are written with.

mod case;
mod compare;
mod grid;
mod host;
mod random;
mod rows;
mod sampled;
mod sums;

pub(crate) use case::Repetition;
pub use case::{Case, Size};
pub(crate) use compare::{Tolerance, compare, compare_values, round};
pub use grid::Point;
pub use host::HostTensor;
pub use random::Rng;
pub(crate) use rows::{Pattern, ranking};
pub(crate) use sampled::judged_elements;
pub(crate) use sums::{Sums, optional};

use crate::backend::DeviceInfo;
use crate::dispatch::Op;

/// Takes an op's outputs by slot, and says what is wrong with them.
pub(crate) type Judge = Box<dyn Fn(&[Option<HostTensor>]) -> Result<(), String> + Send>;

/// The part of an op's declaration that only the tools need.
pub(crate) trait Checked: Op {
    fn cases() -> Vec<Case>;

    fn benchmarks(device: &DeviceInfo) -> Vec<Case>;

    /// Problems that no kernel was made for, each a step from one that suits them. The first is
    /// also timed on strided and on misaligned views.
    fn awkward_benchmarks(device: &DeviceInfo) -> Vec<Case>;

    /// Any problem that users may have, with random data: selectors are fitted to these.
    fn grid_case(point: &mut Point) -> Case;

    /// Computes the reference on `inputs`, and holds outputs to the op's tolerance against it.
    fn judge(problem: &Self::Problem, inputs: &[Option<HostTensor>]) -> Judge;
}

/// A size that suits a GPU, or on a CPU a sixteenth of it. Small ones stay.
pub(crate) fn scaled(device: &DeviceInfo, size: usize) -> usize {
    if device.level.is_some() && size >= 16 { size / 16 } else { size }
}

/// A shape as case names spell it: `64x50257`.
pub(crate) fn label(shape: &[usize]) -> String {
    shape.iter().map(usize::to_string).collect::<Vec<_>>().join("x")
}

/// A tensor that the op requires, out of those that a judge is given.
pub(crate) fn required(tensors: &[Option<HostTensor>], slot: usize) -> &HostTensor {
    tensors[slot].as_ref().expect("the op requires this tensor")
}
