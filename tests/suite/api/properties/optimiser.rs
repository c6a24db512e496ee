//! The optimiser's ops, and the plain ones that come with them.

use lanefuse::internals::{HostTensor, Rng, Value};
use lanefuse::{DType, Device, Result};
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::rig::*;

pub const TESTS: crate::Tests =
    tests![adamw_meets_its_reference, copies_meet_their_reference, sums_meet_their_reference];

fn adamw_meets_its_reference(device: &Device) -> Result<()> {
    let types = (select(FLOATS), select(&[None, Some(DType::F16), Some(DType::BF16)]));
    let settings = (0..50usize, 0..40usize, 0..3000i64, select(&["nearest", "stochastic"]));
    for_all((types, shapes(), settings, vector_recipes()), |(types, shape, settings, recipe)| {
        let (len, (offset, segments, taken, rounding)) = (shape[shape.len() - 1], settings);
        let (mut window, mut rng) = (windows(device, &recipe), Rng::new(recipe.seed));
        let [params, m, grads] =
            [DType::F32, DType::F32, types.0].map(|it| window(it, &[len]).unwrap());
        let working = types.1.map(|dtype| window(dtype, &[len])).transpose()?;
        let mut ends: Vec<_> = (0..segments).map(|_| rng.below(offset + len + 2) as i64).collect();
        ends.sort_unstable();
        let [v, step, ends, decays] = [
            HostTensor::new(DType::F32, &[len], (0..len).map(|_| rng.normal().powi(2))),
            HostTensor::integers(DType::I64, &[], [taken]),
            HostTensor::integers(DType::I32, &[segments], ends),
            HostTensor::new(DType::F32, &[segments], (0..segments).map(|_| rng.uniform() as f32)),
        ]
        .map(|it| it.upload(device).unwrap());

        let [params, grads, m] = [&params, &grads, &m].map(|it| it.view().ok());
        let [v, step, ends, decays] = [&v, &step, &ends, &decays].map(|it| Some(it.view()));
        let working = working.as_ref().map(Window::view).transpose()?;
        let numbers = [0.05, 0.9, 0.95, 1e-8, 0.1].map(Value::Float);
        let options =
            [&numbers[..], &[rounding.into(), Value::Int(recipe.seed.into()), offset.into()]];
        let inputs = [params, grads, m, v, step, working, ends, decays];
        check_with_gaps("adamw", &options.concat(), &inputs, &recipe)
    });
    Ok(())
}

fn copies_meet_their_reference(device: &Device) -> Result<()> {
    let options = (select(FLOATS), select(&["nearest", "stochastic"]), any::<[u32; 3]>());
    for_all((select(FLOATS), shapes(), options, recipes()), |(dtype, shape, options, recipe)| {
        let (x, (out_type, rounding, key)) =
            (Window::new(device, dtype, &shape, &recipe)?, options);
        let [seed, step, offset] = key.map(|it| Value::Int(it.into()));
        let options = [out_type.name().into(), rounding.into(), seed, step, offset];
        check("copy", &options, &[x.view()?], &recipe)?;
        check("fill", &[0.3.into(), Value::Unset, Value::Unset], &[x.view()?], &recipe)?;
        check("scale", &[0.3.into()], &[x.view()?], &recipe)
    });
    Ok(())
}

fn sums_meet_their_reference(device: &Device) -> Result<()> {
    let problems =
        ([select(FLOATS), select(FLOATS)], shapes(), any::<[Index; 2]>(), vector_recipes());
    for_all(problems, |([dtype, out_type], shape, axes, recipe)| {
        let x = Window::new(device, dtype, &shape, &recipe)?;
        let [one, other] = axes.map(|it| it.index(shape.len() + 1));
        let options =
            [one.min(other).into(), one.max(other).into(), 0.7.into(), out_type.name().into()];
        check("sum", &options, &[x.view()?], &recipe)?;

        let any_bits = Recipe { filling: Filling::AnyBits, ..recipe.clone() };
        for grads in [x, Window::new(device, dtype, &shape, &any_bits)?] {
            check("grad_norm", &[1.0.into(), 0.25.into()], &[grads.view()?], &recipe)?;
        }
        Ok(())
    });
    Ok(())
}
