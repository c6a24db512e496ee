//! cross_entropy, and the backward ops of the norms, gelu and embedding.

use lanefuse::{
    CrossEntropy, DType, Device, EmbeddingBackward, GeluBackward, GeluKind, LayerNorm,
    LayerNormBackward, Result, RmsNormBackward, Tensor, bf16,
};

use crate::support::*;

pub const TESTS: crate::Tests = tests![
    cross_entropy_meets_a_case_worked_by_hand,
    a_replay_reads_the_new_scale_and_targets,
    cross_entropy_names_wrong_arguments,
    a_norm_adds_to_the_residual_and_the_priors,
    sums_take_their_type_from_the_caller,
    backward_ops_name_wrong_arguments,
    an_embedding_leaves_other_rows_alone,
];

/// The second row is ignored, and the third has no such class.
fn cross_entropy_meets_a_case_worked_by_hand(device: &Device) -> Result<()> {
    let rows = [[1000.0, 1001.0, 1002.0, f32::NAN], [f32::NAN; 4], [0.0; 4]].concat();
    let targets = vector_of(device, &[2i64, -100, 3])?;
    let run = |variant| {
        let (mut logits, mut loss) =
            (Tensor::from_slice(device, &rows, [3, 4])?, counting(device, [3])?);
        let op = CrossEntropy::new().classes(3).grad_scale(2.0).variant(variant);
        op.run_in_place(&mut logits, &targets, &mut loss)?;
        Ok((loss.to_vec()?, logits.to_vec()?))
    };
    for (_, (loss, gradient)) in with_each_variant(device, "cross_entropy", run)? {
        let nan = f64::NAN;
        assert_close(&loss, &[0.407606, 0.0, nan]);
        let expected = [[0.180061, 0.489457, -0.669518, 0.0], [0.0; 4], [nan, nan, nan, 0.0]];
        assert_close(&gradient, &expected.concat());
    }
    Ok(())
}

fn a_replay_reads_the_new_scale_and_targets(device: &Device) -> Result<()> {
    let zeros = |shape: &[usize]| Tensor::zeros(device, DType::F32, shape);
    let (logits, mut loss, mut gradient) = (zeros(&[1, 2])?, zeros(&[1])?, zeros(&[1, 2])?);
    let (mut scale, mut targets) = (zeros(&[])?, vector_of(device, &[0])?);
    let op = CrossEntropy::new().grad_scale(0.5).grad_scales(&scale);
    op.prepare(device, logits.layout(), targets.layout())?;
    let graph =
        device.capture(|| op.run_into(&logits, &targets, &mut loss, Some(gradient.view_mut())))?;
    scale.view_mut().copy_from_slice(&[12f32])?;
    targets.view_mut().copy_from_slice(&[1])?;
    graph.replay()?;
    assert_close(&gradient.to_vec()?, &[3.0, -3.0]);
    Ok(())
}

fn cross_entropy_names_wrong_arguments(device: &Device) -> Result<()> {
    let (logits, targets) = (counting(device, [2, 4])?, vector_of(device, &[0, 1])?);
    let op = CrossEntropy::new;
    assert!(op().run(&logits, &targets)?.grad_logits.is_none());
    assert_error(op().classes(5).run(&logits, &targets), &["cross_entropy", "`classes`", "4", "5"]);
    assert_error(op().classes(0).run(&logits, &targets), &["`classes`", "0"]);
    assert_error(op().run(&logits, targets.view().narrow(0, ..1)?), &["`targets`", "[2]", "[1]"]);
    assert_error(op().run(&logits, &logits), &["`targets`", "i32"]);
    assert_error(op().grad_scales(&logits).run(&logits, &targets), &["`grad_scale`", "[2]"]);
    let asking =
        op().grad_logits(true).run_into(&logits, &targets, &mut counting(device, [2])?, None);
    assert_error(asking, &["`grad_logits`"]);
    Ok(())
}

/// Each row normalises to -1 and 1 in turn, with a scale of 1/2.
fn a_norm_adds_to_the_residual_and_the_priors(device: &Device) -> Result<()> {
    let rows = |row: [f32; 4]| Tensor::from_slice(device, &row.repeat(4), [2, 8]);
    let (x, grad_y) = (rows([1.0, 5.0, 1.0, 5.0])?, rows([8.0, 0.0, 0.0, 0.0])?);
    let ones = || vector(device, &[1.0; 8]);
    let weight = ones()?;
    let forward = LayerNorm::new().eps(0.0).statistics(true).run(&x, &weight)?;
    let (rstd, mean) = forward.rstd.zip(forward.mean).unwrap();
    let run = |variant| {
        let (mut residual, mut sums) = (rows([10.0; 4])?, [ones()?, ones()?, ones()?]);
        let [of_weight, of_bias, of_columns] = sums.each_mut().map(|it| Some(it.view_mut()));
        let op =
            LayerNormBackward::new(&x, &weight, &rstd, &mean).accumulate(true).variant(variant);
        op.run_in_place(&grad_y, &mut residual, of_weight, of_bias, of_columns)?;
        [residual].iter().chain(&sums).map(Tensor::to_vec).collect::<Result<Vec<_>>>()
    };
    for (_, got) in with_each_variant(device, "layer_norm_backward", run)? {
        assert_close(&got[0], &[12.0, 10.0, 8.0, 10.0].repeat(4));
        assert_close(&got[1], &[-15.0, 1.0, 1.0, 1.0].repeat(2));
        assert_close(&got[2], &[17.0, 1.0, 1.0, 1.0].repeat(2));
        assert_close(&got[3], &[25.0, 21.0, 17.0, 21.0].repeat(2));
    }
    Ok(())
}

