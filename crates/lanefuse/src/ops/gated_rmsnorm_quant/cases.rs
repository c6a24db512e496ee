//! What the op is checked and timed on.

use super::reference::{self, Rounding};
use super::{GatedRmsNormQuant, Problem, Q, SCALES, WEIGHT, X, Z};
use crate::backend::{BackendKind, DeviceInfo};
use crate::layout::DType::{self, BF16, F16, F32};
use crate::ops::common::testing::{
    Case, Checked, HostTensor, Judge, Pattern, Point, Size, label, required, scaled,
};

/// For scales, and for `y / scale` before it is rounded to a code.
const RELATIVE_TOLERANCE: f64 = 2e-5;
/// Of so many codes, one may differ from the reference's.
const CODES_PER_MISS: usize = 1000;

const RANDOM: &[Pattern] = &[Pattern::Around(0.0)];
/// Good heads and bad ones side by side. The counts share no factor, so that all pairs meet.
const HEADS: &[Pattern] = &[
    Pattern::Around(0.0),
    Pattern::One(f32::NAN),
    Pattern::Around(1e4),
    Pattern::All(0.0),
    Pattern::One(f32::INFINITY),
    Pattern::Sparse(0.0),
    Pattern::One(-1e4),
];
const GATES: &[Pattern] = &[
    Pattern::Around(0.0),
    Pattern::Around(-200.0),
    Pattern::Around(1000.0),
    Pattern::One(f32::NEG_INFINITY),
    Pattern::Around(-10.0),
];

struct Recipe {
    patterns: [&'static [Pattern]; 2],
    dtype: DType,
    weight_type: DType,
    shape: Vec<usize>,
}

impl Recipe {
    fn f32_weight(self) -> Self {
        Self { weight_type: F32, ..self }
    }

    fn case(self, group: usize) -> Case {
        self.repeated(group, usize::MAX)
    }

    /// Many tokens, made on the device out of `distinct` ones.
    fn repeated(mut self, group: usize, distinct: usize) -> Case {
        let name = format!("{} {} group={group}", self.dtype, label(&self.shape));
        let tokens = self.shape[0];
        self.shape[0] = tokens.min(distinct);
        let case = Case::new(name, move |rng| {
            let [x, z] = self.patterns.map(|it| Pattern::tensor(it, self.dtype, &self.shape, rng));
            let head = &self.shape[self.shape.len() - 1..];
            [x, z, HostTensor::normal(self.weight_type, head, 1.0, rng)]
        });
        case.with("group", group).repeating(&[X, Z], distinct, tokens)
    }
}

fn random(dtype: DType, shape: &[usize]) -> Recipe {
    Recipe { patterns: [RANDOM; 2], dtype, weight_type: dtype, shape: shape.into() }
}

fn mixed(dtype: DType, shape: &[usize]) -> Recipe {
    Recipe { patterns: [HEADS, GATES], ..random(dtype, shape) }
}

/// Both sides of each variant's limits, with the options taken in turn.
fn edges() -> impl Iterator<Item = Case> {
    let sizes = [(1, 1), (15, 5), (16, 16), (48, 16), (96, 48), (128, 32), (130, 65), (256, 256)];
    let sizes = sizes.into_iter().chain([(384, 128), (512, 512), (528, 528), (640, 128)]);
    sizes.enumerate().map(|(turn, (head_len, group))| {
        let recipe = mixed(DType::FLOATS[turn % 3], &[7, 5, head_len]);
        (if turn % 4 == 1 { recipe.f32_weight() } else { recipe }.case(group))
            .with("format", DType::FP8[turn / 2 % 2].name())
            .with("transpose_scales", turn % 2 == 1)
            .with("scale_rounding", if turn % 5 == 3 { "pow2" } else { "none" })
    })
}

impl Checked for GatedRmsNormQuant {
    fn cases() -> Vec<Case> {
        let mut cases = vec![
            random(F32, &[0, 2, 32]).case(32),
            random(F32, &[3, 0, 32]).case(16).with("transpose_scales", true),
            random(F16, &[64]).case(32).with("transpose_scales", true),
            random(BF16, &[5, 128]).case(128).with("eps", 4.0),
            random(F16, &[2, 3, 2, 2, 3, 32]).case(16).with("transpose_scales", true),
            random(F32, &[3, 1, 64]).case(64).with("max", 1.0).with("eps", 0.0),
            mixed(BF16, &[9, 4, 128]).case(128),
            mixed(BF16, &[9, 4, 128]).case(64).with("format", "e4m3fnuz").with("max", 224.0),
            random(BF16, &[2, 2, 2304]).f32_weight().case(128).with("scale_rounding", "pow2"),
        ];
        cases.extend(edges());

        let real = [
            mixed(BF16, &[129, 32, 128]).case(128),
            mixed(F16, &[257, 16, 256]).f32_weight().case(128).with("format", "e4m3fnuz"),
            mixed(F32, &[300, 3, 96]).case(32).with("transpose_scales", true),
            mixed(BF16, &[35, 7168]).case(128).with("scale_rounding", "pow2"),
            random(F32, &[2, 1 << 20]).case(256),
            random(F16, &[2, 100_003]).case(100_003),
            mixed(BF16, &[70_000, 1, 16]).case(16),
            mixed(BF16, &[1, 70_000, 16]).case(16),
        ];
        cases.extend(real.map(|case| case.sized(Size::Real)));
        cases.push(random(BF16, &[(1 << 19) + 16, 32, 128]).repeated(128, 16).sized(Size::Huge));
        cases
    }

