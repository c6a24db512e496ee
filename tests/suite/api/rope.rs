//! rope and cache_write: answers worked by hand, from every variant.

use lanefuse::{CacheWrite, DType, Device, Pairing, Result, Rope, Tensor};

use crate::support::{assert_close, assert_error, counting, vector, vector_of, with_each_variant};

pub const TESTS: crate::Tests = tests![
    each_pairing_turns_its_own_pairs,
    tokens_outside_the_cache_are_skipped,
    wrong_arguments_are_named,
];

/// The cosine and the sine of a million radians.
const COS: f64 = 0.936_752_127_533_145;
const SIN: f64 = -0.349_993_502_171_293;

/// Only the first pair turns, but all of the first 16 elements are scaled.
fn each_pairing_turns_its_own_pairs(device: &Device) -> Result<()> {
    let inv_freq = vector(device, &[1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0])?;
    let (x, positions) = (counting(device, [1, 1, 32])?, vector_of(device, &[1_000_000i64])?);
    for (pairing, partner) in [(Pairing::Halves, 8), (Pairing::Adjacent, 1)] {
        let mut y: Vec<_> =
            (0..32).map(|at| f64::from(if at < 16 { 2 * at } else { at })).collect();
        (y[0], y[partner]) = (-SIN * y[partner], COS * y[partner]);
        let op = Rope::new(&inv_freq).pairing(pairing).scale(2.0);
        let run = |variant| op.clone().variant(variant).run(&x, &positions);
        for (_, got) in with_each_variant(device, "rope", run)? {
            assert_close(&got.to_vec()?, &y);
        }
    }
    Ok(())
}

fn tokens_outside_the_cache_are_skipped(device: &Device) -> Result<()> {
    let (new, positions) = (counting(device, [3, 2, 1, 1])?, vector_of(device, &[-1, 1, 2])?);
    let cache = Tensor::from_slice(device, &[9f32; 6], [3, 2, 1, 1])?;
    let run = |it| CacheWrite::new().variant(it).run(&new, &new, &positions, &cache, &cache, None);
    for (variant, got) in with_each_variant(device, "cache_write", run)? {
        assert_eq!(got.k_cache.to_vec::<f32>()?, [1.0, 9.0, 9.0, 2.0, 9.0, 9.0], "{variant}");
        assert_eq!(got.v_cache.to_vec::<f32>()?, got.k_cache.to_vec::<f32>()?);
        assert!(got.q.is_none());
    }
    Ok(())
}

fn wrong_arguments_are_named(device: &Device) -> Result<()> {
    let (x, inv_freq) = (counting(device, [2, 3, 1, 4])?, counting(device, [2])?);
    let (two, three) = (vector_of(device, &[0; 2])?, vector_of(device, &[0; 3])?);
    let rope = Rope::new(&inv_freq);
    assert_error(rope.run(&x, &two), &["rope", "`positions`", "[2, 3]", "[2]"]);
    assert_error(rope.run(&inv_freq, &two), &["`x`", "[B, T, H, D]"]);
    assert_error(Rope::new(&counting(device, [3])?).run(&x, &three), &["`inv_freq`", "2", "[3]"]);

    let op = CacheWrite::new();
    assert_error(op.run(&x, &x, &three, &x, &x, None), &["cache_write", "`positions`", "[2]"]);
    assert_error(op.run(&x, &x, &two, &x, &x, Some(x.view())), &["`inv_freq`", "`q`"]);
    let halves = Tensor::zeros(device, DType::F16, [2, 5, 1, 4])?;
    assert_error(op.run(&x, &x, &two, &halves, &halves, None), &["`k_cache`", "f32", "f16"]);
    Ok(())
}
