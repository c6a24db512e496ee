//! Every variant against the reference, on random shapes, strides and bits.

use lanefuse::internals::{Arg, HostTensor, Request, Rng, Role, Value, find_op};
use lanefuse::{DType, Device, Layout, Result, Tensor, View};
use lanefuse_tests::{is_quick, variants};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestCaseResult, TestRunner};

pub const TESTS: crate::Tests = tests![
    softmax_topk_meets_its_reference,
    sample_meets_its_reference,
    topk_per_row_meets_its_reference,
    moe_gate_meets_its_reference,
    gated_rmsnorm_quant_meets_its_reference,
    mingru_meets_its_reference,
    norms_meet_their_reference,
    activations_meet_their_reference,
    rotations_meet_their_reference,
    attention_meets_its_reference,
    add_meets_its_reference
];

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
    margins: [usize; 4],
    /// With three axes or more, whether the first two trade places in memory.
    is_swapped: bool,
}

fn recipes() -> impl Strategy<Value = Recipe> {
    let fillings = select(&[Filling::Normal, Filling::FewValues, Filling::AnyBits]);
    (fillings, any::<u64>(), [0..4usize, 0..2, 0..2, 0..2], any::<bool>()).prop_map(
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
/// Optional inputs may be left off the end.
fn check(op: &str, options: &[Value], inputs: &[View<'_>], recipe: &Recipe) -> TestCaseResult {
    check_with_gaps(op, options, &inputs.iter().copied().map(Some).collect::<Vec<_>>(), recipe)
}

fn check_with_gaps(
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

fn sample_meets_its_reference(device: &Device) -> Result<()> {
    let filters =
        (select(&[0usize, 0, 1, 40, 200]), select(&[1.0f32, 0.9, 0.2]), select(&[0.0f32, 0.05]));
    let options = (select(&[1.0f32, 0.0, 0.3, 5.0]), filters, any::<[usize; 2]>());
    for_all((select(FLOATS), shapes(), options, [recipes(), recipes()]), |problem| {
        let (dtype, shape, (temperature, (top_k, top_p, min_p), [seed, offset]), recipes) = problem;
        let options = [
            temperature.into(),
            top_k.into(),
            top_p.into(),
            min_p.into(),
            seed.into(),
            offset.into(),
            "i64".into(),
        ];
        let logits = Window::new(device, dtype, &shape, &recipes[0])?;
        check("sample", &options, &[logits.view()?], &recipes[1])
    });
    Ok(())
}

fn topk_per_row_meets_its_reference(device: &Device) -> Result<()> {
    let options =
        (prop_oneof![1..40usize, 1..2500usize], any::<bool>(), select(&["index", "value", "any"]));
    for_all((select(FLOATS), shapes(), options, [recipes(), recipes()]), |problem| {
        let (dtype, shape, (k, is_relative, order), [of_scores, of_outputs]) = problem;
        let options =
            [k.into(), is_relative.into(), order.into(), true.into(), 1.into(), "i32".into()];
        let scores = Window::new(device, dtype, &shape, &of_scores)?;
        let ((&columns, leading), rng) =
            (shape.split_last().unwrap(), &mut Rng::new(of_scores.seed));
        let [starts, ends] = [-3, columns as i64 / 2].map(|least| {
            let bounds =
                (0..leading.iter().product()).map(|_| least + rng.below(columns / 2 + 6) as i64);
            HostTensor::integers(DType::I32, leading, bounds).upload(device)
        });
        check(
            "topk_per_row",
            &options,
            &[scores.view()?, starts?.view(), ends?.view()],
            &of_outputs,
        )
    });
    Ok(())
}

fn moe_gate_meets_its_reference(device: &Device) -> Result<()> {
    let sizes =
        (vec(1..4usize, 0..3), prop_oneof![Just(1), 1..12usize], 1..90usize, any::<[Index; 2]>());
    let options = (select(&["softmax", "sigmoid"]), any::<[bool; 2]>(), 0..3usize);
    for_all((select(FLOATS), sizes, options, [recipes(), recipes()]), |problem| {
        let (dtype, (leading, groups, group_len, picks), options, [of_logits, of_outputs]) =
            problem;
        let (scoring, [is_renormalized, has_bias], shared) = options;
        let (experts, kept) = (groups * group_len, 1 + picks[0].index(groups));
        let k = 1 + picks[1].index((kept * group_len).min(12));
        let options = [
            k.into(),
            scoring.into(),
            is_renormalized.into(),
            2.5.into(),
            groups.into(),
            kept.into(),
            shared.into(),
            "i32".into(),
        ];
        let logits = Window::new(device, dtype, &[leading, vec![experts]].concat(), &of_logits)?;
        let bias = Window::new(
            device,
            DType::F32,
            &[experts],
            &Recipe { filling: Filling::Normal, ..of_logits },
        )?;
        let inputs = [logits.view()?, bias.view()?];
        check("moe_gate", &options, &inputs[..1 + usize::from(has_bias)], &of_outputs)
    });
    Ok(())
}

fn gated_rmsnorm_quant_meets_its_reference(device: &Device) -> Result<()> {
    let sizes = (vec(1..4usize, 0..3), 1..6usize, select(&[1usize, 7, 16, 32, 80, 128]));
    let options = (select(&["e4m3fn", "e4m3fnuz"]), any::<bool>(), select(&["none", "pow2"]));
    for_all((select(FLOATS), sizes, options, [recipes(), recipes(), recipes()]), |problem| {
        let (dtype, (leading, groups, group), (format, is_transposed, rounding), recipes) = problem;
        let options = [
            1e-6.into(),
            group.into(),
            format.into(),
            Value::Unset,
            is_transposed.into(),
            rounding.into(),
        ];
        // Any bits would overflow f32, in which the squares are summed.
        let [of_x, of_z, of_outputs] = recipes.map(|it| match it.filling {
            Filling::AnyBits => Recipe { filling: Filling::Normal, ..it },
            _ => it,
        });
        let (head, shape) = ([groups * group], [leading, vec![groups * group]].concat());
        let (x, z) = (
            Window::new(device, dtype, &shape, &of_x)?,
            Window::new(device, dtype, &shape, &of_z)?,
        );
        let weight =
            Window::new(device, dtype, &head, &Recipe { filling: Filling::Normal, ..of_outputs })?;
        check("gated_rmsnorm_quant", &options, &[x.view()?, z.view()?, weight.view()?], &of_outputs)
    });
    Ok(())
}

fn mingru_meets_its_reference(device: &Device) -> Result<()> {
    let shapes =
        (1..4usize, prop_oneof![1..10usize, 10..150usize], select(&[1usize, 6, 8, 19, 24]));
    let choices = (any::<[bool; 3]>(), select(&[1usize, 3, 4, 16, 32]));
    for_all((select(FLOATS), shapes, choices, recipes()), |(dtype, shape, choices, recipe)| {
        let ((batch, steps, channels), ([has_x, has_state, is_aligned], interval)) =
            (shape, choices);
        let margins = [if is_aligned { 8 } else { recipe.margins[0] }, recipe.margins[1], 1, 0];
        let recipe = Recipe { filling: Filling::Normal, margins, ..recipe };
        let window = |dtype, shape: &[usize], salt: u64| {
            Window::new(device, dtype, shape, &Recipe { seed: recipe.seed ^ salt, ..recipe })
        };
        let combined = window(dtype, &[batch, steps, (2 + usize::from(has_x)) * channels], 0)?;
        let [x, grad_y] = [1, 2].map(|salt| window(dtype, &[batch, steps, channels], salt));
        let (x, grad_y, state) = (x?, grad_y?, window(DType::F32, &[batch, channels], 3)?);
        let few = Recipe { filling: Filling::FewValues, ..recipe };
        let resets = Window::new(device, DType::U8, &[batch, steps], &few)?;

        let state = has_state.then_some(state.view()?);
        let resets = recipe.seed.is_multiple_of(2).then_some(resets.view()?);
        let (x, grad_y) = (has_x.then_some(x.view()?), Some(grad_y.view()?));
        let inputs = [Some(combined.view()?), x, state, resets, grad_y, state];
        check_with_gaps("mingru", &[interval.into()], &inputs, &recipe)?;
        check_with_gaps("mingru_backward", &[interval.into()], &inputs, &recipe)
    });
    Ok(())
}

/// Of normal values. Half of them start each row at a whole vector if its length allows, which the
/// tuned kernels need.
fn vector_recipes() -> impl Strategy<Value = Recipe> {
    (recipes(), any::<bool>()).prop_map(|(mut recipe, is_aligned)| {
        recipe.margins[0] = if is_aligned { 8 } else { recipe.margins[0] };
        Recipe { filling: Filling::Normal, ..recipe }
    })
}

/// Makes tensors by one recipe, each with values of its own.
fn windows(device: &Device, recipe: &Recipe) -> impl FnMut(DType, &[usize]) -> Result<Window> {
    let mut recipe = recipe.clone();
    move |dtype, shape| {
        recipe.seed = recipe.seed.wrapping_add(1);
        Window::new(device, dtype, shape, &recipe)
    }
}

/// From a little below zero to a little above `most`.
fn places(device: &Device, shape: &[usize], most: usize, seed: u64) -> Result<Tensor> {
    let mut rng = Rng::new(seed);
    let values = (0..shape.iter().product()).map(|_| rng.below(most + 5) as i64 - 2);
    HostTensor::integers(DType::I64, shape, values).upload(device)
}

fn norms_meet_their_reference(device: &Device) -> Result<()> {
    for_all((select(FLOATS), shapes(), any::<[bool; 3]>(), vector_recipes()), |problem| {
        let (dtype, mut shape, [is_centred, has_residual, is_round], recipe) = problem;
        let columns = shape.pop().unwrap().next_multiple_of(if is_round { 8 } else { 1 });
        let (shape, mut window) = ([shape, vec![columns]].concat(), windows(device, &recipe));
        let (x, residual) = (window(dtype, &shape)?, window(dtype, &shape)?);
        let (weight, bias) = (window(DType::F32, &[columns])?, window(dtype, &[columns])?);
        let residual = has_residual.then_some(residual.view()?);
        let inputs = [Some(x.view()?), Some(weight.view()?), residual, Some(bias.view()?)];
        let op = if is_centred { "layer_norm" } else { "rms_norm" };
        check_with_gaps(op, &[1e-5.into()], &inputs, &recipe)
    });
    Ok(())
}

fn activations_meet_their_reference(device: &Device) -> Result<()> {
    let kinds = (select(&["exact", "tanh"]), select(&["swiglu", "geglu", "swiglu-oai"]));
    for_all(
        (select(FLOATS), shapes(), kinds, vector_recipes()),
        |(dtype, shape, kinds, recipe)| {
            let mut window = windows(device, &recipe);
            let (gate, up) = (window(dtype, &shape)?, window(dtype, &shape)?);
            check("gelu", &[kinds.0.into()], &[gate.view()?], &recipe)?;
            let options = [kinds.1.into(), 1.702.into(), 7.0.into()];
            check("glu", &options, &[gate.view()?, up.view()?], &recipe)
        },
    );
    Ok(())
}

fn rotations_meet_their_reference(device: &Device) -> Result<()> {
    let sizes = ([1..4usize, 1..4, 1..4, 1..6], select(&[(5usize, 2usize), (16, 8), (48, 16)]));
    let problems = (select(FLOATS), sizes, select(&["halves", "adjacent"]), vector_recipes());
    for_all(problems, |(dtype, sizes, pairing, recipe)| {
        let ([batch, tokens, heads, capacity], (head_len, pairs)) = sizes;
        let (mut window, options) = (windows(device, &recipe), [pairing.into(), 0.9.into()]);
        let inv_freq = window(DType::F32, &[pairs])?;
        let [k, v, k_cache, v_cache, q] = [tokens, tokens, capacity, capacity, tokens]
            .map(|tokens| window(dtype, &[batch, tokens, heads, head_len]).unwrap());
        let positions = places(device, &[batch, tokens], 1 << 20, recipe.seed)?;
        check("rope", &options, &[q.view()?, positions.view(), inv_freq.view()?], &recipe)?;

        let positions = places(device, &[batch], capacity, recipe.seed)?;
        let [k, v, k_cache, v_cache, q, inv_freq] =
            [&k, &v, &k_cache, &v_cache, &q, &inv_freq].map(|it| it.view().unwrap());
        check(
            "cache_write",
            &options,
            &[k, v, positions.view(), k_cache, v_cache, q, inv_freq],
            &recipe,
        )
    });
    Ok(())
}

fn attention_meets_its_reference(device: &Device) -> Result<()> {
    // Each problem is many waves' work, which a simulator is slow at.
    let [few, queries, keys] = if is_quick() { [2, 4, 20] } else { [3, 20, 250usize] };
    let sizes = ([1..few, 1..few, 1..2 * few, 1..queries, 1..keys], select(&[3usize, 16, 64, 104]));
    for_all((select(FLOATS), sizes, any::<bool>(), vector_recipes()), |problem| {
        let (dtype, ([batch, kv_heads, group, queries, keys], head_len), is_causal, recipe) =
            problem;
        let mut window = windows(device, &recipe);
        let [k, v] = [(); 2].map(|()| window(dtype, &[batch, keys, kv_heads, head_len]).unwrap());
        let (k, v, heads) = (k.view()?, v.view()?, kv_heads * group);
        let q = window(dtype, &[batch, queries, heads, head_len])?;
        check("attention", &[0.02.into(), is_causal.into()], &[q.view()?, k, v], &recipe)?;

        let q = window(dtype, &[batch, heads, head_len])?;
        let lengths = places(device, &[batch], keys, recipe.seed)?;
        check("attention_decode", &[Value::Unset], &[q.view()?, k, v, lengths.view()], &recipe)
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
