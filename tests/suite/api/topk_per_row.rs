//! topk_per_row: ties, windows, and lengths that change under a graph.

use lanefuse::internals::Rng;
use lanefuse::{DType, Device, Result, Tensor, TopKPerRow};

use crate::support::{assert_error, counting, vector_of, with_each_variant};

pub const TESTS: crate::Tests = tests![
    the_first_zeros_fill_up_the_positives,
    what_lies_beyond_the_end_does_not_matter,
    short_rows_are_padded,
    a_replay_follows_the_lengths,
    wrong_windows_are_named,
];

fn expect(device: &Device, op: &TopKPerRow, scores: &Tensor, indices: &[i32]) -> Result<()> {
    let run = |variant| op.clone().variant(variant).run(scores)?.indices.to_vec::<i32>();
    for (variant, got) in with_each_variant(device, "topk_per_row", run)? {
        assert_eq!(got, indices, "{variant}");
    }
    Ok(())
}

fn the_first_zeros_fill_up_the_positives(device: &Device) -> Result<()> {
    let is_positive = |column: i32| column % 83 == 82;
    let row: Vec<_> = (0..8320).map(|column| f32::from(is_positive(column))).collect();
    let zeros = (0..8320).filter(|&column| !is_positive(column)).take(1948);
    let mut indices: Vec<_> =
        (0..8320).filter(|&column| is_positive(column)).chain(zeros).collect();
    indices.sort_unstable();
    expect(device, &TopKPerRow::new(2048), &vector_of(device, &row)?, &indices)
}

fn what_lies_beyond_the_end_does_not_matter(device: &Device) -> Result<()> {
    let scores = vector_of(device, &[3.0f32, 0.0, 4.0, 1.0, 5.0, 9.0, 2.0, 6.0])?;
    expect(device, &TopKPerRow::new(4).ends(&vector_of(device, &[5])?), &scores, &[0, 2, 3, 4])
}

fn short_rows_are_padded(device: &Device) -> Result<()> {
    let (scores, starts) = (counting(device, [2, 4])?, vector_of(device, &[2, 3])?);
    let seq_lens = vector_of(device, &[4i64])?;
    let op = TopKPerRow::new(2).starts(&starts).seq_lens(&seq_lens, 2);
    expect(device, &op, &scores, &[2, -1, 3, -1])?;
    expect(device, &op.relative(true), &scores, &[0, -1, 0, -1])
}

fn a_replay_follows_the_lengths(device: &Device) -> Result<()> {
    let (columns, k, mut rng) = (30_000, 64, Rng::new(1));
    let row: Vec<_> = (0..columns).map(|_| rng.normal()).collect();
    let scores = vector_of(device, &row)?;
    let mut end = vector_of(device, &[0])?;
    let mut indices = Tensor::zeros(device, DType::I32, [k])?;
    let graphs = with_each_variant(device, "topk_per_row", |variant| {
        let op = TopKPerRow::new(k).ends(&end).variant(variant);
        op.prepare(device, scores.layout())?;
        device.capture(|| op.run_into(&scores, &mut indices, None))
    })?;
    for length in [columns, 10, 5121, 0, 5120, 20_001] {
        let mut best: Vec<_> = (0..length).collect();
        best.sort_by(|&a, &b| row[b as usize].total_cmp(&row[a as usize]));
        best.truncate(k);
        best.sort_unstable();
        best.resize(k, -1);
        end.view_mut().copy_from_slice(&[length])?;
        for (variant, graph) in &graphs {
            indices.view_mut().copy_from_slice(&vec![-2; k])?;
            graph.replay()?;
            assert_eq!(indices.to_vec::<i32>()?, best, "{variant} on {length} columns");
        }
    }
    Ok(())
}

fn wrong_windows_are_named(device: &Device) -> Result<()> {
    let (scores, two, op) =
        (counting(device, [6, 5])?, vector_of(device, &[1, 2])?, || TopKPerRow::new(2));
    assert_error(TopKPerRow::new(0).run(&scores), &["topk_per_row", "`k`", "0"]);
    assert_error(op().ends(&two).run(&scores), &["ends", "[6]", "[2]"]);
    assert_error(op().starts(&scores).run(&scores), &["starts", "i32", "f32"]);
    assert_error(op().seq_lens(&two, 2).run(&scores), &["seq_lens", "every 2 of 6 rows"]);
    assert_error(op().seq_lens(&two, 3).ends(&vector_of(device, &[1])?).run(&scores), &["both"]);
    let mut indices = Tensor::zeros(device, DType::I32, [6, 2])?;
    assert_error(op().values(true).run_into(&scores, &mut indices, None), &["values", "none"]);
    Ok(())
}
