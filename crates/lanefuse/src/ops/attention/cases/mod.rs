//! What the ops are checked and timed on.

mod backward;

use super::decode::{self, LENGTHS};
use super::prefill::{self, LSE};
use super::reference::{self, Answer};
use super::{AttentionOp, DecodeOp, K, Problem, Q, V};
use crate::backend::{BackendKind, DeviceInfo};
use crate::layout::DType::{self, BF16, F16, F32, I32, I64, U32};
use crate::ops::common::testing::{
    Case, Checked, HostTensor, Judge, Point, Rng, Size, Tolerance, compare, required, scaled,
};

/// A softmax weight's relative error is at most the first, plus the second times the largest sum of
/// magnitudes in a score. That also bounds the absolute error of `lse`.
const TOLERANCE: f64 = 2e-5;
const SCORE_TOLERANCE: f64 = 5e-7;
/// Smaller weights than this may count as zero.
const UNDERFLOW: f64 = 1e-30;

#[derive(Clone, Copy)]
struct Shape {
    dtype: DType,
    batch: usize,
    keys: usize,
    /// Of the queries, and of the keys.
    heads: [usize; 2],
    head_len: usize,
}

fn shape(dtype: DType, [batch, keys]: [usize; 2], heads: [usize; 2], head_len: usize) -> Shape {
    Shape { dtype, batch, keys, heads, head_len }
}

impl Shape {
    fn name(&self, tokens: String) -> String {
        let Self { dtype, batch, heads: [heads, kv_heads], head_len, .. } = self;
        format!("{dtype} B={batch} {tokens} H={heads}/{kv_heads} D={head_len}")
    }

    /// Keys or values, with NaN in the tokens of each sequence from `good(sequence)` on.
    fn cache(&self, good: impl Fn(usize) -> usize, rng: &mut Rng) -> HostTensor {
        let Self { dtype, batch, keys, heads: [_, kv_heads], head_len } = *self;
        let value = |at: usize| {
            let token = at / (kv_heads * head_len);
            if token % keys < good(token / keys) { rng.normal() } else { f32::NAN }
        };
        let values = (0..batch * keys * kv_heads * head_len).map(value);
        HostTensor::new(dtype, &[batch, keys, kv_heads, head_len], values)
    }

    /// Only the first `good` keys and values are numbers.
    fn spoilt(self, queries: usize, good: usize) -> Case {
        Case::new(self.name(format!("T={queries}/{}", self.keys)), move |rng| {
            let q = [self.batch, queries, self.heads[0], self.head_len];
            let q = HostTensor::normal(self.dtype, &q, 2.0, rng);
            [q, self.cache(|_| good, rng), self.cache(|_| good, rng)]
        })
    }

    fn full(self, queries: usize) -> Case {
        self.spoilt(queries, self.keys)
    }

    fn causal(self, queries: usize) -> Case {
        causal(self.full(queries))
    }

    /// With a length for each sequence, or one for all.
    fn decode(self, index_type: DType, lengths: &[i64]) -> Case {
        let lengths = lengths.to_vec();
        Case::new(self.name(format!("S={}", self.keys)), move |rng| {
            let good = |sequence: usize| lengths[sequence % lengths.len()].max(0) as usize;
            let q = [self.batch, self.heads[0], self.head_len];
            let q = HostTensor::normal(self.dtype, &q, 2.0, rng);
            let given = HostTensor::integers(index_type, &[lengths.len()], lengths.clone());
            [q, self.cache(good, rng), self.cache(good, rng), given]
        })
    }

    /// All sequences made on the device out of the one that `case` is given.
    fn repeated(self, slots: &'static [usize], case: impl Fn(Self) -> Case) -> Case {
        let mut one = case(Self { batch: 1, ..self });
        one.name = case(self).name;
        one.repeating(slots, 1, self.batch)
    }

    fn prompts(self, queries: usize) -> Case {
        self.repeated(&[Q, K, V], |it| it.causal(queries)).without(LSE)
    }

    /// Counts so many products over the causal half of the scores, if the matrix units can take them.
    fn counting(self, products: usize, case: impl Fn(Self) -> Case) -> Case {
        let each = self.batch * self.heads[0] * self.keys * self.keys * self.head_len;
        case(self).multiplying(if self.dtype == F32 { 0 } else { products * each })
    }

