//! Answers worked by hand, from every variant.

use lanefuse::{Add, DType, Device, Result, SoftmaxOutput, SoftmaxTopK, Tensor, bf16};
use lanefuse_tests::variants;

use crate::support::{assert_close, counting, vector, with_each_variant};

pub const TESTS: crate::Tests = tests![
    large_logits_do_not_overflow,
    masked_columns_follow_in_order,
    nan_ranks_last_and_spoils_its_row,
    options_change_the_outputs,
    no_rows_give_empty_outputs,
    add_broadcasts_and_scales,
];

fn expect_top(device: &Device, row: &[f32], indices: &[i32], probs: &[f64]) -> Result<()> {
    let logits = vector(device, row)?;
    let run = |variant| SoftmaxTopK::new(indices.len()).variant(variant).run(&logits);
    for (variant, top) in with_each_variant(device, "softmax_topk", run)? {
        assert_eq!(top.indices.to_vec::<i32>()?, indices, "{variant}");
        assert_close(&top.probs.to_vec()?, probs);
    }
    Ok(())
}

fn large_logits_do_not_overflow(device: &Device) -> Result<()> {
    expect_top(device, &[1000.0, 1001.0, 1002.0], &[2, 1], &[0.66524, 0.24473])
}

fn masked_columns_follow_in_order(device: &Device) -> Result<()> {
    for (open, indices) in [(1, [1, 0, 2]), (31_999, [31_999, 0, 1])] {
        let mut row = vec![f32::NEG_INFINITY; 32_000];
        row[open] = 0.0;
        expect_top(device, &row, &indices, &[1.0, 0.0, 0.0])?;
    }
    Ok(())
}

fn nan_ranks_last_and_spoils_its_row(device: &Device) -> Result<()> {
    expect_top(device, &[-1.0, f32::NAN, 2.0], &[2], &[f64::NAN])
}

fn options_change_the_outputs(device: &Device) -> Result<()> {
    // At temperature 2 the weights are 1, e^2 and e.
    let logits = Tensor::from_slice(device, &[0.0, 4.0, 2.0].map(bf16::from_f32), [1, 1, 3])?;
    for (output, probs) in [
        (SoftmaxOutput::Probs, [0.66524, 0.24473]),
        (SoftmaxOutput::Logprobs, [-0.40761, -1.40761]),
        (SoftmaxOutput::Renormalized, [0.73106, 0.26894]),
    ] {
        let op = SoftmaxTopK::new(2).temperature(2.0).output(output).index_type(DType::I64);
        let top = op.run(&logits)?;
        assert_eq!(top.probs.shape(), [1, 1, 2]);
        assert_eq!(top.indices.to_vec::<i64>()?, [1, 2]);
        assert_close(&top.probs.to_vec()?, &probs);
    }
    Ok(())
}

fn no_rows_give_empty_outputs(device: &Device) -> Result<()> {
    let nothing = counting(device, [0, 5])?;
    let top = SoftmaxTopK::new(2).run(&nothing)?;
    assert_eq!((top.probs.shape(), top.indices.to_vec::<i32>()?), (&[0, 2][..], vec![]));
    assert_eq!(Add::new().run(&nothing, &counting(device, [5])?)?.shape(), [0, 5]);
    Ok(())
}

fn add_broadcasts_and_scales(device: &Device) -> Result<()> {
    let (column, row) = (counting(device, [2, 1])?, vector(device, &[10.0, 20.0, 30.0])?);
    for variant in variants(device, "add") {
        let sum = Add::new().alpha(-0.5).variant(variant).run(&column, &row)?;
        assert_eq!(sum.shape(), [2, 3]);
        assert_eq!(sum.to_vec::<f32>()?, [-5.0, -10.0, -15.0, -4.0, -9.0, -14.0], "{variant}");
    }
    Ok(())
}
