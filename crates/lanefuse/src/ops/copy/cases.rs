//! What the ops are checked and timed on.

use super::specs::{ALL_TYPES, FILLED_TYPES};
use super::{CopyOp, FILLED, Fill, Problem, SETTING, ScaleOp, Work, X, Y, reference};
use crate::backend::DeviceInfo;
use crate::dispatch::Value;
use crate::layout::DType::{self, BF16, F16, F32, I32, I64, U8, U64};
use crate::layout::Layout;
use crate::ops::common::testing::{
    Case, Checked, HostTensor, Judge, Pattern, Point, Rng, Size, Tolerance, compare_values,
    judged_elements, label, required, scaled,
};

const SHAPES: [&[usize]; 20] = [
    &[],
    &[0],
    &[1],
    &[2],
    &[3],
    &[7],
    &[8],
    &[9],
    &[15],
    &[17],
    &[33],
    &[511],
    &[1025],
    &[4099],
    &[0, 4],
    &[300, 1],
    &[5, 40],
    &[7, 37],
    &[2, 600],
    &[2, 1, 3, 2, 2, 9],
];
/// The CPU's tasks start and end in the middle of the rows of the last.
const REAL_SHAPES: [&[usize]; 3] = [&[1_000_003], &[70_000, 9], &[3, 50_001]];
/// On the CPU, a copy of so many `f32` goes past the caches, and so does a fill of twice the bytes.
const UNCACHED_SHAPE: [usize; 2] = [11_200, 1001];
/// Past 2^32 elements.
const HUGE_SHAPE: [usize; 2] = [65_600, 65_536];

