//! moe_gate: answers worked by hand, from every variant.

use lanefuse::{DType, Device, Layout, MoeGate, Result, Scoring, Tensor, bf16};

use crate::support::{assert_close, assert_error, counting, vector_of, with_each_variant};

pub const TESTS: crate::Tests = tests![
    a_row_of_nan_gets_distinct_experts,
    a_dropped_group_loses_to_negative_keys,
    the_bias_keeps_its_precision,
    vanishing_scores_share_equally,
    padding_and_shared_experts_are_filled_in,
    real_routers_take_a_tuned_variant,
    wrong_routers_are_named,
];

fn expect(
    device: &Device,
    op: &MoeGate,
    logits: &Tensor,
    ids: &[i32],
    weights: &[f64],
) -> Result<()> {
    for (variant, got) in
        with_each_variant(device, "moe_gate", |it| op.clone().variant(it).run(logits))?
    {
        assert_eq!(got.ids.to_vec::<i32>()?, ids, "{variant}");
        assert_close(&got.weights.to_vec()?, weights);
    }
    Ok(())
}

fn sigmoid<'a>(k: usize) -> MoeGate<'a> {
    MoeGate::new(k).scoring(Scoring::Sigmoid)
}

fn a_row_of_nan_gets_distinct_experts(device: &Device) -> Result<()> {
    expect(device, &MoeGate::new(2), &vector_of(device, &[f32::NAN; 8])?, &[0, 1], &[f64::NAN; 2])
}

fn a_dropped_group_loses_to_negative_keys(device: &Device) -> Result<()> {
    let bias = vector_of(device, &[-1.0f32, -1.1, -2.0, -2.0])?;
    expect(
        device,
        &sigmoid(1).bias(&bias).groups(2, 1),
        &vector_of(device, &[0f32; 4])?,
        &[0],
        &[0.5],
    )
}

fn the_bias_keeps_its_precision(device: &Device) -> Result<()> {
    let bias = vector_of(device, &[7.00f32, 7.01])?;
    expect(device, &sigmoid(1).bias(&bias), &vector_of(device, &[bf16::ZERO; 2])?, &[1], &[0.5])
}

fn vanishing_scores_share_equally(device: &Device) -> Result<()> {
    let logits = vector_of(device, &[-200f32; 8])?;
    expect(device, &sigmoid(4).renormalize(true), &logits, &[0, 1, 2, 3], &[0.25; 4])
}

fn padding_and_shared_experts_are_filled_in(device: &Device) -> Result<()> {
    let live_rows = vector_of(device, &[1])?;
    let op = MoeGate::new(1).scale(2.0).shared_experts(1).live_rows(&live_rows);
    expect(device, &op, &counting(device, [2, 2])?, &[1, 2, -1, -1], &[1.462_117, 1.0, 0.0, 0.0])
}

fn real_routers_take_a_tuned_variant(device: &Device) -> Result<()> {
    let variant = |op: MoeGate, shape: [usize; 2]| {
        op.plan(device, &Layout::contiguous(DType::BF16, shape)?).map(|plan| plan.variant())
    };
    for tokens in [1, 100_000] {
        for (experts, k) in [(48, 8), (60, 4), (384, 8), (512, 10), (1023, 32), (1024, 32)] {
            assert_ne!(variant(MoeGate::new(k), [tokens, experts])?, "baseline");
        }
        for (experts, groups, kept) in [(256, 8, 4), (160, 8, 3), (256, 64, 8), (960, 3, 1)] {
            assert_ne!(variant(sigmoid(8).groups(groups, kept), [tokens, experts])?, "baseline");
        }
    }
    Ok(())
}

fn wrong_routers_are_named(device: &Device) -> Result<()> {
    let (logits, op) = (counting(device, [2, 12])?, || MoeGate::new(4));
    assert_error(op().groups(5, 2).run(&logits), &["moe_gate", "groups", "divides", "12", "5"]);
    assert_error(op().groups(4, 1).run(&logits), &["`k`", "3 experts in the kept groups", "4"]);
    assert_error(op().groups(4, 5).run(&logits), &["topk_groups", "4", "5"]);
    assert_error(MoeGate::new(13).run(&logits), &["`k`", "12 experts", "13"]);
    assert_error(
        op().bias(&vector_of(device, &[bf16::ONE; 12])?).run(&logits),
        &["bias", "f32", "bf16"],
    );
    assert_error(op().bias(&counting(device, [11])?).run(&logits), &["bias", "[12]", "[11]"]);
    assert_error(
        op().live_rows(&vector_of(device, &[1, 1])?).run(&logits),
        &["live_rows", "one element"],
    );
    Ok(())
}
