//! What the op is checked and timed on.

use super::reference::Step;
use super::{
    AdamWOp, GRAD_NORM, GRAD_SCALE, GRADS, LR, M, NEW_M, NEW_PARAMS, NEW_STEP, NEW_V, NEW_WORKING,
    PARAMS, Problem, SEGMENT_DECAYS, SEGMENT_ENDS, STEP, V, WORKING,
};
use crate::backend::DeviceInfo;
use crate::dispatch::Value;
use crate::layout::DType::{self, BF16, F16, F32, I32, I64, U32};
use crate::layout::Layout;
use crate::ops::common::rounding::{Noise, Rounding};
use crate::ops::common::testing::{
    Case, Checked, HostTensor, Judge, Point, Rng, Size, Tolerance, compare_values, judged_elements,
    required, round, scaled,
};

/// GPT-2 124M's parameters, with its vocabulary padded, and its tensors.
const GPT2: (usize, usize) = (124_475_904, 148);
const DECAY: f32 = 0.1;

#[derive(Clone, Copy)]
enum Table {
    Absent,
    /// So many segments of random lengths, which start before the elements and end among them.
    Random(usize),
    /// Ends in no order and of any size. All decays are alike, so the answer is known.
    Wild,
}

#[derive(Clone, Copy)]
struct Recipe {
    len: usize,
    grads: DType,
    working: Option<DType>,
    /// The type of the step and of the table's ends.
    integers: DType,
    taken: i64,
    table: Table,
    offset: usize,
    /// `lr`, `grad_scale` and `grad_norm`, on the device.
    scalars: Option<[f32; 3]>,
    /// Of the gradients.
    spread: f32,
}

impl Recipe {
    fn new(len: usize, grads: DType, working: Option<DType>) -> Self {
        Self {
            len,
            grads,
            working,
            integers: I64,
            taken: 9,
            table: Table::Random(GPT2.1),
            offset: 0,
            scalars: Some([0.05, 0.7, 1.4]),
            spread: 0.01,
        }
    }

    fn case(self) -> Case {
        let copy = self.working.map_or(String::new(), |dtype| format!(" copy={dtype}"));
        Case::new(format!("{} {}{copy}", self.grads, self.len), move |rng| self.inputs(rng))
            .with("weight_decay", DECAY)
            .with("lr", 0.3)
            .with("offset", self.offset)
            .with("seed", Value::Int(0xfedc_ba98_7654_3210))
    }

    fn timed(self) -> Case {
        let written = 12 + self.working.map_or(0, DType::size);
        let case = self.case().with("beta2", 0.95).in_place();
        case.moving((12 + self.grads.size()) * self.len, written * self.len)
    }

    fn inputs(&self, rng: &mut Rng) -> [Option<HostTensor>; NEW_PARAMS] {
        let Self { len, spread, .. } = *self;
        let mut normal = |dtype, spread| HostTensor::repeating_normal(dtype, &[len], spread, rng);
        let mut inputs = [const { None }; NEW_PARAMS];
        inputs[PARAMS] = Some(normal(F32, 0.02));
        inputs[GRADS] = Some(normal(self.grads, spread));
        inputs[M] = Some(normal(F32, spread));
        inputs[WORKING] = self.working.map(|dtype| normal(dtype, 1.0));
        let squares: Vec<_> = (0..1009).map(|_| (spread * rng.normal()).powi(2)).collect();
        let layout = Layout::contiguous(F32, [len]).expect("a case has a valid shape");
        inputs[V] = Some(HostTensor::repeating(layout, bytemuck::cast_slice(&squares)));
        inputs[STEP] = Some(HostTensor::integers(self.integers, &[], [self.taken]));
        for (slot, value) in
            [LR, GRAD_SCALE, GRAD_NORM].into_iter().zip(self.scalars.iter().flatten())
        {
            inputs[slot] = Some(HostTensor::new(F32, &[], [*value]));
        }
        let (ends, decays): (Vec<_>, Vec<_>) = match self.table {
            Table::Absent => return inputs,
            Table::Wild => (0..37).map(|at| (rng.bits() as i64 >> (at * 7 % 64), DECAY)).unzip(),
            Table::Random(count) => {
                let end = |_| (self.offset + rng.below(len + 5)).saturating_sub(5) as i64;
                let mut ends: Vec<_> = (0..count).map(end).collect();
                ends.sort_unstable();
                (ends, (0..count).map(|at| [0.0, 0.4, 0.25][at % 3]).collect())
            }
        };
        inputs[SEGMENT_DECAYS] = Some(HostTensor::new(F32, &[ends.len()], decays));
        inputs[SEGMENT_ENDS] = Some(HostTensor::integers(self.integers, &[ends.len()], ends));
        inputs
    }
}