/// Each shape to check on, with its size and its turn.
fn shapes() -> impl Iterator<Item = (usize, (&'static [usize], Size))> {
    let small = SHAPES.into_iter().map(|shape| (shape, Size::Small));
    small.chain(REAL_SHAPES.map(|shape| (shape, Size::Real))).enumerate()
}

/// GPT-2 124M's parameters, or for a CPU a quarter, which is as far beyond its caches.
fn timed_shape(device: &DeviceInfo) -> [usize; 2] {
    [if device.level.is_some() { 162_078 / 4 } else { 162_078 }, 768]
}

fn grid_shape(point: &mut Point) -> [usize; 2] {
    let columns = point.size(8..=16_384);
    [point.rows(4 * columns), columns]
}

fn name(dtype: DType, shape: &[usize]) -> String {
    format!("{dtype} {}", if shape.is_empty() { "scalar".into() } else { label(shape) })
}

/// Random bits: floats of every size, and NaNs with every payload.
fn any_bits(dtype: DType, shape: &[usize], rng: &mut Rng) -> HostTensor {
    let layout = Layout::contiguous(dtype, shape).expect("a case has a valid shape");
    HostTensor::from_bytes(layout, (0..layout.span_bytes()).map(|_| rng.bits() as u8).collect())
}

fn normal(dtype: DType, shape: &[usize]) -> Case {
    let own = shape.to_vec();
    Case::new(name(dtype, shape), move |rng| [HostTensor::repeating_normal(dtype, &own, 1.0, rng)])
}

/// Many rows, made on the device out of fewer.
fn repeated(dtype: DType, [rows, columns]: [usize; 2]) -> Case {
    let distinct = rows.min(Case::distinct_rows(columns));
    let mut case = normal(dtype, &[distinct, columns]);
    case.name = name(dtype, &[rows, columns]);
    case.repeating(&[X], distinct, rows)
}

fn converted(case: Case, to: DType, rounding: &'static str) -> Case {
    let case = case.with("out_type", to.name()).with("rounding", rounding);
    case.tagged(&format!("to {to} {rounding}"))
}

impl Checked for CopyOp {
    fn cases() -> Vec<Case> {
        let pairs = [(F32, BF16), (F32, F16), (BF16, F32), (F16, BF16), (BF16, F16), (F16, F32)];
        let mut cases = Vec::new();
        for (turn, (shape, size)) in shapes() {
            let dtype = ALL_TYPES[turn % ALL_TYPES.len()];
            let moved = Case::new(name(dtype, shape), move |rng| [any_bits(dtype, shape, rng)]);
            let ((from, to), drawn_to) = (pairs[turn % pairs.len()], [BF16, F16][turn / 2 % 2]);
            let drawn = converted(normal(F32, shape), drawn_to, "stochastic")
                .with("seed", Value::Int(0xfedc_ba98_7654_3210))
                .with("step", turn << (2 * turn))
                .with("offset", [turn, (8 << 32) - turn, 1 << 62][turn % 3]);
            let all = [moved, converted(normal(from, shape), to, "nearest"), drawn];
            cases.extend(all.map(|case| case.sized(size)));
        }
        let uncached = || repeated(F32, UNCACHED_SHAPE).sized(Size::Real);
        cases.extend([uncached(), converted(uncached(), BF16, "nearest")]);
        for (turn, (from, to)) in pairs.into_iter().enumerate() {
            let edges = move || {
                Case::new(format!("{from} edges"), move |rng| {
                    // Where f16 overflows, where it turns subnormal, and where it ends.
                    let limits = [65_504.0, 65_536.0, 6.1e-5, 6e-8, 2e-8, f32::MAX];
                    let specials = Pattern::tensor(&[Pattern::Specials], F32, &[100], rng);
                    let any = any_bits(F32, &[700], rng);
                    let known = specials.values().into_iter().chain(any.values());
                    let near = (0..700).map(|_| rng.pick(&limits) * (1.0 + 1e-3 * rng.normal()));
                    let x = HostTensor::new(from, &[1500], known.map(|it| it as f32).chain(near));
                    [x, HostTensor::integers(DType::INDICES[turn % 3], &[1], [77])]
                })
            };
            cases.extend(["nearest", "stochastic"].map(|it| converted(edges(), to, it)));
        }
        cases.push(repeated(U8, HUGE_SHAPE).sized(Size::Huge));
        cases.push(converted(repeated(BF16, HUGE_SHAPE), F16, "nearest").sized(Size::Huge));
        cases
    }

    fn benchmarks(device: &DeviceInfo) -> Vec<Case> {
        let shape = timed_shape(device);
        vec![
            repeated(F32, shape),
            converted(repeated(F32, shape), BF16, "nearest"),
            converted(normal(F32, &shape), BF16, "stochastic"),
            converted(repeated(BF16, shape), F32, "nearest"),
        ]
    }

    fn awkward_benchmarks(device: &DeviceInfo) -> Vec<Case> {
        [768, 767]
            .map(|columns| {
                converted(repeated(F32, [scaled(device, 16_384), columns]), F16, "nearest")
            })
            .into()
    }

    fn grid_case(point: &mut Point) -> Case {
        let (shape, from) = (grid_shape(point), point.pick(DType::FLOATS));
        converted(repeated(from, shape), point.pick(DType::FLOATS), "nearest")
    }

    fn judge(problem: &Problem, inputs: &[Option<HostTensor>]) -> Judge {
        if problem.has_floats() {
            return judge_floats(problem, inputs);
        }
        judge_bits(Y, required(inputs, X).clone())
    }
}

impl Checked for Fill {
    fn cases() -> Vec<Case> {
        let mut cases: Vec<_> = shapes()
            .map(|(turn, (shape, size))| {
                let dtype = FILLED_TYPES[turn % FILLED_TYPES.len()];
                let (option, value) = match dtype {
                    I32 => ("value", Value::Float(-100.0)),
                    I64 => ("integer", Value::Int(-0x0102_0304_0506_0708)),
                    U64 => ("integer", Value::Int(0x71f2_f3f4_f5f6_f7f8)),
                    F16 => ("non_finite", Value::Choice("neg_inf")),
                    F32 | BF16 => ("value", Value::Float(0.3)),
                    _ => ("integer", Value::Int(201)),
                };
                normal(dtype, shape).with(option, value).sized(size)
            })
            .collect();
        cases.push(normal(F32, &[100]).tagged("zeros"));
        cases.push(timed_fill(I64, UNCACHED_SHAPE).with("value", -3.0).sized(Size::Real));
        cases.push(timed_fill(U8, HUGE_SHAPE).with("value", 7.0).sized(Size::Huge));
        cases
    }

    fn benchmarks(device: &DeviceInfo) -> Vec<Case> {
        vec![timed_fill(F32, timed_shape(device))]
    }

    fn awkward_benchmarks(device: &DeviceInfo) -> Vec<Case> {
        [768, 767].map(|columns| timed_fill(F16, [scaled(device, 65_536), columns])).into()
    }

    fn grid_case(point: &mut Point) -> Case {
        timed_fill(point.pick(DType::FLOATS), grid_shape(point))
    }

    fn judge(problem: &Problem, _: &[Option<HostTensor>]) -> Judge {
        let Work::Fill(pattern) = problem.work else { unreachable!("this op only fills") };
        judge_bits(FILLED, HostTensor::repeating(problem.y, &pattern.to_ne_bytes()))
    }
}

fn timed_fill(dtype: DType, shape: [usize; 2]) -> Case {
    let case = repeated(dtype, shape).with("value", 0.3).in_place();
    case.moving(0, shape[0] * shape[1] * dtype.size())
}

impl Checked for ScaleOp {
    fn cases() -> Vec<Case> {
        let mut cases: Vec<_> = shapes()
            .map(|(turn, (shape, size))| {
                let factor = [0.3, -7.0, 1e-6, 1e5][turn % 4];
                normal(DType::FLOATS[turn % 3], shape).with("factor", factor).sized(size)
            })
            .collect();
        for (&dtype, factor) in DType::FLOATS.iter().zip([0.0, 1.7, f32::INFINITY]) {
            cases.push(Case::new(format!("{dtype} specials by {factor}"), move |rng| {
                let patterns = [Pattern::Specials, Pattern::Around(40_000.0)];
                [
                    Pattern::tensor(&patterns, dtype, &[2, 300], rng),
                    HostTensor::new(F32, &[], [factor]),
                ]
            }));
        }
        cases
    }

    fn benchmarks(device: &DeviceInfo) -> Vec<Case> {
        [F32, BF16].map(|dtype| timed_scale(dtype, timed_shape(device))).into()
    }

    fn awkward_benchmarks(device: &DeviceInfo) -> Vec<Case> {
        [768, 767].map(|columns| timed_scale(F16, [scaled(device, 32_768), columns])).into()
    }

    fn grid_case(point: &mut Point) -> Case {
        timed_scale(point.pick(DType::FLOATS), grid_shape(point))
    }

    fn judge(problem: &Problem, inputs: &[Option<HostTensor>]) -> Judge {
        judge_floats(problem, inputs)
    }
}

/// The factor keeps the values' size, however often it is applied.
fn timed_scale(dtype: DType, shape: [usize; 2]) -> Case {
    let bytes = shape[0] * shape[1] * dtype.size();
    repeated(dtype, shape).with("factor", -1.0).in_place().moving(bytes, bytes)
}

fn judge_bits(slot: usize, expected: HostTensor) -> Judge {
    Box::new(move |outputs| {
        let mut pairs = required(outputs, slot).bytes().iter().zip(expected.bytes());
        let wrong = pairs.position(|(got, expected)| got != expected);
        wrong.map_or(Ok(()), |at| Err(format!("byte {at} of `y` is wrong")))
    })
}

fn judge_floats(problem: &Problem, inputs: &[Option<HostTensor>]) -> Judge {
    let (x, setting) = (required(inputs, X), inputs[SETTING].as_ref());
    let places = judged_elements(problem.y.len());
    let expect = |&at: &usize| reference::element(problem, setting, at, x.value(at));
    let (expected, dtype): (Vec<_>, _) = (places.iter().map(expect).collect(), problem.y.dtype());
    Box::new(move |outputs| {
        let got: Vec<_> = places.iter().map(|&at| required(outputs, Y).value(at)).collect();
        compare_values("y", &got, (dtype, got.len()), &expected, |_| Tolerance::EXACT)
    })
}