    fn steps(self, length: usize) -> Case {
        let Self { dtype, batch, heads: [heads, kv_heads], head_len, .. } = self;
        let bytes = |heads: usize| batch * heads * head_len * dtype.size();
        self.repeated(&[Q, K, V, LENGTHS], |it| it.decode(I32, &[length as i64]))
            .tagged(&format!("length={length}"))
            .moving(bytes(heads + 2 * length * kv_heads), bytes(heads))
    }
}

fn causal(case: Case) -> Case {
    case.with("causal", true).tagged("causal")
}

impl Checked for AttentionOp {
    fn cases() -> Vec<Case> {
        let mut cases = vec![
            shape(F32, [2, 3], [2, 1], 8).full(0),
            shape(F16, [1, 0], [2, 1], 8).full(2),
            shape(F32, [2, 5], [2, 2], 1).full(3).without(LSE),
            shape(F32, [1, 4], [3, 1], 19).causal(6),
            shape(BF16, [1, 70], [2, 1], 64).causal(17),
            shape(F16, [1, 65], [1, 1], 128).full(3).with("scale", 3.0),
            causal(shape(F32, [1, 9], [2, 2], 72).spoilt(9, 5)).with("scale", -0.2),
            shape(BF16, [1, 70], [2, 1], 136).causal(66),
            shape(BF16, [1, 5], [2, 1], 67).causal(7),
            shape(F16, [1, 9], [1, 1], 20).full(3),
            causal(shape(F16, [1, 3], [1, 1], 8).spoilt(4, 2)),
        ];
        let real = [
            shape(BF16, [2, 257], [12, 12], 64).causal(257),
            shape(BF16, [1, 600], [8, 2], 128).causal(129),
            shape(F32, [3, 127], [9, 3], 64).full(65),
            shape(F16, [2, 64], [7, 1], 80).causal(200),
            causal(shape(F16, [2, 200], [4, 2], 256).spoilt(200, 131)),
            shape(F32, [1, 40], [2, 1], 300).causal(33),
            causal(shape(F16, [2, 200], [4, 2], 128).spoilt(200, 131)),
            shape(F32, [1, 200], [2, 2], 128).causal(96).with("scale", 10.0),
            shape(F16, [2, 700], [2, 2], 64).causal(300).with("scale", 4.0),
            shape(BF16, [1, 130], [2, 1], 32).full(70).with("scale", 1e9),
            shape(F32, [1, 70_001], [2, 1], 16).causal(3).with("scale", 0.01),
            shape(BF16, [70_000, 2], [1, 1], 8).causal(2),
        ];
        cases.extend(real.map(|case| case.sized(Size::Real)));
        cases.push(shape(BF16, [33_000, 16], [32, 32], 128).prompts(16).sized(Size::Huge));
        cases
    }

    fn benchmarks(device: &DeviceInfo) -> Vec<Case> {
        let many = if device.kind == BackendKind::Cpu { 1 } else { 16 };
        let shapes = [
            shape(F32, [1, 512], [9, 3], 64),
            shape(BF16, [1, 512], [32, 8], 128),
            shape(BF16, [many, 1024], [12, 12], 64),
            shape(BF16, [many, 1024], [8, 2], 128),
        ];
        shapes.map(|it| it.counting(2, |it| it.prompts(it.keys))).into()
    }

    fn awkward_benchmarks(device: &DeviceInfo) -> Vec<Case> {
        let batch = scaled(device, 16);
        [(512, 64), (513, 64), (512, 80), (512, 100), (512, 128), (2048, 128), (512, 256)]
            .map(|(tokens, head_len)| {
                shape(F16, [batch, tokens], [4, 4], head_len).counting(2, |it| it.prompts(tokens))
            })
            .into()
    }

    fn grid_case(point: &mut Point) -> Case {
        let (queries, head_len) = (point.size(1..=256), point.pick(&[64, 128, 64, 128, 80]));
        let keys = queries + point.size(1..=256) - 1;
        let (kv_heads, group) = (point.size(1..=4), point.pick(&[1, 1, 3, 4]));
        let batch = point.rows(16 * keys * kv_heads * group * head_len);
        let heads = [kv_heads * group, kv_heads];
        shape(point.pick(DType::FLOATS), [batch, keys], heads, head_len).prompts(queries)
    }

