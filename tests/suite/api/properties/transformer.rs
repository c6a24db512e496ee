//! The ops of a decoder.

use lanefuse::internals::{HostTensor, Rng, Value, random_weights};
use lanefuse::{Attention, DType, Device, Result, Tensor, WeightFormat};
use lanefuse_tests::is_quick;
use proptest::prelude::*;
use proptest::sample::select;

use super::rig::*;

pub const TESTS: crate::Tests = tests![
    norms_meet_their_reference,
    activations_meet_their_reference,
    rotations_meet_their_reference,
    attention_meets_its_reference,
    products_meet_their_reference,
    matmul_meets_its_reference
];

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
        let options = [0.02.into(), is_causal.into()];
        check("attention", &options, &[q.view()?, k, v], &recipe)?;

        let attended =
            Attention::new().scale(0.02).causal(is_causal).lse(true).run(q.view()?, k, v)?;
        let (lse, grad_out) = (attended.lse.unwrap(), window(dtype, attended.out.shape())?);
        let inputs = [q.view()?, k, v, attended.out.view(), lse.view(), grad_out.view()?];
        check("attention_backward", &options, &inputs, &recipe)?;

        let q = window(dtype, &[batch, heads, head_len])?;
        let lengths = places(device, &[batch], keys, recipe.seed)?;
        check("attention_decode", &[Value::Unset], &[q.view()?, k, v, lengths.view()], &recipe)
    });
    Ok(())
}

fn products_meet_their_reference(device: &Device) -> Result<()> {
    use WeightFormat::*;
    let formats = select(&[F32, F16, BF16, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Mxfp4, Q4K, Q5K, Q6K]);
    let sizes = if is_quick() {
        [1..3, 1..9, 1..3, 1..3, 1..100usize]
    } else {
        [1..20, 1..70, 1..5, 1..4, 1..1200]
    };
    for_all((formats, select(FLOATS), sizes, any::<[bool; 8]>(), vector_recipes()), |problem| {
        let (format, dtype, [tokens, rows, experts, chosen, columns], choices, recipe) = problem;
        let [
            has_bias,
            has_gate,
            has_residual,
            has_ids,
            is_per_slot,
            is_summed,
            has_norm,
            is_centred,
        ] = choices;
        let columns =
            (columns..).find(|&it| it % 8 == 0 && format.row_bytes(it).is_some()).unwrap();
        let routed = |is_so: bool, size| Vec::from_iter((has_ids && is_so).then_some(size));
        let matrix = [routed(true, experts), vec![rows, columns]].concat();
        let mut rng = Rng::new(recipe.seed);
        let mut weights =
            || -> Result<Tensor> { random_weights(format, &matrix, 0.05, &mut rng).upload(device) };
        let (weight, gate, mut window) = (weights()?, weights()?, windows(device, &recipe));

        let x =
            window(dtype, &[vec![tokens], routed(is_per_slot, chosen), vec![columns]].concat())?;
        let residual =
            window(dtype, &[vec![tokens], routed(!is_summed, chosen), vec![rows]].concat())?;
        let (bias, shares) =
            (window(dtype, &matrix[..matrix.len() - 1])?, window(DType::F32, &[tokens, chosen])?);
        let norm = HostTensor::normal(dtype, &[columns], 1.0, &mut rng).upload(device)?;
        let ids = places(device, &[tokens, chosen], experts, recipe.seed)?;
        let inputs = [
            Some(x.view()?),
            Some(weight.view()),
            has_bias.then_some(bias.view()?),
            has_gate.then_some(gate.view()),
            (has_bias && has_gate).then_some(bias.view()?),
            has_residual.then_some(residual.view()?),
            has_ids.then_some(ids.view()),
            (has_ids && is_summed).then_some(shares.view()?),
            has_norm.then_some(norm.view()),
        ];
        let (format, unset) = (format.name().into(), Value::Unset);
        let norm = if is_centred { "layer" } else { "rms" };
        let options = [
            format,
            false.into(),
            "swiglu".into(),
            1.0.into(),
            7.0.into(),
            unset,
            0.5.into(),
            unset,
            norm.into(),
            1e-5.into(),
        ];
        check_with_gaps("gemv", &options, &inputs, &recipe)?;

        let table = weight.view().reshape([
            weight.layout().len() / weight.shape()[matrix.len() - 1],
            weight.shape()[matrix.len() - 1],
        ])?;
        check(
            "embedding",
            &[format, false.into(), 3.0.into(), dtype.name().into()],
            &[ids.view(), table],
            &recipe,
        )
    });
    Ok(())
}

fn matmul_meets_its_reference(device: &Device) -> Result<()> {
    let most = if is_quick() { 12 } else { 100usize };
    let sizes = [1..most, 1..most, 1..2 * most];
    for_all((select(FLOATS), sizes, any::<[bool; 6]>(), vector_recipes()), |problem| {
        let (dtype, sizes, [turns_a, turns_b, is_round, is_wide, has_bias, adds], recipe) = problem;
        let [m, n, k] = sizes.map(|it| it.next_multiple_of(if is_round { 8 } else { 1 }));
        let (wide, mut window) =
            (if is_wide { DType::F32 } else { dtype }, windows(device, &recipe));
        let (of_a, of_b) =
            (if turns_a { [k, m] } else { [m, k] }, if turns_b { [n, k] } else { [k, n] });
        let (a, b, bias) = (window(dtype, &of_a)?, window(dtype, &of_b)?, window(wide, &[n])?);
        let [a, b, bias] = [a.view()?, b.view()?, bias.view()?].map(Some);
        let options = [turns_a.into(), turns_b.into(), wide.name().into()];

        let prior = window(wide, &[m, n])?;
        let inputs = [a, b, bias.filter(|_| has_bias), adds.then_some(prior.view()?)];
        check_with_gaps("matmul", &options, &inputs, &recipe)?;

        let (grad_out, prior) = (window(dtype, &[m, n])?, window(wide, &of_b)?);
        let inputs =
            [a, b, Some(grad_out.view()?), adds.then_some(prior.view()?), bias.filter(|_| adds)];
        check_with_gaps("matmul_backward", &options, &inputs, &recipe)
    });
    Ok(())
}
