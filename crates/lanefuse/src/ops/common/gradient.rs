//! The gradients of parameters: their type, and adding them to what earlier calls gave.

use super::cpu::columns::Columns;
use super::floats::Floats;
use crate::dispatch::{Arg, Inputs, Kind, Operands, OptionSpec, Options, Spec, Value};
use crate::error::Result;
use crate::layout::{DType, Layout};
use crate::simd::{Simd, Vector, with_float};
use crate::tensor::ViewMut;

/// The most columns in a parameter's gradient. Kernels count a row's bytes in 32 bits.
pub(crate) const MAX_COLUMNS: usize = 1 << 29;

/// The option `grad_type`, whose default each op tells.
pub(crate) const fn type_option(about: &'static str) -> OptionSpec {
    let kind = Kind::Choice(&["f32", "f16", "bf16"]);
    OptionSpec { name: "grad_type", kind, default: Some(Value::Unset), about }
}

/// The one type of a call's parameter gradients: the option at `at`, or else that of the priors, or
/// else `default`. Each prior, by slot, is held to that type and to its gradient's shape.
pub(crate) fn check(
    spec: &Spec,
    (options, at): (Options<'_>, usize),
    inputs: &Inputs<'_>,
    priors: &[(usize, &[usize])],
    [activations, default]: [DType; 2],
) -> Result<DType> {
    let given =
        || priors.iter().filter_map(|&(slot, shape)| Some((slot, shape, inputs.get(slot)?)));
    let dtype = match options.is_set(at) {
        true => options.choice(at, DType::FLOATS, DType::name),
        false => given().next().map_or(default, |(.., prior)| prior.dtype()),
    };
    if ![activations, DType::F32].contains(&dtype) {
        let expected = format!("f32 or the activations' type, {activations}");
        return Err(spec.wrong("grad_type", expected, dtype));
    }
    for (slot, shape, prior) in given() {
        if (prior.dtype(), prior.shape()) != (dtype, shape) {
            let expected = Layout::contiguous(dtype, shape)?;
            return Err(spec.wrong(spec.tensors[slot].name, expected, prior));
        }
    }
    Ok(dtype)
}

/// What a builder knows of its parameter gradients.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Settings {
    pub(crate) accumulates: bool,
    pub(crate) dtype: Option<DType>,
}

impl Settings {
    /// New tensors have nothing to accumulate into.
    pub(crate) fn refuse_run(self, spec: &Spec) -> Result<()> {
        match self.accumulates {
            true => Err(spec.wrong("accumulate", "`run_into`, with gradients to add to", "`run`")),
            false => Ok(()),
        }
    }

    /// The option `grad_type`.
    pub(crate) fn option(self) -> Value {
        self.dtype.map(DType::name).into()
    }

    /// The option `grad_type`, the priors and the outputs, for a call into these views.
    pub(crate) fn for_views<'a, const N: usize>(
        self,
        views: [Option<ViewMut<'a>>; N],
    ) -> (Value, [Option<Arg<'a>>; N], [Option<Arg<'a>>; N]) {
        let mut types = views.iter().flatten().map(|view| view.layout().dtype());
        let dtype = self.dtype.or(types.find(|it| DType::FLOATS.contains(it)));
        let outputs = views.map(|view| view.map(Arg::write));
        let priors = if self.accumulates { outputs } else { [None; N] };
        (Self { dtype, ..self }.option(), priors, outputs)
    }
}

/// A gradient of one or two axes as kernels write it. `Gradient` in `gradient.cuh` is its twin.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub(crate) struct Gradient {
    /// Of the same type, or absent for zeros. It may be `new` itself.
    pub(crate) prior: Floats,
    pub(crate) new: Floats,
}

impl Gradient {
    pub(crate) const ABSENT: Self = Self { prior: Floats::ABSENT, new: Floats::ABSENT };

    pub(crate) fn of(operands: &Operands, prior: usize, new: usize) -> Self {
        Self { prior: Floats::of(operands, prior), new: Floats::of(operands, new) }
    }

    pub(crate) fn is_wanted(&self) -> bool {
        self.new.rows.is_present()
    }

    /// Writes the prior plus `scale` times `sums`, in a row from `first_column` on.
    ///
    /// # Safety
    ///
    /// The gradient must be in host memory, and have those elements, which must be the caller's alone.
    #[inline(always)]
    pub(crate) unsafe fn add<S: Simd>(
        &self,
        simd: S,
        (row, first_column): (usize, usize),
        sums: &[f32],
        scale: f32,
    ) {
        if !self.is_wanted() {
            return;
        }
        with_float!(self.new.dtype(), T => {
            let start = |of: &Floats| of.rows.start::<T>(row).wrapping_add(first_column);
            let prior = self.prior.rows.is_present().then(|| start(&self.prior));
            let new = start(&self.new);
            Columns::for_each(
                simd,
                sums.len(),
                #[inline(always)]
                // SAFETY: the caller vouches for the elements, and each is read before it is written.
                |at| unsafe {
                    let before = match prior {
                        Some(prior) => at.load(prior),
                        None => simd.splat(0.0),
                    };
                    at.store(new, at.load(sums.as_ptr()).mul_add(simd.splat(scale), before));
                },
            );
        });
    }
}
