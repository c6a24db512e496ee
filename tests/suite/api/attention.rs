//! The attention ops: answers worked by hand, and a decoder's step in a graph.

use lanefuse::internals::Rng;
use lanefuse::{
    Attention, AttentionBackward, AttentionDecode, CacheWrite, DType, Device, Result, Rope, Tensor,
    bf16,
};

use crate::support::{assert_close, assert_error, counting, vector, vector_of, with_each_variant};

pub const TESTS: crate::Tests = tests![
    the_last_query_is_at_the_last_key,
    lengths_are_clamped_and_hide_the_rest,
    replayed_steps_equal_a_whole_prompt,
    gradients_share_a_buffer_and_keep_a_bad_head_to_itself,
    wrong_arguments_are_named,
];

/// A tensor whose heads each repeat one of these values.
fn heads(device: &Device, values: &[f32], leading: &[usize]) -> Result<Tensor> {
    let values: Vec<_> = values.iter().flat_map(|&value| [value; 8]).collect();
    Tensor::from_slice(device, &values, [leading, &[8]].concat())
}

fn spread(values: &[f64]) -> Vec<f64> {
    values.iter().flat_map(|&value| [value; 8]).collect()
}

/// The keys' weights are as 1 to 3, and only the last query sees the NaN.
fn the_last_query_is_at_the_last_key(device: &Device) -> Result<()> {
    let q = heads(device, &[1.0; 4], &[1, 4, 1])?;
    let k = heads(device, &[1.0, 1.0 + 3f32.ln(), 0.0], &[1, 3, 1])?;
    let v = heads(device, &[4.0, 8.0, f32::NAN], &[1, 3, 1])?;
    let op = Attention::new().causal(true).scale(0.125).lse(true);
    for (_, got) in
        with_each_variant(device, "attention", |it| op.clone().variant(it).run(&q, &k, &v))?
    {
        assert_close(&got.out.to_vec()?, &spread(&[0.0, 4.0, 7.0, f64::NAN]));
        let lse = got.lse.unwrap().to_vec()?;
        assert_eq!(lse[0], f32::NEG_INFINITY);
        assert_close(&lse[1..3], &[1.0, 1.0 + 4f64.ln()]);
    }
    Ok(())
}

fn lengths_are_clamped_and_hide_the_rest(device: &Device) -> Result<()> {
    const NAN: f32 = f32::NAN;
    let q = heads(device, &[0.0; 3], &[3, 1])?;
    let cache = heads(device, &[NAN, NAN, 5.0, NAN, 1.0, 2.0], &[3, 2, 1])?;
    let lengths = vector_of(device, &[-4, 1, 1i64 << 40])?;
    let run = |variant| AttentionDecode::new().variant(variant).run(&q, &cache, &cache, &lengths);
    for (_, got) in with_each_variant(device, "attention_decode", run)? {
        assert_close(&got.to_vec()?, &spread(&[0.0, 5.0, 1.5]));
    }
    Ok(())
}

/// q, k and v are ranges of one buffer, and the caches are halves of one that is stored head by head.
fn replayed_steps_equal_a_whole_prompt(device: &Device) -> Result<()> {
    const STEPS: usize = 4;
    const D: usize = 16;
    let (parts, all_heads, mut rng) = ([4, 2, 2], 8, Rng::new(0));
    let values: Vec<_> = (0..STEPS * all_heads * D).map(|_| rng.normal()).collect();
    let inv_freq = vector(device, &[1.0, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01])?;
    let rope = Rope::new(&inv_freq);

    let mut prompt = Tensor::from_slice(device, &values, [1, STEPS, all_heads, D])?;
    rope.run_in_place(prompt.view_mut().narrow(2, ..6)?, &vector_of(device, &[0, 1, 2, 3])?)?;
    let [q, k, v] = prompt.view_mut().split_mut(2, parts)?;
    let whole = Attention::new().causal(true).run(&q, &k, &v)?.out.to_vec::<f32>()?;

    let mut qkv = Tensor::zeros(device, DType::F32, [1, 1, all_heads, D])?;
    let mut caches = Tensor::from_slice(device, &[f32::NAN; 4 * 9 * D], [1, 4, 9, D])?;
    let mut out = Tensor::zeros(device, DType::F32, [1, 4, D])?;
    let (mut positions, mut lengths) = (vector_of(device, &[0])?, vector_of(device, &[0])?);
    let mut step = || {
        let [mut q, k, v] = qkv.view_mut().split_mut(2, parts)?;
        let [mut keys, mut values] =
            caches.view_mut().permute([0, 2, 1, 3])?.split_mut(2, [2, 2])?;
        let write = CacheWrite::new().rope(&rope).variant(tuned(device));
        write.run_in_place(&k, &v, &positions, &mut keys, &mut values, Some(q.view_mut()))?;
        let q = q.view().reshape([1, 4, D])?;
        AttentionDecode::new().run_into(q, &keys, &values, &lengths, &mut out)
    };
    step()?;
    let graph = device.capture(step)?;
    for (at, (new, expected)) in (0..).zip(values.chunks(all_heads * D).zip(whole.chunks(4 * D))) {
        qkv.view_mut().copy_from_slice(new)?;
        positions.view_mut().copy_from_slice(&[at])?;
        lengths.view_mut().copy_from_slice(&[at + 1])?;
        graph.replay()?;
        let got = out.to_vec::<f32>()?;
        assert!(got.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-5), "{at}: {got:?}");
    }
    Ok(())
}

