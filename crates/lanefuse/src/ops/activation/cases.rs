//! What the ops are checked and timed on.

use super::{Function, GATE, Gelu, Glu, Problem, UP, X};
use crate::backend::{BackendKind, DeviceInfo};
use crate::layout::DType::{self, BF16, F16, F32};
use crate::ops::common::activation::{GeluKind, GluKind};
use crate::ops::common::testing::{
    Case, Checked, HostTensor, Judge, Pattern, Point, Size, Tolerance, compare, label, required,
    scaled,
};

/// Of the result, and of what it would be with the gate wide open: `|x|`, or `|gate| (|up| + 1)`.
const RELATIVE_TOLERANCE: f64 = 1e-5;
const OPEN_TOLERANCE: f64 = 5e-7;

pub(super) const RANDOM: &[Pattern] = &[Pattern::Around(0.0)];
pub(super) const GATES: &[Pattern] = &[
    Pattern::Around(0.0),
    Pattern::Descending,
    Pattern::One(f32::NAN),
    Pattern::Around(-200.0),
    Pattern::Around(1e4),
    Pattern::One(f32::INFINITY),
    Pattern::One(f32::NEG_INFINITY),
    Pattern::All(0.0),
];
const UPS: &[Pattern] = &[Pattern::Around(0.0), Pattern::Around(-7.0), Pattern::One(f32::NAN)];

#[derive(Clone, Copy)]
struct Formula {
    kind: &'static str,
    is_gated: bool,
}

impl Formula {
    fn gelu(kind: GeluKind) -> Self {
        Self { kind: kind.name(), is_gated: false }
    }

    fn glu(kind: GluKind) -> Self {
        Self { kind: kind.name(), is_gated: true }
    }

    fn name(self, dtype: DType, shape: &[usize]) -> String {
        format!("{dtype} {} {}", label(shape), self.kind)
    }

    fn case(self, [gates, ups]: [&'static [Pattern]; 2], dtype: DType, shape: &[usize]) -> Case {
        let shape = shape.to_vec();
        Case::new(self.name(dtype, &shape), move |rng| {
            let gate = Pattern::tensor(gates, dtype, &shape, rng);
            [Some(gate), self.is_gated.then(|| Pattern::tensor(ups, dtype, &shape, rng))]
        })
        .with("kind", self.kind)
    }

    /// Many rows, made on the device out of fewer.
    fn repeated(self, dtype: DType, [rows, columns]: [usize; 2]) -> Case {
        let distinct = rows.min(Case::distinct_rows(columns));
        let mut case = self.case([RANDOM; 2], dtype, &[distinct, columns]);
        case.name = self.name(dtype, &[rows, columns]);
        case.repeating(if self.is_gated { &[GATE, UP] } else { &[X] }, distinct, rows)
    }
}

/// Every formula on every type, in whole vectors and not.
fn cases(formulas: &[Formula]) -> Vec<Case> {
    let (first, mixed) = (formulas[0], [GATES, UPS]);
    let mut cases = vec![
        first.case(mixed, F32, &[0, 4]),
        first.case(mixed, F16, &[1]),
        first.case(mixed, BF16, &[2, 3, 1]),
    ];
    for (turn, formula) in formulas.iter().enumerate() {
        cases.extend(DType::FLOATS.iter().map(|&dtype| formula.case(mixed, dtype, &[8, 40])));
        cases.push(formula.case(mixed, DType::FLOATS[turn], &[3, 3, 35]));
        cases.push(formula.case(mixed, F32, &[8, 50_001]).sized(Size::Real));
    }
    cases.push(first.case(mixed, F16, &[70_000, 8]).sized(Size::Real));
    cases.push(first.repeated(BF16, [65_600, 65_536]).sized(Size::Huge));
    cases
}

fn grid_case(formula: Formula, point: &mut Point) -> Case {
    let columns = point.size(8..=16_384);
    formula.repeated(point.pick(DType::FLOATS), [point.rows(4 * columns), columns])
}

pub(super) fn many_rows(device: &DeviceInfo) -> usize {
    if device.kind == BackendKind::Cpu { 2048 } else { 16_384 }
}

fn judge(problem: &Problem, inputs: &[Option<HostTensor>]) -> Judge {
    let [first, last, output] = problem.function.slots();
    let [gates, ups] = [first, last].map(|slot| required(inputs, slot).values());
    let answer = |(gate, up): (f64, f64)| match problem.function {
        Function::Gelu(kind) => (kind.reference(gate), gate.abs()),
        Function::Glu(gating) => (gating.reference(gate, up), gate.abs() * (up.abs() + 1.0)),
    };
    let (y, open): (Vec<_>, Vec<_>) = gates.into_iter().zip(ups).map(answer).unzip();
    Box::new(move |outputs| {
        compare("y", required(outputs, output), &y, |at| {
            // A limit can make a number of an infinite input.
            let open = if open[at].is_finite() { open[at] } else { 0.0 };
            Tolerance { relative: RELATIVE_TOLERANCE, absolute: OPEN_TOLERANCE * open }
        })
    })
}

impl Checked for Gelu {
    fn cases() -> Vec<Case> {
        cases(&GeluKind::ALL.map(Formula::gelu))
    }

    fn benchmarks(device: &DeviceInfo) -> Vec<Case> {
        let ([exact, tanh], many) = (GeluKind::ALL.map(Formula::gelu), [many_rows(device), 3072]);
        vec![tanh.repeated(BF16, [1, 3072]), tanh.repeated(BF16, many), exact.repeated(BF16, many)]
    }

    fn awkward_benchmarks(device: &DeviceInfo) -> Vec<Case> {
        let gelu = Formula::gelu(GeluKind::Tanh);
        [3072, 3071].map(|columns| gelu.repeated(F16, [scaled(device, 4096), columns])).into()
    }

    fn grid_case(point: &mut Point) -> Case {
        grid_case(Formula::gelu(point.pick(&GeluKind::ALL)), point)
    }

    fn judge(problem: &Problem, inputs: &[Option<HostTensor>]) -> Judge {
        judge(problem, inputs)
    }
}

impl Checked for Glu {
    fn cases() -> Vec<Case> {
        let mut cases = cases(&GluKind::ALL.map(Formula::glu));
        let oai = Formula::glu(GluKind::SwiGluOai).case([GATES, UPS], F32, &[8, 16]);
        cases.push(oai.with("alpha", 0.5).with("limit", 2.0));
        cases
    }

    fn benchmarks(device: &DeviceInfo) -> Vec<Case> {
        let swiglu = Formula::glu(GluKind::SwiGlu);
        [1, 128, many_rows(device) / 4].map(|rows| swiglu.repeated(BF16, [rows, 14_336])).into()
    }

    fn awkward_benchmarks(device: &DeviceInfo) -> Vec<Case> {
        let swiglu = Formula::glu(GluKind::SwiGlu);
        [2880, 2879].map(|columns| swiglu.repeated(F16, [scaled(device, 4096), columns])).into()
    }

    fn grid_case(point: &mut Point) -> Case {
        grid_case(Formula::glu(point.pick(&GluKind::ALL)), point)
    }

    fn judge(problem: &Problem, inputs: &[Option<HostTensor>]) -> Judge {
        judge(problem, inputs)
    }
}
