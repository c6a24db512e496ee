//! Each level against scalar code. A test covers all the levels that the processor has and is named
//! after none. To insist on one, name it in `LANEFUSE_REQUIRE`, as in `cpu:avx512`.

use std::array::from_fn;

use super::*;
use crate::backend::cpu::Level;

macro_rules! test_each_level {
    ($($check:ident),* $(,)?) => {
        mod on_each_level_present {
            use super::*;
            $(
                #[test]
                fn $check() {
                    super::$check(Scalar);
                    super::$check(Portable);
                    // SAFETY: each level is made only if the processor has it.
                    #[cfg(target_arch = "x86_64")]
                    unsafe {
                        is_present(Level::Avx2).then(|| super::$check(Avx2::new()));
                        is_present(Level::Avx512).then(|| super::$check(Avx512::new()));
                    }
                }
            )*
        }
    };
}

test_each_level!(
    every_half_loads_exactly,
    stores_round_to_nearest_even,
    partial_accesses_keep_to_their_length,
    arithmetic_and_comparisons_match_scalars,
    reductions_see_every_lane,
    exp2_is_accurate,
    exp2_keeps_its_limits,
);

#[cfg(target_arch = "x86_64")]
fn is_present(level: Level) -> bool {
    let required = std::env::var("LANEFUSE_REQUIRE").unwrap_or_default();
    let is_required = required.split(',').any(|it| it.trim() == format!("cpu:{level}"));
    assert!(level <= Level::best() || !is_required, "this processor has no {level}");
    level <= Level::best()
}

/// Loads `values`, applies `change` and stores the results.
fn map<S: Simd, A: Float, B: Float>(
    simd: S,
    values: &[A],
    change: impl Fn(S::Vector) -> S::Vector,
) -> Vec<B> {
    let mut results = vec![B::NAN; values.len().next_multiple_of(S::LANES)];
    simd.for_each(values, A::NAN, |at, vector| simd.write(&mut results[at..], change(vector)));
    results.truncate(values.len());
    results
}

fn is_same(a: impl Into<f32>, b: impl Into<f32>) -> bool {
    let (a, b) = (a.into(), b.into());
    a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan()
}

fn assert_converts<S: Simd, A: Float, B: Float>(simd: S, values: &[A]) {
    for (&value, got) in values.iter().zip(map::<S, A, B>(simd, values, |vector| vector)) {
        let (value, expected) = (value.into(), B::from_f32(value.into()));
        assert!(is_same(got, expected), "{value:e} as {} in {} lanes", B::DTYPE, S::LANES);
    }
}

fn all_halves<T: Float>() -> Vec<T> {
    (0..=u16::MAX).map(bytemuck::cast).collect()
}

fn every_half_loads_exactly<S: Simd>(simd: S) {
    assert_converts::<S, f16, f32>(simd, &all_halves());
    assert_converts::<S, bf16, f32>(simd, &all_halves());
}

fn stores_round_to_nearest_even<S: Simd>(simd: S) {
    // Between them, these put a tie at every place where either type rounds, subnormals included.
    let ties = (0..1 << 20).map(|high: u32| high << 12);
    let around = ties.flat_map(|tie| [tie.wrapping_sub(1), tie, tie + 1]);
    let values: Vec<_> = around.map(f32::from_bits).collect();
    assert_converts::<S, f32, f16>(simd, &values);
    assert_converts::<S, f32, bf16>(simd, &values);
    assert_converts::<S, f32, f32>(simd, &values);
}

fn partial_accesses_keep_to_their_length<S: Simd>(simd: S) {
    fn check<S: Simd, T: Float>(simd: S) {
        let values: [T; MAX_LANES + 1] = from_fn(|at| T::from_f32(at as f32 + 1.0));
        for len in 0..=S::LANES + 1 {
            let (mut loaded, mut stored) = ([T::NEG_INFINITY; 20], [T::NEG_INFINITY; 20]);
            // SAFETY: both arrays have `len` elements from where they are accessed.
            unsafe {
                simd.write(&mut loaded[1..], simd.load_part(values.as_ptr(), len, T::NEG_INFINITY));
                simd.store_part(stored[1..].as_mut_ptr(), len, simd.read(&values));
            }
            let is_inside = |at| (1..=len.min(S::LANES)).contains(&at);
            let expected = from_fn(|at| if is_inside(at) { at as f32 } else { f32::NEG_INFINITY });
            assert_eq!([loaded.map(T::into), stored.map(T::into)], [expected; 2]);
        }
    }
    check::<S, f32>(simd);
    check::<S, f16>(simd);
    check::<S, bf16>(simd);
}

