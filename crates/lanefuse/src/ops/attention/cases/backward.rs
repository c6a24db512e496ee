//! What `attention_backward` is checked and timed on.

use super::{SCORE_TOLERANCE, Shape, TOLERANCE, UNDERFLOW, answers, lse_of, rounding, shape};
use crate::backend::{BackendKind, DeviceInfo};
use crate::dispatch::{self, Inputs, Op};
use crate::layout::DType::{self, BF16, F16, F32};
use crate::ops::attention::backward::{GRAD_K, GRAD_OUT, GRAD_Q, GRAD_V};
use crate::ops::attention::prefill::{LSE, OUT};
use crate::ops::attention::reference::{self, Link, Query};
use crate::ops::attention::{AttentionOp, BackwardOp, K, Problem, Q, V};
use crate::ops::common::testing::{
    Case, Checked, HostTensor, Judge, Point, Size, Tolerance, compare, required, scaled,
};

/// The case that follows a forward one, from the reference's outputs.
fn after(forward: Case) -> Case {
    let options = forward.options(AttentionOp::SPEC);
    forward.with_inputs(move |mut inputs, rng| {
        let layouts = Inputs::new(inputs.iter().map(|it| it.as_ref().map(HostTensor::layout)));
        let problem = dispatch::problem::<AttentionOp>(&options, &layouts).expect("it is valid");
        let answers = answers(&problem, &inputs, |_, token| problem.keys_seen(token));
        let (dtype, like_q) = (problem.dtype, *required(&inputs, Q).layout());
        let out = answers.iter().flat_map(|answer| &answer.out).map(|&it| it as f32);
        let lse = lse_of(&problem, &answers).into_iter().map(|answer| answer.lse as f32);
        let more = [
            HostTensor::new(dtype, like_q.shape(), out),
            HostTensor::new(F32, &[problem.batch, problem.heads(), problem.queries], lse),
            HostTensor::normal(dtype, like_q.shape(), 1.0, rng),
        ];
        inputs.extend(more.map(Some));
        inputs
    })
}

impl Shape {
    fn training(self) -> Case {
        self.repeated(&[Q, K, V, OUT, LSE, GRAD_OUT], |it| after(it.causal(self.keys)))
    }
}

impl Checked for BackwardOp {
    fn cases() -> Vec<Case> {
        let mut cases = vec![
            after(shape(F16, [2, 3], [2, 1], 8).full(0)),
            after(shape(BF16, [1, 0], [2, 1], 8).full(2)),
            after(shape(F32, [2, 5], [2, 2], 1).full(3)).without(GRAD_Q),
            after(shape(F32, [1, 4], [3, 1], 67).causal(6).with("scale", -0.2)).without(GRAD_K),
            after(shape(BF16, [1, 70], [2, 1], 64).causal(17)),
            after(shape(F16, [1, 9], [1, 1], 72).causal(66)).without(GRAD_V),
            after(shape(BF16, [1, 5], [2, 1], 67).causal(7)),
        ];
        let real = [
            shape(BF16, [2, 257], [12, 12], 64).causal(257),
            shape(F16, [3, 384], [2, 2], 64).causal(384),
            shape(BF16, [1, 600], [8, 2], 128).causal(129),
            shape(F16, [2, 191], [3, 3], 128).full(193),
            shape(BF16, [2, 128], [6, 2], 32).full(65).with("scale", 2.0),
            shape(F32, [3, 127], [9, 3], 64).full(65),
            shape(F16, [2, 64], [7, 1], 80).causal(200),
            shape(F16, [2, 130], [4, 2], 100).causal(70),
            shape(BF16, [2, 200], [4, 2], 256).causal(200),
            shape(F16, [1, 65], [2, 2], 136).full(130),
            shape(F32, [1, 97], [2, 1], 300).causal(49),
            shape(F32, [1, 200], [2, 2], 128).causal(96).with("scale", 10.0),
            shape(BF16, [70_000, 2], [1, 1], 8).causal(2),
        ];
        cases.extend(real.map(|case| after(case).sized(Size::Real)));
        let broad = || after(shape(F16, [1, 70], [2, 1], 192).causal(70)).sized(Size::Real);
        cases.push(broad().without(GRAD_K).tagged("without grad_k"));
        cases.push(broad().without(GRAD_V).tagged("without grad_v"));
        cases.push(shape(BF16, [8200, 64], [32, 32], 128).training().sized(Size::Huge));
        cases
    }

