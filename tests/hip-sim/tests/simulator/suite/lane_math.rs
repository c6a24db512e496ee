//! Arithmetic and conversions within a lane.

use half::{bf16, f16};

use super::gpu::Gpu;
use super::{random_words, tests};

const SOURCE: &str = include_str!("kernels/lane_math.cu");

tests![integers, floats, approximations, half_conversions, bfloat_conversions];

const SPECIALS: [f32; 9] =
    [0.0, -0.0, 1.0, -1.5, 65520.0, f32::MAX, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];

/// Each triple, with the kernel's results for it.
fn map<const N: usize>(
    gpu: &Gpu,
    kernel: &str,
    triples: Vec<[u32; 3]>,
) -> impl Iterator<Item = ([u32; 3], [u32; N])> {
    let results = gpu.kernel(SOURCE, kernel).run(triples.as_flattened(), N * triples.len());
    triples.into_iter().zip(results.as_chunks().0.to_vec())
}

/// Every pair of special values, then random bits.
fn triples(count: usize) -> Vec<[u32; 3]> {
    let mut triples = random_words(3 * count, 1).as_chunks().0.to_vec();
    let pairs = SPECIALS.iter().flat_map(|x| SPECIALS.map(|y| [x.to_bits(), y.to_bits()]));
    triples.iter_mut().zip(pairs).for_each(|(triple, pair)| triple[..2].copy_from_slice(&pair));
    triples
}

#[track_caller]
fn assert_same(got: f32, expected: f32, input: [u32; 3]) {
    let same = got.to_bits() == expected.to_bits() || (got.is_nan() && expected.is_nan());
    assert!(same, "{got:?} is not {expected:?} for {input:08x?}");
}

/// The numbers among two values, with -0 below +0.
fn in_order(pair: [f32; 2]) -> [f32; 2] {
    match pair {
        [x, y] | [y, x] if x.is_nan() => [y, y],
        [x, y] if x.total_cmp(&y).is_le() => [x, y],
        [x, y] => [y, x],
    }
}

fn integers(gpu: &Gpu) {
    for ([a, b, c], results) in map(gpu, "integers", triples(1000)) {
        let bytes = |word: u32| word.to_le_bytes().map(|byte| i32::from(byte as i8));
        let dot: i32 = bytes(a).iter().zip(bytes(b)).map(|(a, b)| a * b).sum();
        let (ones, table) = (a.count_ones(), [a.to_le_bytes(), b.to_le_bytes()].concat());
        let looked_up = u32::from_le_bytes(c.to_le_bytes().map(|at| table[usize::from(at % 8)]));
        assert_eq!(
            results,
            [ones, ones + b.count_ones(), a.leading_zeros(), c.wrapping_add_signed(dot), looked_up]
        );
    }
}

fn floats(gpu: &Gpu) {
    for (input, results) in map::<3>(gpu, "floats", triples(1000)) {
        let [x, y, z] = input.map(f32::from_bits);
        let [least, most] = in_order([x, y]);
        for (got, expected) in results.into_iter().zip([most, least, x.mul_add(y, z)]) {
            assert_same(f32::from_bits(got), expected, input);
        }
    }
}

fn approximations(gpu: &Gpu) {
    let steps = (-400..400).map(|step| step as f32 * 0.3 + 0.1);
    let inputs = steps.map(|x| [x, (x * 0.5).exp(), 0.0].map(f32::to_bits)).collect();
    for (input, results) in map::<4>(gpu, "approximations", inputs) {
        let [x, y, _] = input.map(|bits| f64::from(f32::from_bits(bits)));
        for (got, exact) in results.into_iter().zip([x.exp2(), y.log2(), 1.0 / x, y.powf(-0.5)]) {
            let got = f64::from(f32::from_bits(got));
            assert!((got / exact - 1.0).abs() < 2f64.powi(-22), "{got} is not {exact}");
        }
    }
}

/// Widens every code, and narrows the values that lie halfway between two codes, among others.
fn check_conversions(gpu: &Gpu, kernel: &str, widen: fn(u16) -> f32, narrow: fn(f32) -> u16) {
    let mut inputs = triples(1 << 17);
    for (code, triple) in (0..=u16::MAX).zip(inputs.iter_mut().rev()) {
        let halfway = widen(code).midpoint(widen(code.wrapping_add(1)));
        [triple[0], triple[2]] = [halfway.to_bits(), code.into()];
    }
    let halves = |word: u32| [widen(word as u16), widen((word >> 16) as u16)];
    for (input @ [a, b, c], [wide, narrowed, pair, larger]) in map(gpu, kernel, inputs) {
        let rounded = [a, b].map(|bits| widen(narrow(f32::from_bits(bits))));
        assert_same(f32::from_bits(wide), widen(c as u16), input);
        assert_same(widen(narrowed as u16), rounded[0], input);
        for (half, rounded) in rounded.into_iter().enumerate() {
            assert_same(halves(pair)[half], rounded, input);
            assert_same(
                halves(larger)[half],
                in_order([halves(a)[half], halves(b)[half]])[1],
                input,
            );
        }
    }
}

fn half_conversions(gpu: &Gpu) {
    check_conversions(
        gpu,
        "convert_f16",
        |code| f16::from_bits(code).to_f32(),
        |x| f16::from_f32(x).to_bits(),
    );
}

fn bfloat_conversions(gpu: &Gpu) {
    check_conversions(
        gpu,
        "convert_bf16",
        |code| bf16::from_bits(code).to_f32(),
        |x| bf16::from_f32(x).to_bits(),
    );
}