impl Checked for AdamWOp {
    fn cases() -> Vec<Case> {
        let lengths = [0, 1, 2, 3, 4, 5, 7, 9, 17, 63, 511, 513, 1023, 1025, 2050];
        let mut cases: Vec<_> = (lengths.into_iter().enumerate())
            .map(|(turn, len)| {
                let working = [Some(BF16), None, Some(F16), Some(BF16)][turn % 4];
                let plain = Recipe::new(len, DType::FLOATS[turn % 3], working);
                let recipe = Recipe {
                    integers: DType::INDICES[turn / 2 % 3],
                    taken: [0, 1, 6, 999, 123_456][turn % 5],
                    table: [Table::Random(turn), Table::Absent, Table::Random(200)][turn / 3 % 3],
                    offset: 3 * turn,
                    scalars: plain.scalars.filter(|_| turn % 2 == 0),
                    ..plain
                };
                recipe.case()
            })
            .collect();

        let usual = Recipe::new(301, F32, Some(BF16));
        let scalars = |scale, norm| Some([0.05, scale, norm]);
        let odd_ones = [
            ("nan norm", Recipe { scalars: scalars(1.0, f32::NAN), ..usual }),
            ("infinite norm", Recipe { scalars: scalars(0.0, f32::INFINITY), ..usual }),
            ("nan scale", Recipe { scalars: scalars(f32::NAN, 1.0), working: None, ..usual }),
            ("loss-scaled", Recipe { scalars: scalars(1e-30, 1.0), spread: 1e15, ..usual }),
            ("zero gradients", Recipe { spread: 0.0, ..usual }),
            ("wild table", Recipe { table: Table::Wild, ..usual }),
            ("wild i32 table", Recipe { table: Table::Wild, integers: I32, ..usual }),
            ("far offset", Recipe { offset: (8 << 32) - 99, taken: 5 << 32, ..usual }),
            ("last offset", Recipe { offset: 1 << 62, table: Table::Absent, ..usual }),
            ("negative step", Recipe { taken: -1, ..usual }),
            ("last step", Recipe { taken: u32::MAX.into(), integers: U32, ..usual }),
        ];
        cases.extend(odd_ones.map(|(tag, recipe)| recipe.case().tagged(tag)));
        for (dtype, rounding) in [(BF16, "nearest"), (F16, "stochastic")] {
            let case = Recipe { working: Some(dtype), offset: 5, ..usual }.case();
            cases.push(case.with("rounding", rounding).tagged(rounding));
        }
        cases.push(usual.case().with("beta1", 0.0).with("beta2", 0.0).tagged("no memory"));
        cases.push(usual.case().without(NEW_WORKING).tagged("unasked"));
        let real = Recipe { offset: 77, ..Recipe::new(1_000_003, BF16, Some(BF16)) };
        cases.push(real.case().sized(Size::Real));
        cases
    }

    fn benchmarks(device: &DeviceInfo) -> Vec<Case> {
        // A CPU is as far beyond its caches with an eighth.
        let len = if device.level.is_some() { GPT2.0 / 8 } else { GPT2.0 };
        [None, Some(BF16)].map(|working| Recipe::new(len, F32, working).timed()).into()
    }

