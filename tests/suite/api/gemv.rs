//! gemv, embedding and the ways to give them weights.

use lanefuse::internals::Rng;
use lanefuse::{
    DType, Device, Embedding, Gemv, GluKind, Layout, PackedWeight, Result, Tensor, View, ViewMut,
    Weight, WeightFormat, bf16, f16,
};

use crate::support::{assert_close, assert_error, counting, vector, with_each_variant};

pub const TESTS: crate::Tests = tests![
    each_fusion_takes_its_turn,
    a_slot_without_an_expert_is_zero_whatever_it_is_given,
    weight_and_gate_may_be_parts_of_one_matrix,
    a_packed_weight_serves_any_tokens_and_the_embedding,
    floats_are_packed_as_a_copy,
    a_graph_follows_its_ids,
    each_product_sees_the_weights_that_the_last_one_wrote,
    prepare_leaves_nothing_for_a_capture_to_allocate,
    wrong_arguments_are_named,
    wrong_weights_are_named,
];

/// Rows of q8_0 with a scale of 1/4, and the weights that they stand for.
fn q8_0(rows: usize, columns: usize) -> (Vec<u8>, Vec<f32>) {
    let mut rng = Rng::new(rows as u64);
    let codes: Vec<_> = (0..rows * columns).map(|_| rng.bits() as u8).collect();
    let blocks = codes.chunks(32).flat_map(|it| [&f16::from_f32(0.25).to_le_bytes(), it].concat());
    (blocks.collect(), codes.iter().map(|&code| f32::from(code as i8) / 4.0).collect())
}

/// Tokens that pick one column each, so that a product is a weight whatever is rounded.
fn picking(device: &Device, tokens: usize, columns: usize) -> Result<Tensor> {
    let x: Vec<_> =
        (0..tokens * columns).map(|at| f32::from(at % columns == at / columns % columns)).collect();
    Tensor::from_slice(device, &x, [tokens, columns])
}

/// x normalises to ones, so u = 8 * 0.5 + 1 and v = 8 * 2 - 4, which the limit holds to 3.
fn each_fusion_takes_its_turn(device: &Device) -> Result<()> {
    let filled = |value: f32, shape: &[usize]| {
        Tensor::from_slice(device, &vec![value; shape.iter().product()], shape)
    };
    let (x, norm, weight, gate) =
        (filled(3.0, &[8])?, filled(1.0, &[8])?, filled(0.5, &[1, 8])?, filled(2.0, &[1, 8])?);
    let (bias, gate_bias, residual) =
        (filled(1.0, &[1])?, filled(-4.0, &[1])?, filled(100.0, &[1])?);
    let op = Gemv::new(&weight).rms_norm(&norm, 0.0).bias(&bias).gate(&gate).gate_bias(&gate_bias);
    let op = op.glu(GluKind::SwiGluOai).alpha(0.0).limit(3.0).scale(10.0).residual(&residual);
    for (_, y) in with_each_variant(device, "gemv", |variant| op.clone().variant(variant).run(&x))?
    {
        assert_close(&y.to_vec()?, &[3.0 * 0.5 * (3.0 + 1.0) * 10.0 + 100.0]);
    }
    Ok(())
}

fn a_slot_without_an_expert_is_zero_whatever_it_is_given(device: &Device) -> Result<()> {
    let x = Tensor::from_slice(
        device,
        &[[f32::NAN; 8], [1.0; 8], [f32::INFINITY; 8]].concat(),
        [1, 3, 8],
    )?;
    let (weight, bias) =
        (counting(device, [2, 1, 8])?, Tensor::from_slice(device, &[f32::NAN, 8.0], [2, 1])?);
    // The last would be expert 1 if it were cut to 32 bits.
    let ids = Tensor::from_slice(device, &[-1i64, 1, (1 << 32) + 1], [1, 3])?;
    let shares = Tensor::from_slice(device, &[f32::NAN, 0.5, f32::INFINITY], [1, 3])?;
    let run = |variant| {
        let op = Gemv::new(&weight).bias(&bias).ids(&ids).variant(variant);
        Ok([op.run(&x)?.to_vec::<f32>()?, op.expert_weights(&shares).run(&x)?.to_vec()?].concat())
    };
    for (variant, y) in with_each_variant(device, "gemv", run)? {
        assert_eq!(y, [0.0, 100.0, 0.0, 50.0], "{variant}");
    }
    Ok(())
}

