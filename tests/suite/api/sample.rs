//! sample: its support, its distribution, and what a token may depend on.

use lanefuse::internals::Rng;
use lanefuse::{DType, Device, Result, Sample, Tensor};
use lanefuse_tests::is_quick;

use crate::support::{assert_close, assert_error, counting, vector_of, with_each_variant};

pub const TESTS: crate::Tests = tests![
    bad_rows_are_marked,
    top_p_counts_after_top_k,
    tokens_follow_the_filtered_distribution,
    a_seeded_request_is_alike_in_any_batch,
    a_replay_follows_the_offset,
    wrong_settings_are_named,
];

fn bad_rows_are_marked(device: &Device) -> Result<()> {
    let (nan, inf) = (f32::NAN, f32::INFINITY);
    let rows =
        [[nan, nan], [-inf, -inf], [0.0, inf], [0.0, 1.0], [0.0, 1.0], [0.0, 1.0], [nan, 1.0]];
    let logits = Tensor::from_slice(device, rows.as_flattened(), [7, 2])?;
    let temperatures = vector_of(device, &[1.0, 1.0, 1.0, -1.0, nan, 0.0, 0.0])?;
    let op = Sample::new().temperatures(&temperatures).logprob(true);
    for (variant, drawn) in
        with_each_variant(device, "sample", |it| op.clone().variant(it).run(&logits))?
    {
        assert_eq!(drawn.tokens.to_vec::<i32>()?, [0, 0, 1, 1, 1, 1, 1], "{variant}");
        assert_eq!(drawn.valid.to_vec::<u8>()?, [0, 0, 0, 0, 0, 1, 0], "{variant}");
        let (none, likelier) = (f64::NAN, -0.313_262);
        let logprobs = drawn.logprob.expect("it was asked for").to_vec()?;
        assert_close(&logprobs, &[none, none, none, likelier, likelier, likelier, none]);
    }
    Ok(())
}

/// How often each variant draws each token, from so many copies of one row.
fn counts(device: &Device, op: &Sample, row: &[f32], draws: usize) -> Result<Vec<Vec<usize>>> {
    let logits = Tensor::from_slice(device, &row.repeat(draws), [draws, row.len()])?;
    let count = |variant| {
        let mut counts = vec![0; row.len()];
        let tokens = op.clone().variant(variant).run(&logits)?.tokens.to_vec::<i32>()?;
        tokens.into_iter().for_each(|token| counts[token as usize] += 1);
        Ok(counts)
    };
    Ok(with_each_variant(device, "sample", count)?.into_iter().map(|(_, counts)| counts).collect())
}

fn top_p_counts_after_top_k(device: &Device) -> Result<()> {
    let row = [0.4f32, 0.3, 0.2, 0.1].map(f32::ln);
    for counts in counts(device, &Sample::new().top_k(2).top_p(0.5), &row, 24)? {
        assert_eq!(counts, [24, 0, 0, 0]);
    }
    Ok(())
}

fn tokens_follow_the_filtered_distribution(device: &Device) -> Result<()> {
    // At temperature 2, six tokens weigh 6, 5 ... 1, and 194 others weigh 7 together.
    let heavy = [150, 3, 199, 77, 0, 128];
    let mut row = vec![2.0 * (7.0f32 / 194.0).ln(); 200];
    heavy.iter().zip([6f32, 5.0, 4.0, 3.0, 2.0, 1.0]).for_each(|(&at, it)| row[at] = 2.0 * it.ln());
    let op = || Sample::new().temperature(2.0).seed(7);
    let filters: [(_, &[f64]); _] = [
        (op(), &[6.0, 5.0, 4.0, 3.0, 2.0, 1.0, 7.0]),
        (op().top_k(5), &[6.0, 5.0, 4.0, 3.0, 2.0]),
        (op().top_p(0.6), &[6.0, 5.0, 4.0, 3.0]),
        (op().top_k(5).top_p(0.6), &[6.0, 5.0, 4.0]),
        (op().top_k(150).top_p(0.3), &[6.0, 5.0]),
        (op().top_p(0.7).min_p(0.4), &[6.0, 5.0, 4.0, 3.0]),
    ];
    let draws = if is_quick() { 12 } else { 40_000 };
    for (op, weights) in filters {
        for counts in counts(device, &op, &row, draws)? {
            let mut seen = heavy.map(|token| counts[token]).to_vec();
            seen.push(draws - seen.iter().sum::<usize>());
            assert!(seen[weights.len()..].iter().all(|&it| it == 0), "{seen:?} for {weights:?}");

            // With six degrees of freedom or fewer, chance passes this less than once in 10,000.
            const MOST_CHI_SQUARED: f64 = 28.0;
            let per_weight = draws as f64 / weights.iter().sum::<f64>();
            let expected = weights.iter().map(|weight| weight * per_weight);
            let terms = seen.iter().zip(expected).map(|(&got, it)| (got as f64 - it).powi(2) / it);
            assert!(terms.sum::<f64>() < MOST_CHI_SQUARED, "{seen:?} for {weights:?}");
        }
    }
    Ok(())
}

