//! mingru and its backward: what ties calls together, from every variant.

use lanefuse::internals::Rng;
use lanefuse::{DType, Device, MinGru, Result, Tensor};

use crate::support::{assert_error, with_each_variant};

pub const TESTS: crate::Tests = tests![
    rollout_steps_equal_one_scan,
    gradients_do_not_depend_on_the_checkpoints,
    a_reset_clears_even_a_nan,
    forward_keeps_one_f32_a_channel_and_interval,
    wrong_arguments_are_named,
];

fn normal<const RANK: usize>(device: &Device, shape: [usize; RANK], seed: u64) -> Result<Tensor> {
    let mut rng = Rng::new(seed);
    let values: Vec<_> = (0..shape.iter().product()).map(|_: usize| 2.0 * rng.normal()).collect();
    Tensor::from_slice(device, &values, shape)
}

#[track_caller]
fn assert_alike(got: &Tensor, expected: &Tensor, context: &str) {
    let [got, expected] = [got, expected].map(|it| it.to_vec::<f32>().unwrap());
    let is_close = |(a, b): (&f32, &f32)| (a - b).abs() <= 2e-5 * (1.0 + b.abs());
    assert!(got.iter().zip(&expected).all(is_close), "{context}: {got:?}, not {expected:?}");
}

fn rollout_steps_equal_one_scan(device: &Device) -> Result<()> {
    let [batch, steps, channels] = [2, 35, 8];
    let combined = normal(device, [batch, steps, 3 * channels], 1)?;
    let x = normal(device, [batch, steps, channels], 2)?;
    let flags: Vec<_> = (0..batch * steps).map(|at| u8::from(at % 23 == 0)).collect();
    let resets = Tensor::from_slice(device, &flags, [batch, steps])?;

    let (start, mut state) =
        (normal(device, [batch, channels], 3)?, normal(device, [batch, channels], 3)?);
    let mut y = Tensor::zeros(device, DType::F32, x.shape())?;
    for t in 0..steps {
        let [combined, x, resets] = [&combined, &x, &resets].map(|it| it.view().narrow(1, t..=t));
        let y = y.view_mut().narrow(1, t..=t)?;
        MinGru::new().x(x?).resets(resets?).run_in_place(combined?, y, &mut state, None)?;
    }
    let layer = MinGru::new().x(&x).resets(&resets).state(&start);
    let scan = |variant| layer.clone().variant(variant).run(&combined);
    for (variant, scanned) in with_each_variant(device, "mingru", scan)? {
        assert_alike(&scanned.y, &y, variant);
        assert_alike(&scanned.final_state, &state, variant);
    }
    Ok(())
}

fn gradients_do_not_depend_on_the_checkpoints(device: &Device) -> Result<()> {
    let (combined, grad_y) = (normal(device, [1, 41, 16], 1)?, normal(device, [1, 41, 8], 2)?);
    let state = normal(device, [1, 8], 3)?;
    let unsaved = MinGru::new().state(&state).backward().run(&combined, &grad_y)?;
    assert!(unsaved.x.is_none());
    for interval in [1, 2, 3, 4, 16, 32, 40, 41, usize::MAX >> 1] {
        let layer = MinGru::new().checkpoint_interval(interval);
        let saved = layer.clone().state(&state).checkpoints(true).run(&combined)?.checkpoints;
        // The state is left out, since the first checkpoint holds it.
        let backward = layer.backward().checkpoints(saved.as_ref().unwrap());
        let run = |variant| backward.clone().variant(variant).run(&combined, &grad_y);
        for (variant, got) in with_each_variant(device, "mingru_backward", run)? {
            assert_alike(&got.combined, &unsaved.combined, &format!("{variant}, {interval}"));
            assert_alike(&got.state, &unsaved.state, &format!("{variant}, {interval}"));
        }
    }
    Ok(())
}

fn a_reset_clears_even_a_nan(device: &Device) -> Result<()> {
    // Each step is halfway to a g of 1.
    let combined = Tensor::from_slice(device, &[0.5f32, 0.0].repeat(3), [1, 3, 2])?;
    let state = Tensor::from_slice(device, &[f32::NAN], [1, 1])?;
    let resets = Tensor::from_slice(device, &[0u8, 7, 0], [1, 3])?;
    let run = |variant| MinGru::new().state(&state).resets(&resets).variant(variant).run(&combined);
    for (variant, got) in with_each_variant(device, "mingru", run)? {
        assert_eq!(format!("{:?}", got.y.to_vec::<f32>()?), "[NaN, 0.5, 0.75]", "{variant}");
    }
    Ok(())
}

fn forward_keeps_one_f32_a_channel_and_interval(device: &Device) -> Result<()> {
    let combined = normal(device, [3, 9, 8], 1)?;
    assert!(MinGru::new().run(&combined)?.checkpoints.is_none());
    assert!(MinGru::new().plan(device, combined.layout())?.output("checkpoints").is_none());
    let kept = MinGru::new().checkpoints(true).checkpoint_interval(4).run(&combined)?.checkpoints;
    assert_eq!(
        kept.as_ref().map(|it| (it.dtype(), it.shape())),
        Some((DType::F32, &[3, 3, 4][..]))
    );
    Ok(())
}

fn wrong_arguments_are_named(device: &Device) -> Result<()> {
    let (combined, x) = (normal(device, [2, 40, 9], 1)?, normal(device, [2, 40, 3], 2)?);
    let (state, layer) = (normal(device, [2, 3], 3)?, MinGru::new().x(&x));
    assert_error(MinGru::new().run(&combined), &["mingru: `combined`", "2H", "without `x`"]);
    assert_error(layer.run(&state), &["`combined`", "[B, T, 3H]", "[2, 3]"]);
    assert_error(MinGru::new().x(&combined).run(&combined), &["`x`", "[2, 40, 3]", "[2, 40, 9]"]);
    assert_error(layer.clone().state(&x).run(&combined), &["`state`", "f32 [2, 3]"]);
    assert_error(layer.clone().resets(&state).run(&combined), &["`resets`", "u8"]);
    assert_error(
        layer.clone().checkpoint_interval(0).run(&combined),
        &["checkpoint_interval", "0"],
    );

    let (mut y, mut h) = (normal(device, [2, 40, 3], 4)?, normal(device, [2, 3], 5)?);
    let twice = layer.clone().state(&state).run_in_place(&combined, &mut y, &mut h, None);
    assert_error(twice, &["`state`", "two"]);
    let unsaved = layer.clone().checkpoints(true).run_into(&combined, &mut y, &mut h, None);
    assert_error(unsaved, &["`checkpoints`", "none"]);

    let saved = layer.clone().checkpoints(true).checkpoint_interval(4).run(&combined)?.checkpoints;
    let other_interval = layer.backward().checkpoints(saved.as_ref().unwrap()).run(&combined, &x);
    assert_error(other_interval, &["mingru_backward: `checkpoints`", "checkpoint_interval"]);
    assert_error(layer.backward().run(&combined, &combined), &["`grad_y`", "[2, 40, 3]"]);
    let paper = combined.view().narrow(2, ..6)?;
    let needless = MinGru::new().backward().run_into(paper, &x, None, Some(y.view_mut()), None);
    assert_error(needless, &["`grad_x`", "no `x`"]);
    Ok(())
}
