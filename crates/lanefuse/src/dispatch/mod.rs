//! From an op's declaration to a running kernel: validate once, choose a variant, and call it.

mod call;
mod choose;
mod feature;
mod forced;
mod inner;
mod plan;
pub(crate) mod selector;
mod spec;
mod validate;
mod variant;

pub(crate) use call::{run, run_all, run_into, run_required, run_with_optional};
pub(crate) use feature::Feature;
pub(crate) use inner::Inner;
pub use plan::{Outline, Plan};
pub(crate) use plan::{outline, plan, prepare};
pub use spec::{Kind, OptionSpec, Role, Spec, TensorSpec, Value};
pub(crate) use spec::{Options, flag_option, index_type_option};
pub(crate) use validate::expect_if_asked;
pub(crate) use validate::problem;
pub(crate) use variant::{Operands, Variant};

use crate::backend::gpu::Kernel;
use crate::error::Result;
use crate::layout::Layout;
use crate::tensor::View;

/// The most tensors that an op may declare.
pub const MAX_TENSORS: usize = 16;

/// An op's whole declaration. The typed API, the command line and the checks all read this.
pub(crate) trait Op: 'static {
    const SPEC: &'static Spec;

    /// Where no selector says otherwise, the first that fits runs. So each backend's `baseline` is last.
    const VARIANTS: &'static [Variant<Self::Problem>];

    /// What may decide which variant is the fastest.
    const FEATURES: &'static [Feature<Self::Problem>];

    /// All that the choice of a variant may depend on: types, sizes and options, but no addresses.
    type Problem: Copy + std::fmt::Debug + Send + Sync;

    /// The validation that `SPEC` cannot express. The options' kinds and ranges, and the inputs'
    /// presence and types, are known to be right.
    fn problem(options: Options<'_>, inputs: &Inputs<'_>) -> Result<Self::Problem>;

    /// The contiguous layout of the output in `slot`.
    fn output(problem: &Self::Problem, inputs: &Inputs<'_>, slot: usize) -> Result<Layout>;

    /// Whether this problem has the optional output in `slot`, where an option decides that.
    fn has_output(_problem: &Self::Problem, _slot: usize) -> bool {
        true
    }

    /// Whether a call like this one could launch the kernel, where more than its type decides that.
    fn may_launch(_problem: &Self::Problem, _kernel: &Kernel) -> bool {
        true
    }
}

/// What a caller asks for, apart from the tensors.
#[derive(Debug, Clone, Copy)]
pub struct Request<'a> {
    /// A value for each of the op's options, in their declared order.
    pub options: &'a [Value],
    /// A variant to force.
    pub variant: Option<&'a str>,
}

/// A tensor that is given to an op.
#[derive(Debug, Clone, Copy)]
pub struct Arg<'a> {
    view: View<'a>,
    writable: bool,
}

impl<'a> Arg<'a> {
    /// An input.
    pub fn read(view: impl Into<View<'a>>) -> Self {
        Self { view: view.into(), writable: false }
    }

    /// An output. A copy of it may also stand for an input that the output is declared to replace.
    pub fn write(view: impl Into<crate::ViewMut<'a>>) -> Self {
        Self { view: view.into().0, writable: true }
    }
}

/// The layouts of an op's inputs, by slot.
pub(crate) struct Inputs<'a>([Option<&'a Layout>; MAX_TENSORS]);

impl<'a> Inputs<'a> {
    pub(crate) fn new(layouts: impl IntoIterator<Item = Option<&'a Layout>>) -> Self {
        let mut layouts = layouts.into_iter();
        Self(std::array::from_fn(|_| layouts.next().flatten()))
    }

    fn of(args: &'a [Option<Arg<'_>>]) -> Self {
        Self::new(args.iter().map(|arg| arg.as_ref().map(|arg| &arg.view.layout)))
    }

    pub(crate) fn get(&self, slot: usize) -> Option<&'a Layout> {
        self.0[slot]
    }
}

impl std::ops::Index<usize> for Inputs<'_> {
    type Output = Layout;

    fn index(&self, slot: usize) -> &Layout {
        self.get(slot).expect("a required input was checked to be there")
    }
}

/// Holds a typed builder to its op's spec: the same options in the same order, and the same defaults.
#[cfg(test)]
pub(crate) fn assert_defaults<O: Op>(request: Request<'_>) {
    assert_eq!(request.options.len(), O::SPEC.options.len());
    for (option, &value) in O::SPEC.options.iter().zip(request.options) {
        assert!(option.default.map_or(option.kind.admits(value), |it| it == value), "{option:?}");
    }
    assert_eq!(request.variant, None);
}
