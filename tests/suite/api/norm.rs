//! rms_norm and layer_norm: answers worked by hand, from every variant.

use lanefuse::{DType, Device, LayerNorm, Result, RmsNorm, Tensor, bf16};

use crate::support::{assert_close, assert_error, counting, vector, vector_of, with_each_variant};

pub const TESTS: crate::Tests = tests![
    the_mean_may_dwarf_the_spread,
    a_residual_is_updated_in_place,
    only_what_is_asked_for_is_given,
    wrong_arguments_are_named,
];

/// No f32 holds this row's mean of 2^24 + 1.
fn the_mean_may_dwarf_the_spread(device: &Device) -> Result<()> {
    let x = vector(device, &[16_777_216.0, 16_777_218.0].repeat(4))?;
    let (weight, bias) = (vector(device, &[3.0; 8])?, vector(device, &[1.0; 8])?);
    let op = LayerNorm::new().eps(0.0).bias(&bias).statistics(true);
    let run = |variant| op.clone().variant(variant).run(&x, &weight);
    for (_, got) in with_each_variant(device, "layer_norm", run)? {
        assert_close(&got.y.to_vec()?, &[-2.0, 4.0].repeat(4));
        assert_close(&got.rstd.unwrap().to_vec()?, &[1.0]);
        assert_close(&got.mean.unwrap().to_vec()?, &[16_777_217.0]);
    }
    Ok(())
}

/// The two are the halves of each row of one tensor, so their rows are strided but aligned.
fn a_residual_is_updated_in_place(device: &Device) -> Result<()> {
    let weight = vector(device, &[0.5; 8])?;
    let run = |variant| {
        let rows = [[1f32; 8], [2.0; 8], [-5.0; 8], [1.0; 8]].concat();
        let mut both = Tensor::from_slice(device, &rows, [2, 16])?;
        let [x, residual] = both.view_mut().split_mut(1, [8, 8])?;
        RmsNorm::new().variant(variant).run_in_place(x, &weight, Some(residual))?;
        both.to_vec()
    };
    for (_, got) in with_each_variant(device, "rms_norm", run)? {
        assert_close(&got, &[[0.5; 8], [3.0; 8], [-0.5; 8], [-4.0; 8]].concat());
    }
    Ok(())
}

fn only_what_is_asked_for_is_given(device: &Device) -> Result<()> {
    let (x, weight) = (counting(device, [2, 3, 4])?, counting(device, [4])?);
    let plain = LayerNorm::new().run(&x, &weight)?;
    assert!(plain.sum.is_none() && plain.rstd.is_none() && plain.mean.is_none());
    let plan = LayerNorm::new().plan(device, x.layout(), weight.layout())?;
    assert!(["sum", "rstd", "mean"].iter().all(|name| plan.output(name).is_none()));

    let full = RmsNorm::new().residual(&x).statistics(true).run(&x, &weight)?;
    assert_eq!(full.sum.unwrap().to_vec::<f32>()?[23], 46.0);
    assert_eq!(full.rstd.unwrap().shape(), [2, 3]);
    assert!(full.mean.is_none());
    Ok(())
}

fn wrong_arguments_are_named(device: &Device) -> Result<()> {
    let (x, weight) = (counting(device, [2, 4])?, counting(device, [4])?);
    let zeros = || Tensor::zeros(device, DType::F32, [2, 4]);
    let (mut y, mut sum) = (zeros()?, zeros()?);
    assert_error(RmsNorm::new().run(&x, &x), &["rms_norm", "`weight`", "[4]", "[2, 4]"]);
    assert_error(RmsNorm::new().eps(-1.0).run(&x, &weight), &["eps", "-1"]);
    assert_error(RmsNorm::new().residual(&weight).run(&x, &weight), &["`residual`", "[2, 4]"]);
    let bias = vector_of(device, &[bf16::ONE; 4])?;
    assert_error(LayerNorm::new().bias(&bias).run(&x, &weight), &["layer_norm", "`bias`", "bf16"]);

    let no_residual = RmsNorm::new().run_into(&x, &weight, &mut y, Some(sum.view_mut()), None);
    assert_error(no_residual, &["`sum`", "`residual`"]);
    let asking = RmsNorm::new().statistics(true);
    assert_error(asking.run_into(&x, &weight, &mut y, None, None), &["`rstd`"]);
    let twice = RmsNorm::new().residual(&x).run_in_place(&mut y, &weight, Some(sum.view_mut()));
    assert_error(twice, &["`residual`", "two"]);
    Ok(())
}
