//! cross_entropy, and the backward ops of the norms, gelu and embedding.

use lanefuse::internals::Value;
use lanefuse::{DType, Device, LayerNorm, Result, RmsNorm};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::rig::*;

pub const TESTS: crate::Tests = tests![
    cross_entropy_meets_its_reference,
    norm_gradients_meet_their_reference,
    gelu_gradients_meet_their_reference,
    embedding_gradients_meet_their_reference
];

fn cross_entropy_meets_its_reference(device: &Device) -> Result<()> {
    let options = (any::<Index>(), select(&[1.0f32, -0.01]), any::<[bool; 2]>());
    for_all((select(FLOATS), shapes(), options, [recipes(), recipes()]), |problem| {
        let (dtype, shape, (pick, scale, [has_scales, is_alike]), [of_logits, other]) = problem;
        let (&columns, leading) = shape.split_last().unwrap();
        let classes = columns - pick.index(columns.min(50));
        let logits = Window::new(device, dtype, &shape, &of_logits)?;
        let targets = places(device, leading, classes, other.seed)?;
        let normal = Recipe { filling: Filling::Normal, ..other };
        let scales = Window::new(device, DType::F32, leading, &normal)?;
        let inputs = [logits.view()?, targets.view(), scales.view()?];
        let options = [classes.into(), Value::Int(-1), scale.into()];
        // The tuned kernels need the gradient to be as misaligned as the logits.
        let of_outputs = if is_alike { &of_logits } else { &other };
        check("cross_entropy", &options, &inputs[..2 + usize::from(has_scales)], of_outputs)
    });
    Ok(())
}

fn norm_gradients_meet_their_reference(device: &Device) -> Result<()> {
    for_all((select(FLOATS), shapes(), any::<[bool; 4]>(), vector_recipes()), |problem| {
        let (dtype, mut shape, [is_centred, has_residual, accumulates, is_round], recipe) = problem;
        let columns = shape.pop().unwrap().next_multiple_of(if is_round { 8 } else { 1 });
        let (shape, mut window) = ([shape, vec![columns]].concat(), windows(device, &recipe));
        let [x, grad_y, grad_sum] = [(); 3].map(|()| window(dtype, &shape).unwrap());
        let (weight, prior) = (window(dtype, &[columns])?, window(DType::F32, &[columns])?);
        let (x, weight) = (x.view()?, weight.view()?);
        let (op, saved) = match is_centred {
            true => ("layer_norm_backward", LayerNorm::new().statistics(true).run(x, weight)?),
            false => ("rms_norm_backward", RmsNorm::new().statistics(true).run(x, weight)?),
        };
        let [rstd, mean] = [&saved.rstd, &saved.mean].map(|it| it.as_ref().map(|it| it.view()));
        let (grad_y, grad_sum) = (Some(grad_y.view()?), has_residual.then_some(grad_sum.view()?));
        let prior = accumulates.then_some(prior.view()?);
        let inputs = [Some(x), Some(weight), rstd, grad_y, grad_sum, prior, prior, mean, prior];
        check_with_gaps(op, &[Value::Unset, true.into()], &inputs, &recipe)
    });
    Ok(())
}

fn gelu_gradients_meet_their_reference(device: &Device) -> Result<()> {
    let options = (select(&["exact", "tanh"]), any::<[bool; 2]>());
    for_all((select(FLOATS), shapes(), options, vector_recipes()), |problem| {
        let (dtype, shape, (kind, [has_sums, accumulates]), recipe) = problem;
        let mut window = windows(device, &recipe);
        let (x, grad_y) = (window(dtype, &shape)?, window(dtype, &shape)?);
        let prior = window(DType::F32, &shape[shape.len() - 1..])?;
        let inputs = [x.view()?, grad_y.view()?, prior.view()?];
        let options = [kind.into(), Value::Unset, has_sums.into()];
        check("gelu_backward", &options, &inputs[..2 + usize::from(accumulates)], &recipe)
    });
    Ok(())
}

fn embedding_gradients_meet_their_reference(device: &Device) -> Result<()> {
    let tables = (select(&[1usize, 3, 40, 300]), 0..20usize, select(&[1usize, 8, 13, 24]));
    let problems = (select(FLOATS), vec(1..20usize, 0..3), tables, any::<[bool; 2]>());
    for_all((problems, vector_recipes()), |(problem, recipe)| {
        let (dtype, shape, (vocabulary, count, columns), [has_positions, accumulates]) = problem;
        let mut window = windows(device, &recipe);
        let ids = places(device, &shape, vocabulary, recipe.seed)?;
        let positions = places(device, &shape, count, !recipe.seed)?;
        let grad_y = window(dtype, &[shape, vec![columns]].concat())?;
        let priors = [vocabulary, count].map(|rows| window(DType::F32, &[rows, columns]).unwrap());
        let inputs = [
            Some(ids.view()),
            Some(grad_y.view()?),
            has_positions.then_some(positions.view()),
            accumulates.then_some(priors[0].view()?),
            accumulates.then_some(priors[1].view()?),
        ];
        let options = [vocabulary.into(), count.into(), 0.7.into(), Value::Unset];
        check_with_gaps("embedding_backward", &options, &inputs, &recipe)
    });
    Ok(())
}
