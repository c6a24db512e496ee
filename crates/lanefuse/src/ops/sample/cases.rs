//! What the op is checked and timed on.

use super::{
    LOGITS, LOGPROB, MIN_P, OFFSET, Problem, SEED, SampleOp, Settings, TEMPERATURE, TOKENS, TOP_K,
    TOP_P, VALID, reference,
};
use crate::backend::{BackendKind, DeviceInfo};
use crate::layout::DType::{self, BF16, F16, F32, I32, I64, U64};
use crate::ops::common::testing::{
    Case, Checked, HostTensor, Judge, Pattern, Point, Rng, Size, Tolerance, compare, label,
    required, scaled,
};

const LOGPROB_TOLERANCE: Tolerance = Tolerance { relative: 1e-4, absolute: 1e-4 };
const RANDOM: &[Pattern] = &[Pattern::Around(0.0)];

/// Which settings have tensors.
#[derive(Clone, Copy, PartialEq)]
enum Given {
    None,
    Seeds,
    /// One element each, for the seed and the offset.
    Scalars,
    /// As in a server's batch, with a `top_k` of 50.
    Served,
    /// Every setting, with odd values among the usual ones.
    Unruly,
}

struct Recipe {
    patterns: &'static [Pattern],
    dtype: DType,
    shape: Vec<usize>,
    given: Given,
}

impl Recipe {
    fn inputs(&self, rng: &mut Rng) -> [Option<HostTensor>; 7] {
        let (&columns, leading) = self.shape.split_last().expect("rows have an axis");
        let rows = || 0..leading.iter().product();
        let numbers = |choices: &[f32], rng: &mut Rng| {
            Some(HostTensor::new(F32, leading, rows().map(|_| rng.pick(choices))))
        };
        let integers = |dtype, choices: &[i64], rng: &mut Rng| {
            Some(HostTensor::integers(dtype, leading, rows().map(|_| rng.pick(choices))))
        };
        let mut inputs = [const { None }; 7];
        inputs[LOGITS] = Some(Pattern::tensor(self.patterns, self.dtype, &self.shape, rng));
        inputs[SEED] = Some(HostTensor::integers(U64, leading, rows().map(|_| rng.bits() as i64)));
        match self.given {
            Given::None => inputs[SEED] = None,
            Given::Seeds => {}
            Given::Scalars => {
                inputs[SEED] = Some(HostTensor::integers(I32, &[1], [-7]));
                inputs[OFFSET] = Some(HostTensor::integers(I64, &[], [1 << 40]));
            }
            Given::Served => {
                inputs[TEMPERATURE] = numbers(&[0.6, 1.0], rng);
                inputs[TOP_K] = integers(I32, &[50], rng);
                inputs[TOP_P] = numbers(&[0.9, 0.95], rng);
            }
            Given::Unruly => {
                const INF: f32 = f32::INFINITY;
                let (len, odd) = (columns as i64, [0.0, -0.0, -1.0, f32::NAN, INF, 1e-42]);
                let usual = [0.7, 1.0, 2.0, 30.0].repeat(4);
                inputs[TEMPERATURE] = numbers(&[&usual[..], &odd].concat(), rng);
                let top_ks = [0, -1, 1, 2, 50, 128, 129, 300, len - 1, len, (1 << 32) + 1];
                inputs[TOP_K] = integers(I64, &top_ks, rng);
                inputs[TOP_P] =
                    numbers(&[&[0.01, 0.5, 0.9, 1.0].repeat(3)[..], &odd].concat(), rng);
                inputs[MIN_P] =
                    numbers(&[&[0.0, 0.0, 0.01, 1.0].repeat(4)[..], &odd].concat(), rng);
                inputs[OFFSET] = integers(I64, &[0, -1, 1 << 32], rng);
            }
        }
        inputs
    }

    fn given(self, given: Given) -> Self {
        Self { given, ..self }
    }