    fn judge(problem: &Problem, inputs: &[Option<HostTensor>]) -> Judge {
        let problem = *problem;
        let answers = answers(&problem, inputs, |_, token| problem.keys_seen(token));
        Box::new(move |outputs| {
            judge_out(required(outputs, prefill::OUT), &answers, rounding(&problem))?;
            let Some(got) = &outputs[LSE] else { return Ok(()) };
            let answers = lse_of(&problem, &answers);
            let lse: Vec<_> = answers.iter().map(|answer| answer.lse).collect();
            compare("lse", got, &lse, |at| Tolerance {
                relative: 0.0,
                absolute: slack(answers[at]),
            })
        })
    }
}

impl Checked for DecodeOp {
    fn cases() -> Vec<Case> {
        let mut cases = vec![
            shape(F32, [0, 3], [2, 1], 8).decode(I32, &[]),
            shape(F16, [1, 0], [1, 1], 8).decode(I32, &[4]),
            shape(F32, [3, 4], [3, 1], 19).decode(I64, &[-1, 1 << 32, 3]),
            shape(BF16, [2, 40], [1, 1], 64).decode(U32, &[u32::MAX.into(), 17]),
            shape(F16, [2, 9], [3, 1], 72).decode(I32, &[0, 7]).with("scale", 3.0),
            shape(BF16, [2, 9], [2, 1], 22).decode(I32, &[9, 4]),
            shape(F16, [1, 9], [2, 1], 21).decode(I32, &[8]),
            shape(BF16, [2, 70], [2, 1], 136).decode(I32, &[70, 9]),
            // Long enough to be split.
            shape(F32, [1, 420], [5, 1], 128).decode(I32, &[401]),
        ];
        let edges = [1, 15, 33, 96, 97, 192, 193, 256, 257, 384, 385, 513, 768, 769, 1100];
        let real = [
            shape(BF16, [1, 1024], [12, 12], 64).decode(I32, &[1000]),
            shape(BF16, [1, 300], [32, 8], 128).decode(I32, &[255]),
            shape(BF16, [2, 5000], [32, 8], 128).decode(I32, &[4999, 70]),
            shape(BF16, [edges.len(), 1100], [4, 1], 128).decode(I32, &edges),
            shape(F16, [edges.len(), 1100], [2, 2], 64).decode(I64, &edges),
            shape(F32, [edges.len(), 1100], [9, 3], 64).decode(I32, &edges),
            shape(F32, [3, 700], [14, 2], 96).decode(I32, &[650]).with("scale", 10.0),
            shape(F16, [edges.len(), 1100], [5, 1], 256).decode(I32, &edges),
            shape(BF16, [2, 900], [4, 1], 101).decode(I32, &[900, 33]),
            shape(F16, [2, 600], [2, 1], 300).decode(I32, &[600, 299]),
            shape(BF16, [edges.len(), 1100], [14, 2], 128).decode(I32, &edges),
            shape(F16, [edges.len(), 1100], [17, 1], 56).decode(I32, &edges).with("scale", 2.0),
            shape(F16, [150, 70], [8, 1], 120).decode(I32, &[67]).with("scale", -1.0),
            shape(BF16, [1, 70_000], [8, 1], 64).decode(I32, &[69_999]).with("scale", 0.01),
            shape(F32, [1, 140_000], [2, 1], 16).decode(I32, &[131_073]).with("scale", 0.01),
            shape(BF16, [70_000, 3], [2, 1], 8).decode(I32, &[2]),
        ];
        cases.extend(real.map(|case| case.sized(Size::Real)));
        cases.push(shape(BF16, [2100, 1024], [32, 8], 128).steps(1000).sized(Size::Huge));
        cases
    }

    fn benchmarks(device: &DeviceInfo) -> Vec<Case> {
        let many = if device.kind == BackendKind::Cpu { 4 } else { 64 };
        let gpt2 = shape(BF16, [1, 1024], [12, 12], 64);
        let llama = |batch, capacity| shape(BF16, [batch, capacity], [32, 8], 128);
        vec![
            gpt2.steps(128),
            gpt2.steps(256),
            gpt2.steps(1024),
            shape(F32, [1, 2048], [9, 3], 64).steps(256),
            llama(1, 2048).steps(128),
            llama(1, 2048).steps(256),
            llama(1, 2048).steps(1024),
            llama(1, 32_768).steps(32_768),
            llama(many, 256).steps(256),
            llama(many, 2048).steps(2048),
            shape(BF16, [1, 32_768], [64, 8], 128).steps(32_768),
            shape(BF16, [many, 2048], [64, 8], 128).steps(2048),
        ]
    }