fn arithmetic_and_comparisons_match_scalars<S: Simd>(simd: S) {
    let values = [f32::NAN, f32::NEG_INFINITY, -2.5, -1.0, 0.0, 0.25, 1.0, 3.0, f32::INFINITY];
    for b in values {
        let assert_matches = |vector: &dyn Fn(_, _) -> _, scalar: &dyn Fn(f32) -> f32| {
            let results: Vec<f32> = map(simd, &values, |a| vector(a, simd.splat(b)));
            for (a, got) in values.into_iter().zip(results) {
                assert!(is_same(got, scalar(a)), "{a} and {b} gave {got} in {} lanes", S::LANES);
            }
        };
        assert_matches(&|a: S::Vector, b| a + b, &|a| a + b);
        assert_matches(&|a, b| a - b, &|a| a - b);
        assert_matches(&|a, b| a * b, &|a| a * b);
        assert_matches(&|a, b| a.mul_add(b, a), &|a| a * b + a);
        assert_matches(&|a, b| a.choose_at_least(b, a + a, b), &|a| if a >= b { a + a } else { b });
        assert_matches(&|a, b| a.max(b), &|a| if a > b { a } else { b });
        assert_matches(&|a, b| a.min(b), &|a| if a < b { a } else { b });

        let lanes: [f32; MAX_LANES] = from_fn(|lane| values[lane * 7 % values.len()]);
        let expected = (0..S::LANES).map(|lane| u32::from(lanes[lane] >= b) << lane).sum();
        assert_eq!(simd.read(&lanes).at_least(simd.splat(b)), expected);
    }
}

fn reductions_see_every_lane<S: Simd>(simd: S) {
    for largest in 0..S::LANES {
        let lanes: [f32; MAX_LANES] = from_fn(|lane| -(1 << (lane ^ largest)) as f32);
        assert_eq!(simd.read(&lanes).reduce_max(), -1.0);
        assert_eq!(simd.read(&lanes).reduce_sum(), (1 - (1 << S::LANES)) as f32);
        let factors = [1.0, 3.0, 5.0, 7.0];
        let sums = Vector::reduce_sums(factors.map(|it| simd.read(&lanes) * simd.splat(it)));
        assert_eq!(sums, factors.map(|it| it * (1 - (1 << S::LANES)) as f32));
    }
}

fn exp2_is_accurate<S: Simd>(simd: S) {
    let sweep = (-126 * 4096..=127 * 4096).map(|step| step as f32 / 4096.0);
    let powers: Vec<_> = sweep.flat_map(|power| [power, power / 251.0]).collect();
    for (&power, got) in powers.iter().zip(map::<S, _, f32>(simd, &powers, |x| exp2(simd, [x])[0]))
    {
        let error = (f64::from(got) / f64::from(power).exp2() - 1.0).abs();
        assert!(error < 3e-7, "2^{power} is off by {error:e} in {} lanes", S::LANES);
    }
}

fn exp2_keeps_its_limits<S: Simd>(simd: S) {
    let limits = [
        (f32::NEG_INFINITY, 0.0),
        (f32::MIN, 0.0),
        (-126.51, 0.0),
        (-126.0, f32::MIN_POSITIVE),
        (-0.0, 1.0),
        (127.51, f32::INFINITY),
        (f32::INFINITY, f32::INFINITY),
        (f32::NAN, f32::NAN),
        (f32::from_bits(u32::MAX), f32::NAN),
    ];
    for (power, expected) in limits {
        let got: f32 = map(simd, &[power], |x| exp2(simd, [x])[0])[0];
        assert!(is_same(got, expected), "2^{power} gave {got} in {} lanes", S::LANES);
    }
}