    fn benchmarks(device: &DeviceInfo) -> Vec<Case> {
        let shapes = match device.kind {
            BackendKind::Cpu => {
                [shape(F32, [4, 64], [12, 12], 64), shape(BF16, [1, 1024], [12, 12], 64)]
            }
            _ => [shape(BF16, [16, 1024], [12, 12], 64), shape(BF16, [16, 1024], [8, 2], 128)],
        };
        // The least that any design needs: ours repeats two of them.
        shapes.map(|it| it.counting(5, Shape::training)).into()
    }

    fn awkward_benchmarks(device: &DeviceInfo) -> Vec<Case> {
        let batch = scaled(device, 16);
        [(512, 64), (513, 64), (512, 80), (512, 100), (512, 128), (128, 256)]
            .map(|(tokens, head_len)| {
                shape(F16, [batch, tokens], [4, 4], head_len).counting(5, Shape::training)
            })
            .into()
    }

    fn grid_case(point: &mut Point) -> Case {
        let (tokens, head_len) = (point.size(4..=256), point.pick(&[64, 128, 32]));
        let (kv_heads, group) = (point.size(1..=4), point.pick(&[1, 1, 4]));
        let batch = point.rows(32 * tokens * kv_heads * group * head_len);
        let heads = [kv_heads * group, kv_heads];
        shape(point.pick(DType::FLOATS), [batch, tokens], heads, head_len).training()
    }

    fn judge(problem: &Problem, inputs: &[Option<HostTensor>]) -> Judge {
        let gradients = gradients(problem, inputs);
        Box::new(move |outputs| {
            [GRAD_Q, GRAD_K, GRAD_V].iter().zip(&gradients).try_for_each(|(&slot, expected)| {
                let Some(got) = &outputs[slot] else { return Ok(()) };
                let within =
                    |at| Tolerance { relative: 0.0, absolute: expected.slack[at] + UNDERFLOW };
                compare(Self::SPEC.tensors[slot].name, got, &expected.values, within)
            })
        })
    }
}

struct Gradient {
    values: Vec<f64>,
    /// How far each may be off.
    slack: Vec<f64>,
}

impl Gradient {
    /// Adds a head times a factor that is known to within `error`.
    fn add(&mut self, start: usize, head: &[f64], factor: f64, error: f64) {
        let own = self.values[start..].iter_mut().zip(&mut self.slack[start..]);
        for ((value, slack), term) in own.zip(head) {
            *value += factor * term;
            *slack += error * term.abs();
        }
    }
}

/// Of `q`, `k` and `v`.
fn gradients(problem: &Problem, inputs: &[Option<HostTensor>]) -> [Gradient; 3] {
    let Problem { queries, keys, kv_heads, group, head_len, .. } = *problem;
    let (scale, heads, rounding) = (f64::from(problem.scale), problem.heads(), rounding(problem));
    let [q, k, v, out, lse, grad_out] =
        [Q, K, V, OUT, LSE, GRAD_OUT].map(|slot| required(inputs, slot).values());
    let zeros =
        |like: &Vec<f64>| Gradient { values: vec![0.0; like.len()], slack: vec![0.0; like.len()] };
    let [mut of_q, mut of_k, mut of_v] = [&q, &k, &v].map(zeros);

    for row in 0..q.len() / head_len {
        let (b, t, h) = (row / heads / queries, row / heads % queries, row % heads);
        let [q, out, grad_out] = [&q, &out, &grad_out].map(|it| &it[row * head_len..][..head_len]);
        let query = Query { q, out, lse: lse[(b * heads + h) * queries + t], grad_out };
        for key in 0..problem.keys_seen(t) {
            let start = ((b * keys + key) * kv_heads + h / group) * head_len;
            let [k, v] = [&k, &v].map(|it| &it[start..][..head_len]);
            let Link { weight, grad_score, score_magnitude, grad_magnitude } =
                reference::link(&query, k, v, scale);
            let relative = TOLERANCE + SCORE_TOLERANCE * score_magnitude + rounding.relative;
            let error = |of: f64| relative * of.abs() + rounding.absolute;
            let score_error = scale.abs() * (error(grad_score) + SCORE_TOLERANCE * grad_magnitude);
            of_q.add(row * head_len, k, scale * grad_score, score_error);
            of_k.add(start, q, scale * grad_score, score_error);
            of_v.add(start, grad_out, weight, error(weight));
        }
    }
    [of_q, of_k, of_v]
}