    fn awkward_benchmarks(device: &DeviceInfo) -> Vec<Case> {
        vec![Recipe::new(scaled(device, 8_000_016) - 1, BF16, Some(F16)).timed()]
    }

    fn grid_case(point: &mut Point) -> Case {
        let len = point.size(1024..=point.most_elements() / 8);
        Recipe::new(len, point.pick(DType::FLOATS), point.pick(&[None, Some(BF16)])).timed()
    }

    fn judge(problem: &Problem, inputs: &[Option<HostTensor>]) -> Judge {
        let number = |slot: usize, absent: f32| match &inputs[slot] {
            Some(tensor) => tensor.value(0),
            None => absent.into(),
        };
        let (taken, grad_scale) = (required(inputs, STEP).integer(), number(GRAD_SCALE, 1.0));
        let step = (grad_scale.is_finite() && number(GRAD_NORM, 0.0).is_finite()).then(|| Step {
            number: taken.max(0).saturating_add(1).min(problem.last_step()),
            lr: number(LR, problem.lr),
            grad_scale,
        });

        let (places, ends) = (judged_elements(problem.len), &inputs[SEGMENT_ENDS]);
        let end = |at| required(inputs, SEGMENT_ENDS).per_row(at).integer();
        let ends: Vec<_> = (0..ends.as_ref().map_or(0, |it| it.layout().len())).map(end).collect();
        let expect = |&at: &usize| {
            let old = [PARAMS, GRADS, M, V].map(|slot| required(inputs, slot).value(at));
            let Some(step) = &step else {
                return [old[0], old[2], old[3]].map(|value| (value, Tolerance::EXACT));
            };
            let segment = ends.iter().position(|&end| end > (problem.offset + at as u64) as i64);
            let decay = segment.map(|it| required(inputs, SEGMENT_DECAYS).value(it));
            step.apply(problem, decay.unwrap_or(problem.weight_decay.into()), old)
        };
        let expected: Vec<_> = places.iter().map(expect).collect();
        let kept_copy = inputs[WORKING].clone().filter(|_| step.is_none());
        let (problem, new_step) = (*problem, step.map_or(taken, |step| step.number));

        Box::new(move |outputs| {
            let check = |name, got: &HostTensor, expected: Vec<(f64, Tolerance)>| {
                let values: Vec<_> = places.iter().map(|&at| got.value(at)).collect();
                let (expected, tolerances): (Vec<_>, Vec<_>) = expected.into_iter().unzip();
                let row = (got.layout().dtype(), values.len());
                compare_values(name, &values, row, &expected, |at| tolerances[at])
            };
            let named = [(NEW_PARAMS, "new_params"), (NEW_M, "new_m"), (NEW_V, "new_v")];
            for (kind, (slot, name)) in named.into_iter().enumerate() {
                check(name, required(outputs, slot), expected.iter().map(|it| it[kind]).collect())?;
            }
            let got_step = required(outputs, NEW_STEP).integer();
            if got_step != new_step {
                return Err(format!("`new_step` is {got_step}, and not {new_step}"));
            }
            let Some(working) = &outputs[NEW_WORKING] else { return Ok(()) };
            // The copy is held exactly to the weights that the op itself gave.
            let noise = Noise { seed: problem.seed, step: new_step as u64 };
            let copy = |&at: &usize| {
                let (dtype, new) = (working.layout().dtype(), required(outputs, NEW_PARAMS));
                let value = match (&kept_copy, problem.rounding) {
                    (Some(old), _) => old.value(at),
                    (None, Rounding::Nearest) => round(dtype, new.value(at)),
                    (None, _) => noise.reference(dtype, problem.offset + at as u64, new.value(at)),
                };
                (value, Tolerance::EXACT)
            };
            check("new_working", working, places.iter().map(copy).collect())
        })
    }
}