fn sums_take_their_type_from_the_caller(device: &Device) -> Result<()> {
    let x = Tensor::from_slice(device, &[bf16::from_f32(16.0); 257], [257, 1])?;
    let op = GeluBackward::new(GeluKind::Exact);
    assert!(op.run(&x, &x)?.column_sums.is_none());
    assert!(op.plan(device, x.layout())?.output("column_sums").is_none());
    let narrow = op.clone().column_sums(true).run(&x, &x)?;
    assert_eq!(narrow.column_sums.unwrap().to_vec::<bf16>()?, [bf16::from_f32(4096.0)]);

    let (mut gradient, mut wide) = (narrow.x, vector(device, &[f32::NAN])?);
    op.run_in_place(&x, &mut gradient, Some(wide.view_mut()))?;
    assert_eq!(wide.to_vec::<f32>()?, [4112.0]);

    let (weight, rstd) = (vector(device, &[1.0])?, counting(device, [257])?);
    let gradients = RmsNormBackward::new(&x, &weight, &rstd).run(&x)?;
    assert_eq!([gradients.x.dtype(), gradients.weight.dtype()], [DType::BF16, DType::F32]);
    assert!(gradients.bias.is_none() && gradients.column_sums.is_none());
    Ok(())
}

fn backward_ops_name_wrong_arguments(device: &Device) -> Result<()> {
    let (x, weight, rstd) =
        (counting(device, [2, 4])?, counting(device, [4])?, counting(device, [2])?);
    let (mut rows, mut short) = (counting(device, [2, 4])?, counting(device, [3])?);
    let norm = || RmsNormBackward::new(&x, &weight, &rstd);
    assert_error(norm().run(&weight), &["rms_norm_backward", "`grad_y`", "[2, 4]"]);
    assert_error(norm().grad_type(DType::F16).run(&x), &["`grad_type`", "f16"]);
    assert_error(norm().accumulate(true).run(&x), &["`accumulate`", "run_into"]);
    assert_error(norm().column_sums(true).run_into(&x, None, None, None), &["`column_sums`"]);
    assert_error(
        norm().run_into(&x, None, Some(short.view_mut()), None),
        &["`grad_weight`", "[4]"],
    );
    assert_error(
        norm().grad_sum(&x).run_in_place(&x, &mut rows, None, None),
        &["`grad_sum`", "two"],
    );
    assert_error(LayerNormBackward::new(&x, &weight, &rstd, &weight).run(&x), &["`mean`", "[2]"]);
    assert_error(
        GeluBackward::new(GeluKind::Tanh).run(&x, &weight),
        &["gelu_backward", "`grad_y`"],
    );

    let (ids, table) = (vector_of(device, &[0, 1])?, || EmbeddingBackward::new(3));
    assert_error(table().run(&ids, &weight), &["embedding_backward", "`grad_y`", "[2]"]);
    assert_error(table().positions(&ids).run(&ids, &x), &["`position_count`", "`positions`"]);
    assert_error(
        table().run_into(&ids, &x, Some(rows.view_mut()), None),
        &["`grad_weight`", "[3, 4]"],
    );
    assert_error(table().run_into(&ids, &x, None, Some(rows.view_mut())), &["`position_count`"]);
    Ok(())
}

/// Rewriting the untouched row would turn its -0 into 0.
fn an_embedding_leaves_other_rows_alone(device: &Device) -> Result<()> {
    let ids = Tensor::from_slice(device, &[2i64, 0, 2, 1 << 32], [2, 2])?;
    let rows = [1.0, 2.0, 4.0, 8.0].map(|it| [bf16::from_f32(it); 8]).concat();
    let grad_y = Tensor::from_slice(device, &rows, [2, 2, 8])?;
    let run = |variant| {
        let table =
            || Tensor::from_slice(device, &[[1f32; 8], [-0.0; 8], [1.0; 8]].concat(), [3, 8]);
        let (mut of_tokens, mut of_places) = (table()?, table()?);
        let op = EmbeddingBackward::new(3).position_count(3).scale(10.0).accumulate(true);
        let tables = (Some(of_tokens.view_mut()), Some(of_places.view_mut()));
        op.variant(variant).run_into(&ids, &grad_y, tables.0, tables.1)?;
        Ok([of_tokens.to_vec::<f32>()?, of_places.to_vec()?])
    };
    for (_, [of_tokens, of_places]) in with_each_variant(device, "embedding_backward", run)? {
        assert_eq!(of_tokens, [[21.0; 8], [0.0; 8], [51.0; 8]].concat());
        assert!(of_tokens[8..16].iter().all(|it| it.is_sign_negative()));
        assert_eq!(of_places, [[6.0; 8], [2.0; 8], [1.0; 8]].concat());
    }
    Ok(())
}
