//! What the op is checked and timed on.

use super::{CrossEntropyOp, GRAD_LOGITS, GRAD_SCALES, LOGITS, LOSS, Problem, TARGETS};
use super::{DEFAULT_IGNORE_INDEX, reference};
use crate::backend::{BackendKind, DeviceInfo};
use crate::dispatch::Value;
use crate::layout::DType::{self, BF16, F16, F32, I32, I64, U32};
use crate::ops::common::testing::{
    Case, Checked, HostTensor, Judge, Pattern, Point, Size, Tolerance, compare, label, optional,
    required, scaled,
};

/// Of the loss plus 1; and of a gradient, plus the scale for the target's own.
const TOLERANCE: f64 = 2e-5;

const RANDOM: &[Pattern] = &[Pattern::Around(0.0)];

/// Some of the targets are ignored, and some out of range. `scales` is the shape of `grad_scale`.
fn mixed(
    dtype: DType,
    shape: &[usize],
    classes: usize,
    index_type: DType,
    scales: Option<&[usize]>,
) -> Case {
    let name = format!("{dtype} {} of {classes} classes", label(shape));
    let (shape, scales) = (shape.to_vec(), scales.map(<[_]>::to_vec));
    let case = Case::new(name, move |rng| {
        let logits = Pattern::tensor(&Pattern::ALL, dtype, &shape, rng);
        let (leading, rows) = (&shape[..shape.len() - 1], logits.layout().row_count());
        let targets = (0..rows).map(|row| match (row % 23, rng.below(classes) as i64) {
            (2, _) => 0,
            (3, _) => classes as i64 - 1,
            (19 | 20, _) => DEFAULT_IGNORE_INDEX,
            (21, _) => classes as i64,
            (22, class) if index_type == I64 => class + (1 << 32),
            (22, _) => -1,
            (_, class) => class,
        });
        let targets = HostTensor::integers(index_type, leading, targets);
        let scales = scales.as_ref().map(|shape| HostTensor::normal(F32, shape, 2.0, rng));
        [Some(logits), Some(targets), scales]
    });
    case.with("classes", classes)
}

/// Rows of each length, with types, padding and scales taken in turn.
fn edges(lengths: &[usize]) -> impl Iterator<Item = Case> {
    const ROWS: usize = 24;
    lengths.iter().enumerate().map(|(turn, &columns)| {
        let classes = columns - [0, 1, columns / 3, 0][turn % 4].min(columns - 1);
        let scales = [None, Some(&[ROWS][..]), Some(&[][..]), None, None][turn % 5];
        let (dtype, index_type) = (DType::FLOATS[turn % 3], [I32, I64, U32][turn / 2 % 3]);
        mixed(dtype, &[ROWS, columns], classes, index_type, scales)
            .with("grad_scale", [1.0, -0.37][turn % 2])
    })
}

/// Many rows, made on the device out of a few.
fn random(dtype: DType, [rows, columns]: [usize; 2], classes: usize) -> Case {
    let distinct = rows.min(Case::distinct_rows(columns).max(3));
    let case = Case::new(format!("{dtype} {rows}x{columns}"), move |rng| {
        let logits = Pattern::tensor(RANDOM, dtype, &[distinct, columns], rng);
        let targets = (0..distinct).map(|_| rng.below(classes) as i64);
        [logits, HostTensor::integers(I32, &[distinct], targets)]
    });
    case.with("classes", classes).repeating(&[LOGITS, TARGETS], distinct, rows)
}

