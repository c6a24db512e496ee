//! Every variant against the reference, on random shapes, strides and bits.

pub mod optimiser;
mod rig;
pub mod rows_backward;
pub mod transformer;

use lanefuse::internals::{HostTensor, Rng, Value};
use lanefuse::{DType, Device, Result};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use self::rig::*;

pub const TESTS: crate::Tests = tests![
    softmax_topk_meets_its_reference,
    sample_meets_its_reference,
    topk_per_row_meets_its_reference,
    moe_gate_meets_its_reference,
    gated_rmsnorm_quant_meets_its_reference,
    mingru_meets_its_reference,
    add_meets_its_reference
];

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