/// As in a trainer, q, k and v are ranges of one buffer, and so are their gradients.
fn gradients_share_a_buffer_and_keep_a_bad_head_to_itself(device: &Device) -> Result<()> {
    let (shape, mut rng) = ([1, 5, 6, 8], Rng::new(0));
    let clean: Vec<_> = (0..5 * 6 * 8).map(|_| bf16::from_f32(rng.normal())).collect();
    let grad_out = Tensor::from_slice(device, &clean[..5 * 2 * 8], [1, 5, 2, 8])?;
    let gradients = |values: &[bf16], variant| {
        let qkv = Tensor::from_slice(device, values, shape)?;
        let [q, k, v] = [0, 2, 4].map(|first| qkv.view().narrow(2, first..first + 2).unwrap());
        let attended = Attention::new().causal(true).lse(true).run(q, k, v)?;
        let (lse, mut grads) = (attended.lse.unwrap(), Tensor::zeros(device, DType::BF16, shape)?);
        let parts = grads.view_mut().split_mut(2, [2, 2, 2])?.map(Some);
        let backward = AttentionBackward::new().causal(true).variant(variant);
        backward.run_into([q, k, v], &attended.out, &lse, &grad_out, parts)?;
        grads.to_vec::<bf16>()
    };
    // The second head of the first key.
    let mut spoilt = clean.clone();
    spoilt[3 * 8] = bf16::NAN;
    let both = |variant| Ok([gradients(&clean, variant)?, gradients(&spoilt, variant)?]);
    for (variant, [clean, spoilt]) in with_each_variant(device, "attention_backward", both)? {
        let first_heads =
            |all: &[bf16]| Vec::from_iter(all.chunks(8).step_by(2).flatten().copied());
        assert_eq!(first_heads(&spoilt), first_heads(&clean), "{variant}");
        assert!(clean.iter().all(|it| it.is_finite()) && spoilt[8].is_nan(), "{variant}");
    }
    Ok(())
}

/// So small a write would get the baseline, which other tests already give strided tensors.
fn tuned(device: &Device) -> &'static str {
    lanefuse_tests::variants(device, "cache_write")[0]
}

fn wrong_arguments_are_named(device: &Device) -> Result<()> {
    let (q, k) = (counting(device, [1, 2, 3, 4])?, counting(device, [1, 5, 2, 4])?);
    assert_error(Attention::new().run(&q, &k, &k), &["attention", "`k`", "divides", "3"]);
    assert_error(Attention::new().run(&k, &k, &q), &["`v`", "[1, 5, 2, 4]", "[1, 2, 3, 4]"]);
    assert_error(Attention::new().scale(f32::INFINITY).run(&q, &q, &q), &["scale", "inf"]);
    let mut out = Tensor::zeros(device, DType::F32, [1, 2, 3, 4])?;
    assert_error(Attention::new().lse(true).run_into(&q, &q, &q, &mut out, None), &["`lse`"]);
    let backward = AttentionBackward::new().run([q.view(); 3], &q, &q, &q);
    assert_error(backward, &["attention_backward", "`lse`", "[1, 3, 2]"]);

    let (one, lengths) = (counting(device, [1, 2, 4])?, vector_of(device, &[1, 1])?);
    let decode = AttentionDecode::new();
    assert_error(decode.run(&q, &k, &k, &lengths), &["attention_decode", "`q`", "[B, H, D]"]);
    assert_error(decode.run(&one, &k, &k, &lengths), &["`lengths`", "[1]", "[2]"]);
    Ok(())
}
