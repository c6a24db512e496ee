//! Every variant against the reference, on random shapes, strides and bits.

use lanefuse::internals::{Arg, HostTensor, Request, Rng, Value, find_op};
use lanefuse::{DType, Device, Layout, Result, Tensor, View};
use lanefuse_tests::{is_quick, variants};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestCaseResult, TestRunner};

pub const TESTS: crate::Tests = tests![softmax_topk_meets_its_reference, add_meets_its_reference];

const FLOATS: &[DType] = &[DType::F32, DType::F16, DType::BF16];

#[derive(Debug, Clone, Copy)]
enum Filling {
    Normal,
    FewValues,
    AnyBits,
}

/// How to make a tensor of any shape, as a window into a larger one.
#[derive(Debug, Clone)]
struct Recipe {
    filling: Filling,
    seed: u64,
    /// What is left out at the start of each axis, innermost first.
    margins: [usize; 3],
    /// With three axes, whether the first two trade places in memory.
    is_swapped: bool,
}

fn recipes() -> impl Strategy<Value = Recipe> {
    let fillings = select(&[Filling::Normal, Filling::FewValues, Filling::AnyBits]);
    (fillings, any::<u64>(), [0..4usize, 0..2, 0..2], any::<bool>()).prop_map(
        |(filling, seed, margins, is_swapped)| Recipe { filling, seed, margins, is_swapped },
    )
}

fn shapes() -> impl Strategy<Value = Vec<usize>> {
    let longest = if is_quick() { 1000 } else { 20_000usize };
    let columns = prop_oneof![4 => 1..70usize, 2 => 70..600usize, 1 => 600..longest];
    (vec(1..4usize, 0..3), columns).prop_map(|(rows, columns)| [rows, vec![columns]].concat())
}

struct Window {
    whole: Tensor,
    order: Vec<usize>,
    shape: Vec<usize>,
}

impl Window {
    fn new(device: &Device, dtype: DType, shape: &[usize], recipe: &Recipe) -> Result<Self> {
        let mut order = Vec::from_iter(0..shape.len());
        if recipe.is_swapped && shape.len() == 3 {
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

    fn view(&self) -> Result<View<'_>> {
        let whole = self.whole.view().permute(&self.order)?;
        let cut = |view: View<'_>, axis: usize| view.shape()[axis] - self.shape[axis]..;
        (0..self.shape.len()).try_fold(whole, |view, axis| view.narrow(axis, cut(view, axis)))
    }

    fn output(&mut self) -> Result<Arg<'_>> {
        let mut view = self.whole.view_mut().permute(&self.order)?;
        for (axis, size) in self.shape.iter().enumerate() {
            let margin = view.layout().shape()[axis] - size;
            view = view.narrow(axis, margin..)?;
        }
        Ok(Arg::write(view))
    }
}

fn for_all<S: Strategy>(problems: S, test: impl Fn(S::Value) -> TestCaseResult) {
    let cases = if is_quick() { 12 } else { 200 };
    let seeded = Config { rng_seed: RngSeed::Fixed(0), ..Config::with_cases(cases) };
    let config = Config { failure_persistence: None, max_shrink_iters: 200, ..seeded };
    TestRunner::new(config).run(&problems, test).unwrap_or_else(|failure| panic!("{failure}"));
}

/// Runs each variant that accepts the problem, into outputs that are made by `recipe`.
fn check(op: &str, options: &[Value], inputs: &[View<'_>], recipe: &Recipe) -> TestCaseResult {
    let (device, erased) = (inputs[0].device(), find_op(op).expect("there is such an op"));
    let download = |view| HostTensor::download(view).map(Some);
    let host_inputs = inputs.iter().copied().map(download).collect::<Result<Vec<_>>>()?;
    let judge = erased.judge(options, &host_inputs)?;
    let layouts: Vec<_> = inputs.iter().map(|input| Some(input.layout())).collect();

    for variant in variants(device, op) {
        let request = Request { options, variant: Some(variant) };
        let plan = match erased.plan(device, request, &layouts) {
            Err(lanefuse::Error::VariantRejected { .. }) if variant != "baseline" => continue,
            plan => plan?,
        };
        let planned = erased.spec().tensors.iter().filter_map(|tensor| plan.output(tensor.name));
        let outputs = planned.map(|it| Window::new(device, it.dtype(), it.shape(), recipe));
        let mut outputs = outputs.collect::<Result<Vec<_>>>()?;
        let mut args: Vec<_> = inputs.iter().map(|input| Some(Arg::read(input))).collect();
        for output in &mut outputs {
            args.push(Some(output.output()?));
        }
        erased.run_into(request, &args)?;

        let mut by_slot = vec![None; inputs.len()];
        for output in &outputs {
            by_slot.push(Some(HostTensor::download(output.view()?)?));
        }
        prop_assert_eq!(judge(&by_slot), Ok(()), "{}", variant);
    }
    Ok(())
}

fn softmax_topk_meets_its_reference(device: &Device) -> Result<()> {
    let options = (
        (any::<Index>(), select(&[8, 160, 3000])),
        select(&[1.0f32, 0.05, 0.7, 30.0]),
        select(&["probs", "logprobs", "renormalized"]),
        select(&["i32", "u32", "i64"]),
    );
    let problems = (select(FLOATS), shapes(), options, [recipes(), recipes()]);
    for_all(problems, |(dtype, shape, options, [of_logits, of_outputs])| {
        let ((pick, largest_k), temperature, output, index_type) = options;
        let k = 1 + pick.index(shape[shape.len() - 1].min(largest_k));
        let options = [k.into(), temperature.into(), output.into(), index_type.into()];
        let logits = Window::new(device, dtype, &shape, &of_logits)?;
        check("softmax_topk", &options, &[logits.view()?], &of_outputs)
    });
    Ok(())
}

fn add_meets_its_reference(device: &Device) -> Result<()> {
    let term = || (recipes(), prop::array::uniform3(prop::bool::weighted(0.2)));
    let alphas = select(&[1.0f32, -1.0, 0.3]);
    let problems = (select(FLOATS), shapes(), alphas, [term(), term()], recipes());
    for_all(problems, |(dtype, shape, alpha, terms, of_sum)| {
        let [a, b] = terms.map(|(recipe, is_broadcast)| {
            let sizes = shape.iter().zip(is_broadcast);
            let own: Vec<_> = sizes.map(|(&size, is_one)| if is_one { 1 } else { size }).collect();
            Window::new(device, dtype, &own, &recipe)
        });
        check("add", &[alpha.into()], &[a?.view()?, b?.view()?], &of_sum)
    });
    Ok(())
}