/// x and y are strided too, with rows that stay aligned.
fn weight_and_gate_may_be_parts_of_one_matrix(device: &Device) -> Result<()> {
    let ((bytes, weights), x) = (q8_0(20, 64), picking(device, 6, 64)?);
    let both = Tensor::from_slice(device, &bytes, [20, 68])?;
    let halves = both.view().reshape([2, 10, 68])?;
    let alternate = both.view().reshape([10, 2, 68])?.permute([1, 0, 2])?;
    let x = x.view().reshape([3, 2, 64])?.narrow(1, ..1)?;
    for (parts, step, apart) in [(halves, 1, 10), (alternate, 2, 1)] {
        let [weight, gate] = [0, 1].map(|at| {
            Weight::blocks(
                WeightFormat::Q8_0,
                parts.narrow(0, at..=at).unwrap().reshape([10, 68]).unwrap(),
            )
        });
        let run = |variant| {
            let mut y = Tensor::zeros(device, DType::F32, [3, 1, 16])?;
            let op = Gemv::new(weight).gate(gate).glu(GluKind::SwiGluOai).alpha(0.0).limit(99.0);
            op.variant(variant).run_into(x, y.view_mut().narrow(2, 3..13)?)?;
            y.view().narrow(2, 3..13)?.to_vec::<f32>()
        };
        let weight = |row: usize, token: usize| f64::from(weights[row * 64 + 2 * token]);
        let expected = |at: usize| {
            weight(at % 10 * step + apart, at / 10) / 2.0 * (weight(at % 10 * step, at / 10) + 1.0)
        };
        for (variant, y) in with_each_variant(device, "gemv", run)? {
            assert!(
                (0..30).all(|at| (f64::from(y[at]) - expected(at)).abs() < 1e-3),
                "{variant}: {y:?}"
            );
        }
    }
    Ok(())
}

fn a_packed_weight_serves_any_tokens_and_the_embedding(device: &Device) -> Result<()> {
    let (bytes, weights) = q8_0(19, 96);
    let from_host = PackedWeight::from_bytes(device, WeightFormat::Q8_0, &bytes, [19, 96])?;
    // From an odd address, and out of longer rows.
    let padded: Vec<_> = bytes.chunks(102).flat_map(|row| [&[0], row].concat()).collect();
    let raw = Tensor::from_slice(device, &padded, [19, 103])?;
    let from_device =
        PackedWeight::new(Weight::blocks(WeightFormat::Q8_0, raw.view().narrow(1, 1..)?))?;
    drop(raw);
    for packed in [from_host, from_device] {
        assert_eq!((packed.format(), packed.shape()), (WeightFormat::Q8_0, &[19, 96][..]));
        let ids = Tensor::from_slice(device, &Vec::from_iter(0..19), [19])?;
        assert_eq!(Embedding::new(&packed).run(&ids)?.to_vec::<f32>()?, weights);
        for tokens in [1, 5, 67] {
            let expected: Vec<_> =
                (0..tokens * 19).map(|at| weights[at % 19 * 96 + at / 19].into()).collect();
            assert_close(
                &Gemv::new(&packed).run(&picking(device, tokens, 96)?)?.to_vec()?,
                &expected,
            );
        }
    }
    Ok(())
}

fn floats_are_packed_as_a_copy(device: &Device) -> Result<()> {
    let mut wider = counting(device, [2, 9])?;
    let packed = PackedWeight::new(wider.view().narrow(1, 1..)?)?;
    wider.view_mut().copy_from_slice(&[0f32; 18])?;
    assert_eq!(Gemv::new(&packed).run(&picking(device, 1, 8)?)?.to_vec::<f32>()?, [1.0, 10.0]);
    Ok(())
}

fn a_graph_follows_its_ids(device: &Device) -> Result<()> {
    let (weight, x) = (counting(device, [3, 1, 8])?, picking(device, 2, 8)?);
    let run = |variant| {
        let (mut ids, mut y) = (
            Tensor::zeros(device, DType::U32, [2, 1])?,
            Tensor::zeros(device, DType::F32, [2, 1, 1])?,
        );
        let mut call = || Gemv::new(&weight).ids(&ids).variant(variant).run_into(&x, &mut y);
        call()?;
        let graph = device.capture(call)?;
        ids.view_mut().copy_from_slice(&[2u32, 1])?;
        graph.replay()?;
        y.to_vec::<f32>()
    };
    for (variant, y) in with_each_variant(device, "gemv", run)? {
        assert_eq!(y, [16.0, 9.0], "{variant}");
    }
    Ok(())
}

/// A launch may start before the one ahead has ended, and must still read nothing too early. Each
/// call here doubles a matrix: identity times its transpose, into the other buffer.
fn each_product_sees_the_weights_that_the_last_one_wrote(device: &Device) -> Result<()> {
    const CALLS: usize = 6;
    let identity = picking(device, 8, 8)?;
    let run = |variant| {
        let mut matrices = [counting(device, [8, 8])?, counting(device, [8, 8])?];
        let mut calls = || {
            for _ in 0..CALLS {
                let [from, to] = &mut matrices;
                Gemv::new(&*from).scale(2.0).variant(variant).run_into(&identity, to)?;
                matrices.reverse();
            }
            Ok(())
        };
        calls()?;
        device.capture(calls)?.replay()?;
        matrices[0].to_vec::<f32>()
    };
    for (variant, y) in with_each_variant(device, "gemv", run)? {
        assert_eq!(y, Vec::from_iter((0..64).map(|at| (at << (2 * CALLS)) as f32)), "{variant}");
    }
    Ok(())
}