fn a_seeded_request_is_alike_in_any_batch(device: &Device) -> Result<()> {
    let ([rows, columns], mut rng) =
        (if is_quick() { [3, 1001] } else { [70, 50_257] }, Rng::new(1));
    let values: Vec<_> = (0..rows * columns).map(|_| rng.normal()).collect();
    let seeds: Vec<_> = (0..rows).map(|_| rng.bits()).collect();
    let logits = Tensor::from_slice(device, &values, [rows, columns])?;
    let (seed_tensor, cpu) = (vector_of(device, &seeds)?, Device::open("cpu")?);
    for top_k in [0, 50] {
        let op = Sample::new().top_k(top_k).top_p(0.9).offset(5);
        let alone = |(row, &seed): (&[f32], &u64)| {
            Ok(op.clone().seed(seed).run(&vector_of(&cpu, row)?)?.tokens.to_vec::<i32>()?[0])
        };
        let expected = values.chunks(columns).zip(&seeds).map(alone).collect::<Result<Vec<_>>>()?;
        let together = |variant| op.clone().seeds(&seed_tensor).variant(variant).run(&logits);
        for (variant, drawn) in with_each_variant(device, "sample", together)? {
            assert_eq!(drawn.tokens.to_vec::<i32>()?, expected, "{variant}");
        }
    }
    Ok(())
}

fn a_replay_follows_the_offset(device: &Device) -> Result<()> {
    let logits = Tensor::zeros(device, DType::F32, [4, 100])?;
    let mut offset = vector_of(device, &[0u64])?;
    let mut tokens = Tensor::zeros(device, DType::I32, [4])?;
    let mut valid = Tensor::zeros(device, DType::U8, [4])?;
    let op = Sample::new().offsets(&offset);
    op.prepare(device, logits.layout())?;
    let graph = device.capture(|| op.run_into(&logits, &mut tokens, &mut valid, None))?;
    let mut seen = Vec::new();
    for step in [0, 1, 1 << 32] {
        offset.view_mut().copy_from_slice(&[step])?;
        graph.replay()?;
        let drawn = tokens.to_vec::<i32>()?;
        assert_eq!(drawn, Sample::new().offset(step).run(&logits)?.tokens.to_vec::<i32>()?);
        assert_eq!(offset.to_vec::<u64>()?, [step]);
        assert!(!seen.contains(&drawn));
        seen.push(drawn);
    }
    Ok(())
}

fn wrong_settings_are_named(device: &Device) -> Result<()> {
    let (logits, two) = (counting(device, [3, 5])?, counting(device, [2])?);
    assert_error(Sample::new().temperature(-1.0).run(&logits), &["sample", "temperature", "-1"]);
    assert_error(Sample::new().top_p(f32::NAN).run(&logits), &["top_p", "NaN"]);
    assert_error(Sample::new().top_ps(&two).run(&logits), &["top_p", "[3]", "[2]"]);
    assert_error(Sample::new().seeds(&two).run(&logits), &["seed", "u64", "f32"]);
    assert_error(Sample::new().run(&counting(device, [3, 0])?), &["logits", "one column"]);

    let mut tokens = Tensor::zeros(device, DType::I32, [3])?;
    let mut valid = Tensor::zeros(device, DType::U8, [3])?;
    assert_error(
        Sample::new().logprob(true).run_into(&logits, &mut tokens, &mut valid, None),
        &["logprob", "none"],
    );
    assert_eq!(Sample::new().plan(device, logits.layout())?.output("logprob"), None);
    Ok(())
}