    fn benchmarks(device: &DeviceInfo) -> Vec<Case> {
        let many = if device.kind == BackendKind::Cpu { 2048 } else { 16_384 };
        let case = |dtype, shape: &[usize]| random(dtype, shape).repeated(128, 32);
        vec![
            case(BF16, &[1, 32, 128]),
            case(BF16, &[128, 32, 128]),
            case(BF16, &[many, 32, 128]),
            case(BF16, &[many, 32, 128]).with("format", "e4m3fnuz").tagged("e4m3fnuz"),
            case(F32, &[many, 32, 128]),
            case(BF16, &[many, 1, 4096]),
        ]
    }

    fn awkward_benchmarks(device: &DeviceInfo) -> Vec<Case> {
        let rows = scaled(device, 4096);
        [([32, 128], 128), ([16, 256], 128), ([32, 120], 40), ([4, 1024], 128), ([1, 7168], 128)]
            .map(|([heads, head_len], group)| {
                random(F16, &[rows, heads, head_len]).repeated(group, 32)
            })
            .into()
    }

    fn grid_case(point: &mut Point) -> Case {
        let group = point.pick(&[128, 128, 128, 64, 32, 256, 48, 40]);
        let head_len = group * point.pick(&[1, 1, 1, 2, 3, 4, 8, 21, 56]);
        let heads = point.size(1..=8192 / head_len);
        let shape = [point.rows(2 * heads * head_len), heads, head_len];
        random(point.pick(DType::FLOATS), &shape)
            .repeated(group, Case::distinct_rows(heads * head_len))
    }

    fn judge(problem: &Problem, inputs: &[Option<HostTensor>]) -> Judge {
        let [x, z, weight] = [X, Z, WEIGHT].map(|slot| required(inputs, slot).values());
        let heads = x.chunks(problem.head_len).zip(z.chunks(problem.head_len));
        let y: Vec<_> =
            heads.flat_map(|(x, z)| reference::gated_norm(problem, x, z, &weight)).collect();
        let (problem, rounding) = (*problem, Rounding::new(problem));

        Box::new(move |outputs| {
            let (q, scales) = (required(outputs, Q).bytes(), required(outputs, SCALES).values());
            let (per_token, mut misses) = (problem.heads * problem.groups(), 0);
            let groups = y.chunks(problem.group_len).zip(q.chunks(problem.group_len));
            for (at, (y, codes)) in groups.enumerate() {
                let (token, group) = (at / per_token, at % per_token);
                let transposed = group * problem.tokens + token;
                let scale = scales[if problem.has_transposed_scales { transposed } else { at }];
                misses += judge_group(&problem, &rounding, y, scale, codes)
                    .map_err(|wrong| format!("in token {token}, group {group}, {wrong}"))?;
            }
            match misses <= q.len().div_ceil(CODES_PER_MISS) {
                true => Ok(()),
                false => Err(format!("{misses} of {} codes are a step off", q.len())),
            }
        })
    }
}

/// Counts the codes that are within the tolerance, but not the reference's.
fn judge_group(
    problem: &Problem,
    rounding: &Rounding,
    y: &[f64],
    scale: f64,
    codes: &[u8],
) -> Result<usize, String> {
    let slack = [1.0 - RELATIVE_TOLERANCE, 1.0 + RELATIVE_TOLERANCE];
    let peak = reference::peak(y);
    if peak.is_nan() {
        let is_marked = scale.is_nan() && codes.iter().all(|&code| code == 0);
        return is_marked
            .then_some(0)
            .ok_or("a y is not finite, but there is a scale or a code".into());
    }
    let [least, most] = slack.map(|it| reference::scale(problem, peak * it));
    if !(least.min(most)..=least.max(most)).contains(&scale) {
        return Err(format!("the scale is {scale}, not {}", reference::scale(problem, peak)));
    }
    let mut misses = 0;
    for (at, (y, &code)) in y.iter().zip(codes).enumerate() {
        let (got, expected) = (reference::decode(problem.format, code), rounding.round(y / scale));
        if got != expected && slack.iter().all(|it| got != rounding.round(y / scale * it)) {
            return Err(format!("code {at} is {code:#04x}, or {got}, and not {expected}"));
        }
        misses += usize::from(got != expected);
    }
    Ok(misses)
}