fn prepare_leaves_nothing_for_a_capture_to_allocate(device: &Device) -> Result<()> {
    let packed = PackedWeight::from_bytes(device, WeightFormat::Q8_0, &q8_0(4, 32).0, [4, 32])?;
    let (x, mut y) = (picking(device, 40, 32)?, Tensor::zeros(device, DType::F32, [40, 4])?);
    let plan = Gemv::new(&packed).prepare(device, x.layout())?;
    assert_eq!(plan.output("y"), Some(y.layout()));
    let mut call = |tokens| {
        Gemv::new(&packed)
            .run_into(x.view().narrow(0, ..tokens)?, y.view_mut().narrow(0, ..tokens)?)
    };
    device.capture(|| [1, 3, 17, 40].into_iter().try_for_each(&mut call))?.replay()
}

fn wrong_arguments_are_named(device: &Device) -> Result<()> {
    let (weight, mut x) = (counting(device, [8, 8])?, counting(device, [1, 8])?);
    let (short, op) = (vector(device, &[0.0; 7])?, || Gemv::new(&weight));
    assert_error(op().bias(&short).run(&x), &["gemv", "`bias`", "[8]", "[7]"]);
    assert_error(op().run(&short), &["`x`", "rows of 8"]);
    assert_error(op().gate_bias(&short).run(&x), &["`gate`", "`gate_bias`"]);
    assert_error(op().norm_bias(&short).run(&x), &["`norm_weight`"]);
    assert_error(op().gate(&weight).gelu(lanefuse::GeluKind::Tanh).run(&x), &["`gelu`", "`gate`"]);
    assert_error(op().out_type(DType::BF16).run(&x), &["`out_type`", "bf16"]);
    assert_error(op().limit(-1.0).run(&x), &["`limit`", "-1"]);
    assert_error(
        op().residual(&x).accumulate_into(&x, &mut counting(device, [1, 8])?),
        &["`residual`", "accumulate"],
    );
    let ids = Tensor::zeros(device, DType::I32, [3, 2])?;
    assert_error(op().ids(&ids).run(&x), &["`weight`", "[E, N, K]"]);
    assert_error(Gemv::new(&counting(device, [2, 8, 8])?).ids(&ids).run(&x), &["`ids`", "[3, 2]"]);
    assert_error(
        Embedding::new(&weight).positions(&ids).run(&ids),
        &["embedding", "`position_weight`"],
    );

    let (start, layout) = (x.view_mut().as_mut_ptr(), Layout::contiguous(DType::F32, [1, 8])?);
    // SAFETY: both are the tensor's own elements, and the call is refused before it touches them.
    let (as_x, as_y) = unsafe {
        (View::from_raw(device, start, layout)?, ViewMut::from_raw(device, start, layout)?)
    };
    assert_error(op().run_into(as_x, as_y), &["`y`", "shares elements with `x`"]);
    Ok(())
}

fn wrong_weights_are_named(device: &Device) -> Result<()> {
    let ((bytes, _), x) = (q8_0(2, 32), picking(device, 1, 32)?);
    let (raw, format) = (Tensor::from_slice(device, &bytes, [2, 34])?, WeightFormat::Q8_0);
    assert_error(Gemv::new(&raw).run(&x), &["`weight`", "`weight_format`"]);
    assert_error(
        Gemv::new(Weight::blocks(WeightFormat::Q4K, &raw)).run(&x),
        &["q4_k", "144 bytes"],
    );
    assert_error(Gemv::new(Weight::blocks(format, &x)).run(&x), &["u8", "q8_0"]);
    let packed = PackedWeight::new(Weight::blocks(format, &raw))?;
    assert_error(
        Gemv::new(&packed).gate(Weight::blocks(format, &raw)).run(&x),
        &["`gate`", "packed", "raw"],
    );
    let halves = Tensor::from_slice(device, &[bf16::ONE; 32], [1, 32])?;
    assert_error(Gemv::new(&x).gate(&halves).run(&x), &["`gate`", "f32", "bf16"]);

    let pack = |bytes, shape: &[usize]| PackedWeight::from_bytes(device, format, bytes, shape);
    assert_error(pack(&bytes[1..], &[2, 32]), &["PackedWeight", "68 bytes", "67"]);
    assert_error(pack(&bytes, &[2, 33]), &["`shape`", "32 weights"]);
    assert_error(pack(&bytes, &[64]), &["[N, K]"]);
    assert_error(pack(&bytes, &[]), &["`shape`"]);
    assert!(pack(&bytes, &[usize::MAX, usize::MAX / 32 * 32]).is_err());
    assert_error(PackedWeight::new(&raw), &["`weight`", "no format"]);
    assert_error(PackedWeight::new(&packed), &["`weight`", "packed"]);
    Ok(())
}
