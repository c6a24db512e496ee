//! Random windows into larger tensors, and the run of every variant on them.

use lanefuse::internals::{Arg, HostTensor, Request, Rng, Role, Value, find_op};
use lanefuse::{DType, Device, Layout, Result, Tensor, View};
use lanefuse_tests::{is_quick, variants};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestCaseResult, TestRunner};

pub const FLOATS: &[DType] = &[DType::F32, DType::F16, DType::BF16];

#[derive(Debug, Clone, Copy)]
pub enum Filling {
    Normal,
    FewValues,
    AnyBits,
}

/// How to make a tensor of any shape, as a window into a larger one.
#[derive(Debug, Clone)]
pub struct Recipe {
    pub filling: Filling,
    pub seed: u64,
    /// What is left out at the start of each axis, innermost first.
    pub margins: [usize; 4],
    /// With three axes or more, whether the first two trade places in memory.
    pub is_swapped: bool,
}

pub fn recipes() -> impl Strategy<Value = Recipe> {
    let fillings = select(&[Filling::Normal, Filling::FewValues, Filling::AnyBits]);
    (fillings, any::<u64>(), [0..4usize, 0..2, 0..2, 0..2], any::<bool>()).prop_map(
        |(filling, seed, margins, is_swapped)| Recipe { filling, seed, margins, is_swapped },
    )
}

pub fn shapes() -> impl Strategy<Value = Vec<usize>> {
    let longest = if is_quick() { 1000 } else { 20_000usize };
    let columns = prop_oneof![4 => 1..70usize, 2 => 70..600usize, 1 => 600..longest];
    (vec(1..4usize, 0..3), columns).prop_map(|(rows, columns)| [rows, vec![columns]].concat())
}

pub struct Window {
    whole: Tensor,
    order: Vec<usize>,
    shape: Vec<usize>,
}

impl Window {
    pub fn new(device: &Device, dtype: DType, shape: &[usize], recipe: &Recipe) -> Result<Self> {
        let mut order = Vec::from_iter(0..shape.len());
        if recipe.is_swapped && shape.len() >= 3 {
            order.swap(0, 1);
        }
        let padded = |&axis: &usize| shape[axis] + recipe.margins[shape.len() - 1 - axis];
        let padded: Vec<_> = order.iter().map(padded).collect();
        let (len, rng) = (padded.iter().product(), &mut Rng::new(recipe.seed));
        let host = match recipe.filling {
            Filling::Normal => HostTensor::normal(dtype, &padded, 4.0, rng),
            Filling::FewValues => {
                let few = [f32::NEG_INFINITY, -0.0, 0.0, 1.0];
                HostTensor::new(dtype, &padded, (0..len).map(|_| few[rng.bits() as usize % 4]))
            }
            Filling::AnyBits => {
                let bytes = (0..len * dtype.size()).map(|_| rng.bits() as u8).collect();
                HostTensor::from_bytes(Layout::contiguous(dtype, &padded)?, bytes)
            }
        };
        Ok(Self { whole: host.upload(device)?, order, shape: shape.into() })
    }

    pub fn view(&self) -> Result<View<'_>> {
        let whole = self.whole.view().permute(&self.order)?;
        let cut = |view: View<'_>, axis: usize| view.shape()[axis] - self.shape[axis]..;
        (0..self.shape.len()).try_fold(whole, |view, axis| view.narrow(axis, cut(view, axis)))
    }

    pub fn output(&mut self) -> Result<Arg<'_>> {
        let mut view = self.whole.view_mut().permute(&self.order)?;
        for (axis, size) in self.shape.iter().enumerate() {
            let margin = view.layout().shape()[axis] - size;
            view = view.narrow(axis, margin..)?;
        }
        Ok(Arg::write(view))
    }
}