    /// Many rows are made on the device out of `distinct` ones. Their tokens repeat if their seeds do.
    fn repeated(mut self, top_k: usize, top_p: f32, distinct: usize) -> Case {
        let mut name = format!("{} {}", self.dtype, label(&self.shape));
        name += &if top_k > 0 { format!(" top_k={top_k}") } else { String::new() };
        name += &if top_p < 1.0 { format!(" top_p={top_p}") } else { String::new() };
        let tag = if matches!(self.given, Given::Served | Given::Unruly) { "per-row" } else { "" };
        let rows = self.shape[0];
        self.shape[0] = rows.min(distinct);
        let case = Case::new(name, move |rng| self.inputs(rng)).tagged(tag);
        case.with("top_k", top_k).with("top_p", top_p).repeating(
            &[LOGITS, TEMPERATURE, TOP_K, TOP_P, SEED],
            distinct,
            rows,
        )
    }

    fn case(self, top_k: usize, top_p: f32) -> Case {
        self.repeated(top_k, top_p, usize::MAX)
    }
}

fn rows(patterns: &'static [Pattern], dtype: DType, shape: &[usize]) -> Recipe {
    Recipe { patterns, dtype, shape: shape.into(), given: Given::None }
}

/// A row of each pattern.
fn mixed(dtype: DType, columns: usize) -> Recipe {
    rows(&Pattern::ALL, dtype, &[Pattern::ALL.len(), columns])
}

impl Checked for SampleOp {
    fn cases() -> Vec<Case> {
        let unruly = |dtype, count, columns| {
            rows(&Pattern::ALL, dtype, &[count, columns]).given(Given::Unruly).case(0, 1.0)
        };
        let mut cases = vec![
            rows(RANDOM, F32, &[0, 9]).case(0, 1.0),
            rows(RANDOM, F32, &[300]).case(0, 1.0).with("seed", usize::MAX).with("offset", 3),
            rows(RANDOM, F16, &[2, 3, 1, 2, 2, 37]).given(Given::Unruly).case(0, 1.0),
            rows(RANDOM, BF16, &[2, 17_001]).given(Given::Scalars).case(50, 0.9),
            rows(RANDOM, F32, &[2, 17_001]).given(Given::Seeds).case(0, 0.9),
            mixed(F32, 1).case(0, 0.5),
            mixed(F16, 128).case(0, 0.8).with("index_type", "i64"),
            mixed(F32, 129).case(0, 0.3).with("index_type", "u32"),
            mixed(BF16, 1025).case(128, 1.0).with("min_p", 0.05),
            mixed(F32, 1027).case(129, 0.9).with("temperature", 4.0),
            mixed(F16, 8200).case(300, 0.8).with("min_p", 0.01),
            mixed(F16, 1031).case(0, 1.0).with("min_p", 0.1).with("temperature", 0.5),
            mixed(BF16, 515).case(0, 0.7).with("min_p", 0.01).with("temperature", 3.0),
            mixed(F32, 700).case(0, 1.0).with("temperature", 0.0).tagged("greedy"),
            unruly(F32, 40, 400),
            unruly(BF16, 19, 261).without(LOGPROB),
        ];
        let real = [
            mixed(F32, 50_257).case(50, 0.9),
            mixed(BF16, 151_936).case(20, 0.95).with("temperature", 0.6),
            mixed(F32, 151_936).case(2048, 0.95),
            mixed(BF16, 50_257).case(1000, 1.0).with("temperature", 0.0),
            mixed(F16, 128_256).case(0, 0.9),
            mixed(F32, 262_144).case(0, 1e-3),
            mixed(BF16, 200_019).case(5000, 0.99).with("min_p", 1e-4),
            rows(RANDOM, F32, &[1, 2_000_003]).case(0, 0.9),
            unruly(BF16, 95, 32_000),
            unruly(F32, 3000, 1500),
            unruly(F16, 70_000, 9),
            unruly(F32, 57, 40_001).without(LOGPROB),
        ];
        cases.extend(real.map(|case| case.sized(Size::Real)));
        let huge = |shape: &[usize], top_k| {
            rows(RANDOM, BF16, shape).given(Given::Seeds).repeated(top_k, 0.9, 16).sized(Size::Huge)
        };
        cases.extend([huge(&[16_400, 131_072], 50), huge(&[16_400, 131_072], 0)]);
        cases.push(huge(&[(1 << 21) + 16, 5], 3));
        cases
    }