impl Checked for CrossEntropyOp {
    fn cases() -> Vec<Case> {
        let mut cases = vec![
            mixed(F32, &[0, 8], 8, I32, None),
            mixed(F16, &[40], 33, I64, None),
            mixed(BF16, &[2, 3, 4, 24], 24, I32, Some(&[2, 3, 4])).without(GRAD_LOGITS),
            mixed(F32, &[6, 9], 9, U32, None).with("ignore_index", Value::Int(0)),
            mixed(F32, &[3, 9001], 8999, I32, None),
        ];
        cases.extend(edges(&[1, 67, 136]));

        // Around what each variant holds.
        let lengths = [7, 1024, 2048, 1025, 2057, 16_384, 8192, 16_393, 50_257, 50_304, 131_080];
        let mut real: Vec<_> = edges(&lengths).chain(edges(&[512, 17, 511, 513])).collect();
        real.push(mixed(BF16, &[24, 50_304], 50_257, I32, None));
        real.extend([51_200, 51_208, 102_408].map(|len| mixed(F16, &[4, len], len, I32, None)));
        real.push(mixed(F32, &[3, 1 << 21], 1 << 21, I32, None));
        real.push(mixed(BF16, &[70_000, 16], 10, I64, None));
        cases.extend(real.into_iter().map(|case| case.sized(Size::Real)));
        cases.push(random(BF16, [18_423, 131_072], 131_072).sized(Size::Huge));
        cases.push(random(F16, [(1 << 21) + 256, 8], 8).sized(Size::Huge));
        cases
    }

    fn benchmarks(device: &DeviceInfo) -> Vec<Case> {
        let gpt2 = |dtype, rows| random(dtype, [rows, 50_304], 50_257);
        match device.kind {
            BackendKind::Cpu => vec![gpt2(F32, 256), gpt2(BF16, 256)],
            _ => vec![
                gpt2(BF16, 16_384),
                gpt2(BF16, 4096),
                gpt2(F32, 4096),
                random(BF16, [4096, 128_256], 128_256),
            ],
        }
    }

    fn awkward_benchmarks(device: &DeviceInfo) -> Vec<Case> {
        [[1024, 50_304], [1024, 50_257], [8, 50_304], [256, 262_144], [64, 1 << 20], [65_536, 100]]
            .map(|[rows, columns]| random(F16, [scaled(device, rows), columns], columns))
            .into()
    }

    fn grid_case(point: &mut Point) -> Case {
        let columns = point.size(8..=262_144);
        random(point.pick(DType::FLOATS), [point.rows(2 * columns), columns], columns)
    }

    fn judge(problem: &Problem, inputs: &[Option<HostTensor>]) -> Judge {
        let (columns, targets) = (problem.columns, required(inputs, TARGETS));
        let (mut losses, mut gradients, mut rows) = (Vec::new(), Vec::new(), Vec::new());
        for (row, logits) in required(inputs, LOGITS).values().chunks(columns).enumerate() {
            let target = targets.per_row(row).integer();
            let factor = optional(inputs, GRAD_SCALES).map_or(1.0, |it| it.per_row(row).value(0));
            let scale = f64::from(problem.grad_scale) * factor;
            let (loss, gradient) = reference::row(problem, logits, target, scale);
            losses.push(loss);
            gradients.extend(gradient);
            rows.push((target != problem.ignore_index).then_some((target, scale.abs())));
        }
        let classes = problem.classes;
        Box::new(move |outputs| {
            let within = |absolute| Tolerance { relative: TOLERANCE, absolute };
            compare("loss", required(outputs, LOSS), &losses, |row| {
                rows[row].map_or(Tolerance::EXACT, |_| within(TOLERANCE))
            })?;
            let Some(got) = optional(outputs, GRAD_LOGITS) else { return Ok(()) };
            compare("grad_logits", got, &gradients, |at| match (rows[at / columns], at % columns) {
                (Some((target, scale)), class) if class as i64 == target => {
                    within(TOLERANCE * scale)
                }
                // A subnormal weight or gradient may count as zero.
                (Some((_, scale)), class) if class < classes => {
                    within(f64::from(f32::MIN_POSITIVE) * scale.max(1.0))
                }
                _ => Tolerance::EXACT,
            })
        })
    }
}