pub fn for_all<S: Strategy>(problems: S, test: impl Fn(S::Value) -> TestCaseResult) {
    let cases = if is_quick() { 12 } else { 200 };
    let seeded = Config { rng_seed: RngSeed::Fixed(0), ..Config::with_cases(cases) };
    let config = Config { failure_persistence: None, max_shrink_iters: 200, ..seeded };
    TestRunner::new(config).run(&problems, test).unwrap_or_else(|failure| panic!("{failure}"));
}

/// Runs each variant that accepts the problem, into outputs that are made by `recipe`.
/// Optional inputs may be left off the end.
pub fn check(op: &str, options: &[Value], inputs: &[View<'_>], recipe: &Recipe) -> TestCaseResult {
    check_with_gaps(op, options, &inputs.iter().copied().map(Some).collect::<Vec<_>>(), recipe)
}

pub fn check_with_gaps(
    op: &str,
    options: &[Value],
    inputs: &[Option<View<'_>>],
    recipe: &Recipe,
) -> TestCaseResult {
    let (device, erased) = (inputs[0].unwrap().device(), find_op(op).expect("there is such an op"));
    let slots = erased.spec().tensors.iter().filter(|tensor| tensor.role == Role::In).count();
    let inputs: Vec<_> = (0..slots).map(|slot| inputs.get(slot).copied().flatten()).collect();
    let host_inputs = inputs.iter().map(|view| view.map(HostTensor::download).transpose());
    let host_inputs = host_inputs.collect::<Result<Vec<_>>>()?;
    let judge = erased.judge(options, &host_inputs)?;
    let layouts: Vec<_> = inputs.iter().map(|input| input.as_ref().map(View::layout)).collect();

    for variant in variants(device, op) {
        let request = Request { options, variant: Some(variant) };
        let plan = match erased.plan(device, request, &layouts) {
            Err(lanefuse::Error::VariantRejected { .. }) if variant != "baseline" => continue,
            plan => plan?,
        };
        let window = |it: &Layout| Window::new(device, it.dtype(), it.shape(), recipe);
        let planned = erased.spec().tensors[slots..].iter().map(|it| plan.output(it.name));
        let mut outputs =
            planned.map(|it| it.map(window).transpose()).collect::<Result<Vec<_>>>()?;
        let mut args: Vec<_> = inputs.iter().map(|input| input.map(Arg::read)).collect();
        for output in &mut outputs {
            args.push(output.as_mut().map(Window::output).transpose()?);
        }
        erased.run_into(request, &args)?;

        let mut by_slot = vec![None; inputs.len()];
        for output in &outputs {
            by_slot.push(output.as_ref().map(|it| HostTensor::download(it.view()?)).transpose()?);
        }
        prop_assert_eq!(judge(&by_slot), Ok(()), "{}", variant);
    }
    Ok(())
}

/// Of normal values. Half of them start each row at a whole vector if its length allows, which the
/// tuned kernels need.
pub fn vector_recipes() -> impl Strategy<Value = Recipe> {
    (recipes(), any::<bool>()).prop_map(|(mut recipe, is_aligned)| {
        recipe.margins[0] = if is_aligned { 8 } else { recipe.margins[0] };
        Recipe { filling: Filling::Normal, ..recipe }
    })
}

/// Makes tensors by one recipe, each with values of its own.
pub fn windows(device: &Device, recipe: &Recipe) -> impl FnMut(DType, &[usize]) -> Result<Window> {
    let mut recipe = recipe.clone();
    move |dtype, shape| {
        recipe.seed = recipe.seed.wrapping_add(1);
        Window::new(device, dtype, shape, &recipe)
    }
}

/// From a little below zero to a little above `most`.
pub fn places(device: &Device, shape: &[usize], most: usize, seed: u64) -> Result<Tensor> {
    let mut rng = Rng::new(seed);
    let values = (0..shape.iter().product()).map(|_| rng.below(most + 5) as i64 - 2);
    HostTensor::integers(DType::I64, shape, values).upload(device)
}