    fn benchmarks(device: &DeviceInfo) -> Vec<Case> {
        let counts: &[usize] =
            if device.kind == BackendKind::Cpu { &[1, 64] } else { &[1, 64, 4096] };
        let shape = |count, columns| rows(RANDOM, F32, &[count, columns]).given(Given::Seeds);
        let mut cases = Vec::new();
        for (top_k, columns) in [(50, 50_257), (50, 151_936), (0, 50_257), (0, 151_936)] {
            cases
                .extend(counts.iter().map(|&count| shape(count, columns).repeated(top_k, 0.9, 64)));
        }
        cases.extend([
            shape(64, 151_936).given(Given::Served).case(50, 1.0),
            shape(16, 151_936).case(0, 0.9),
            shape(64, 151_936).case(1000, 0.9),
            shape(64, 151_936).case(0, 1.0),
            shape(64, 151_936).case(0, 1.0).with("temperature", 0.0).tagged("greedy"),
        ]);
        let with_logprob = shape(64, 151_936).case(50, 0.9).tagged("logprob");
        cases.into_iter().map(|case| case.without(LOGPROB)).chain([with_logprob]).collect()
    }

    fn awkward_benchmarks(device: &DeviceInfo) -> Vec<Case> {
        let case = |count, columns, top_k| {
            rows(RANDOM, F16, &[count, columns])
                .given(Given::Seeds)
                .repeated(top_k, 0.9, 8)
                .without(LOGPROB)
        };
        let many = scaled(device, 512);
        let mut cases: Vec<_> =
            [50, 1, 128, 129, 256, 1024, 0].map(|top_k| case(many, 50_257, top_k)).into();
        cases.extend([50, 256, 1024, 0].map(|top_k| case(8, 151_936, top_k)));
        cases.extend([50, 0].map(|top_k| case(1, 1 << 20, top_k)));
        cases.extend([1024, 1025].map(|columns| case(32 * many, columns, 8)));
        // A policy's actions, in many environments.
        cases.push(case(128 * many, 18, 0));
        cases
    }

    fn grid_case(point: &mut Point) -> Case {
        let columns = point.size(64..=262_144);
        let (count, listed, many) =
            (point.rows(columns), point.size(1..=128), point.size(129..=1000));
        let (top_k, top_p) =
            (point.pick(&[listed, listed, 0, 0, many]), point.pick(&[0.9, 0.9, 1.0]));
        let recipe = rows(RANDOM, point.pick(DType::FLOATS), &[count, columns]).given(Given::Seeds);
        // A batch lasts as long as its row with the most attempts, so one row cannot stand for all.
        recipe.repeated(top_k, top_p, Case::distinct_rows(columns).max(8)).without(LOGPROB)
    }

    fn judge(problem: &Problem, inputs: &[Option<HostTensor>]) -> Judge {
        let (logits, scalar) = (required(inputs, LOGITS).values(), problem.settings);
        let outcome = |(row, logits)| {
            let given = |slot: usize| inputs[slot].as_ref().map(|it| it.per_row(row));
            let number = |slot, absent| given(slot).map_or(absent, |it| it.values()[0] as f32);
            let integer = |slot, absent| given(slot).map_or(absent, |it| it.integer());
            let settings = Settings {
                top_k: integer(TOP_K, scalar.top_k),
                seed: integer(SEED, scalar.seed),
                offset: integer(OFFSET, scalar.offset),
                temperature: number(TEMPERATURE, scalar.temperature),
                top_p: number(TOP_P, scalar.top_p),
                min_p: number(MIN_P, scalar.min_p),
                ..scalar
            };
            reference::sample(logits, &settings, row)
        };
        let outcomes: Vec<_> = logits.chunks(problem.columns).enumerate().map(outcome).collect();

        Box::new(move |outputs| {
            let hold = |slot: usize, field: fn(&reference::Outcome) -> f64, tolerance| {
                let expected: Vec<_> = outcomes.iter().map(field).collect();
                let name = <Self as crate::dispatch::Op>::SPEC.tensors[slot].name;
                compare(name, required(outputs, slot), &expected, |_| tolerance)
            };
            hold(TOKENS, |it| it.token as f64, Tolerance::EXACT)?;
            hold(VALID, |it| it.is_valid.into(), Tolerance::EXACT)?;
            if outputs[LOGPROB].is_some() {
                hold(LOGPROB, |it| it.logprob, LOGPROB_TOLERANCE)?;
            }
            match outcomes.iter().position(|it| !it.is_in_support) {
                Some(row) => Err(format!("row {row} has a token that the filters rule out")),
                None => Ok(()),
            }
        })
    }
}