    fn awkward_benchmarks(device: &DeviceInfo) -> Vec<Case> {
        let step = |batch, length, heads, head_len| {
            shape(F16, [batch, length], heads, head_len).steps(length)
        };
        let (some, long) = (scaled(device, 16), scaled(device, 131_072));
        vec![
            step(some, 2048, [32, 8], 128),
            step(some, 2049, [32, 8], 128),
            step(some, 2048, [40, 8], 128),
            step(some, 2048, [64, 8], 128),
            step(some, 2048, [64, 8], 64),
            step(some, 2048, [32, 8], 80),
            step(some, 2048, [32, 8], 100),
            step(some, 2048, [8, 4], 256),
            step(1, long / 16, [32, 8], 128),
            step(1, long, [8, 2], 128),
            step(1, long, [8, 1], 128),
        ]
    }

    fn grid_case(point: &mut Point) -> Case {
        let (kv_heads, group) = (point.size(1..=12), point.pick(&[1, 1, 3, 4, 4, 8]));
        let (capacity, head_len) = (point.size(32..=2048), point.pick(&[64, 128]));
        let batch = point.rows(2 * capacity * kv_heads * head_len);
        let heads = [kv_heads * group, kv_heads];
        shape(point.pick(DType::FLOATS), [batch, capacity], heads, head_len)
            .steps(capacity / point.pick(&[1, 2, 8]))
    }

    fn judge(problem: &Problem, inputs: &[Option<HostTensor>]) -> Judge {
        let lengths = required(inputs, LENGTHS).values();
        let seen = |b: usize, _| (lengths[b % lengths.len()] as usize).min(problem.keys);
        let answers = answers(problem, inputs, seen);
        Box::new(move |outputs| {
            judge_out(required(outputs, decode::OUT), &answers, Tolerance::EXACT)
        })
    }
}

/// For each head of `q`. `seen` is given a query's sequence and token, and counts its keys.
fn answers(
    problem: &Problem,
    inputs: &[Option<HostTensor>],
    seen: impl Fn(usize, usize) -> usize,
) -> Vec<Answer> {
    let Problem { queries, keys, kv_heads, group, head_len, scale, .. } = *problem;
    let [q, k, v] = [Q, K, V].map(|slot| required(inputs, slot).values());
    let answer = |(row, q): (usize, &[f64])| {
        let (token, kv_head) = (row / problem.heads(), row % problem.heads() / group);
        let (b, t) = (token / queries, token % queries);
        let starts = (0..seen(b, t)).map(|key| ((b * keys + key) * kv_heads + kv_head) * head_len);
        let seen: Vec<_> = starts.map(|at| (&k[at..][..head_len], &v[at..][..head_len])).collect();
        reference::attend(q, &seen, scale.into())
    };
    q.chunks(head_len).enumerate().map(answer).collect()
}

/// The same answers in the order of `lse`.
fn lse_of<'a>(problem: &Problem, answers: &'a [Answer]) -> Vec<&'a Answer> {
    let (queries, heads) = (problem.queries, problem.heads());
    let answer = |at: usize| {
        let (b, h, t) = (at / queries / heads, at / queries % heads, at % queries);
        &answers[(b * queries + t) * heads + h]
    };
    (0..answers.len()).map(answer).collect()
}

/// Matrix units take weights and the gradients of scores in the tensors' own type, and so rounded.
fn rounding(problem: &Problem) -> Tolerance {
    match problem.dtype {
        BF16 => Tolerance { relative: 2f64.powi(-8), absolute: 0.0 },
        F16 => Tolerance { relative: 2f64.powi(-11), absolute: 2f64.powi(-25) },
        _ => Tolerance::EXACT,
    }
}

fn slack(answer: &Answer) -> f64 {
    TOLERANCE + SCORE_TOLERANCE * answer.score_magnitude
}

fn judge_out(got: &HostTensor, answers: &[Answer], rounding: Tolerance) -> Result<(), String> {
    let head_len = got.layout().row_len();
    let out: Vec<_> = answers.iter().flat_map(|answer| answer.out.iter().copied()).collect();
    compare("out", got, &out, |at| {
        let answer = &answers[at / head_len];
        let relative = slack(answer) + rounding.relative;
        let absolute = relative * answer.magnitudes[at % head_len]
            + rounding.absolute * answer.bulk
            + UNDERFLOW;
        Tolerance { relative: 0.0, absolute }
    })
}
