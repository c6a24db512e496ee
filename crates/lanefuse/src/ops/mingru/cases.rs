//! What the ops are checked and timed on. Both get the same problems.

use super::{BackwardOp, COMBINED, DEFAULT_INTERVAL, ForwardOp, Problem, RESETS, STATE, X};
use super::{backward, forward, judge};
use crate::backend::{BackendKind, DeviceInfo};
use crate::dispatch::Op;
use crate::layout::DType::{self, BF16, F16, F32, U8};
use crate::ops::common::testing::{
    Case, Checked, HostTensor, Judge, Point, Rng, Size, label, scaled,
};

/// What a, b and p are like.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Values {
    Ordinary,
    /// Update gates that are nearly shut, so that h and its gradient last for hundreds of steps.
    Lasting,
    /// Saturated gates, candidates of 1e4, and both sides of g's bend.
    Extreme,
    /// A few NaNs, which must stay in their channel and end at a reset.
    Poisoned,
}

#[derive(Clone, Copy)]
struct Recipe {
    dtype: DType,
    shape: [usize; 3],
    values: Values,
    has_x: bool,
    /// The state, and the gradient of the final one.
    has_states: bool,
    /// About one step in this many.
    resets: Option<usize>,
    interval: Option<usize>,
    has_checkpoints: bool,
    /// How many sequences are made on the host, and then repeated.
    distinct: usize,
    is_backward: bool,
}

impl Recipe {
    fn without_x(self) -> Self {
        Self { has_x: false, ..self }
    }

    fn carried(self) -> Self {
        Self { has_states: true, ..self }
    }

    fn resets(self, steps: usize) -> Self {
        Self { resets: Some(steps), ..self }
    }

    fn every(self, interval: usize) -> Self {
        Self { interval: Some(interval), ..self }
    }

    fn unsaved(self) -> Self {
        Self { has_checkpoints: false, ..self }
    }

    fn of(self, values: Values) -> Self {
        Self { values, ..self }
    }

    fn repeated(self) -> Self {
        Self { distinct: Case::distinct_rows(self.shape[1] * self.shape[2]), ..self }
    }

    fn logit(&self, part: usize, rng: &mut Rng) -> f32 {
        const INF: f32 = f32::INFINITY;
        match (self.values, part) {
            (Values::Lasting, 1) => rng.normal() - 6.0,
            (Values::Extreme, 0) => rng.pick(&[0.0, -0.0, -1e-7, 1e4, -200.0, -INF, 1.0, -1.0]),
            (Values::Extreme, _) => rng.pick(&[0.0, 1000.0, -200.0, INF, -INF, 12.0, -12.0, 1.0]),
            (Values::Poisoned, _) if rng.below(8 * self.shape[1]) == 0 => f32::NAN,
            _ => 2.0 * rng.normal(),
        }
    }

    fn inputs(&self, rng: &mut Rng) -> [Option<HostTensor>; 7] {
        let [batch, steps, channels] = self.shape;
        let (batch, parts) = (batch.min(self.distinct), 2 + usize::from(self.has_x));
        let (shape, width) = ([batch, steps, channels], parts * channels);
        let state = |rng: &mut Rng| HostTensor::normal(F32, &[batch, channels], 1.0, rng);
        let mut inputs = [const { None }; 7];
        let logits = (0..batch * steps * width).map(|at| self.logit(at % width / channels, rng));
        inputs[COMBINED] = Some(HostTensor::new(self.dtype, &[batch, steps, width], logits));
        inputs[X] = self.has_x.then(|| HostTensor::normal(self.dtype, &shape, 1.0, rng));
        inputs[STATE] = self.has_states.then(|| state(rng));
        inputs[RESETS] = self.resets.map(|one_in| {
            let flag = |_| if rng.below(one_in) == 0 { rng.pick(&[1, 2, 255]) } else { 0 };
            HostTensor::integers(U8, &[batch, steps], (0..batch * steps).map(flag))
        });
        if self.is_backward {
            inputs[backward::GRAD_Y] = Some(HostTensor::normal(self.dtype, &shape, 1.0, rng));
            inputs[backward::GRAD_FINAL_STATE] = self.has_states.then(|| state(rng));
            inputs[backward::CHECKPOINTS] =
                self.has_checkpoints.then(|| self.checkpoints(shape, &inputs));
        }
        inputs
    }

    fn checkpoints(&self, shape: [usize; 3], inputs: &[Option<HostTensor>]) -> HostTensor {
        let ([batch, steps, width], interval) = (shape, self.interval.unwrap_or(DEFAULT_INTERVAL));
        let (channels, count) =
            (judge::channels(shape, inputs, inputs[STATE].as_ref()), steps.div_ceil(interval));
        let value = |at: usize| {
            let channel = &channels[at / (count * width) * width + at % width];
            channel.states[at / width % count * interval] as f32
        };
        HostTensor::new(F32, &[batch, count, width], (0..batch * count * width).map(value))
    }

    fn case(self, is_backward: bool) -> Case {
        let recipe = Self { is_backward, ..self };
        let values = format!("{:?}", self.values).to_lowercase();
        let tags = [
            (!self.has_x).then(|| "no-x".into()),
            self.interval.map(|interval| format!("n={interval}")),
            self.has_states.then(|| "state".into()),
            self.resets.map(|_| "resets".into()),
            (!self.has_checkpoints).then(|| "unsaved".into()),
            (self.values != Values::Ordinary).then_some(values),
        ];
        let name = format!("{} {}", self.dtype, label(&self.shape));
        let case = Case::new(name, move |rng| recipe.inputs(rng))
            .with("checkpoint_interval", self.interval)
            .avoidable(if is_backward { backward::CHECKPOINTS } else { forward::CHECKPOINTS })
            .repeating(&[0, 1, 2, 3, 4, 5, 6], self.distinct, self.shape[0]);
        let case = tags.iter().flatten().fold(case, |case, tag: &String| case.tagged(tag));
        if is_backward || self.has_checkpoints { case } else { case.without(forward::CHECKPOINTS) }
    }
}

fn layer(dtype: DType, shape: [usize; 3]) -> Recipe {
    Recipe {
        dtype,
        shape,
        values: Values::Ordinary,
        has_x: true,
        has_states: false,
        resets: None,
        interval: None,
        has_checkpoints: true,
        distinct: usize::MAX,
        is_backward: false,
    }
}

/// Both sides of each segment, tile, chunk and vector, with the other choices taken in turn.
fn edges() -> impl Iterator<Item = Recipe> {
    let lengths = [1, 2, 3, 4, 8, 15, 16, 17, 31, 32, 33, 63, 64, 65, 97, 129, 300];
    lengths.into_iter().enumerate().map(|(turn, steps)| Recipe {
        has_x: turn % 4 != 1,
        has_states: turn % 5 != 0,
        resets: (turn % 2 == 0).then_some(steps.min(40) + 1),
        interval: [None, Some(1), Some(2), Some(8), Some(3), Some(32), Some(50)][turn % 7],
        values: if steps > 30 { Values::Lasting } else { Values::Ordinary },
        ..layer(DType::FLOATS[turn % 3], [2, steps, [8, 136, 24, 1, 40, 7, 16, 34][turn % 8]])
    })
}

fn cases(is_backward: bool) -> Vec<Case> {
    let mut small = vec![
        layer(F32, [0, 4, 8]),
        layer(F32, [2, 4, 0]).carried(),
        layer(BF16, [2, 0, 8]).carried().resets(1),
        layer(F16, [3, 0, 5]).without_x(),
        layer(F16, [3, 1, 264]).carried().resets(2).unsaved(),
        layer(F32, [2, 4, 8]).carried().unsaved(),
        layer(BF16, [2, 70, 16]).carried().unsaved().of(Values::Lasting),
        layer(F32, [1, 40, 8]).without_x().unsaved(),
        layer(F32, [2, 12, 8]).resets(1),
        layer(F32, [2, 37, 16]).carried().of(Values::Extreme),
        layer(BF16, [2, 37, 16]).without_x().resets(9).of(Values::Extreme),
        layer(F32, [2, 200, 16]).every(4).resets(60).of(Values::Poisoned),
    ];
    small.extend([5, 6, 7, 9].map(|steps| layer(F32, [2, steps, 8]).every(4)));
    small.extend(edges());

    let real = [
        layer(BF16, [128, 64, 128]).carried().resets(20),
        layer(F16, [37, 50, 200]).without_x().every(8),
        layer(F32, [3, 2048, 72]).carried().resets(700).of(Values::Lasting),
        layer(F32, [1, 70_001, 8]).without_x().carried().of(Values::Lasting),
        layer(BF16, [2, 9000, 24]).every(1000).resets(300).of(Values::Poisoned),
        layer(F32, [2, 5000, 3]).carried().unsaved().of(Values::Lasting),
        layer(BF16, [70_000, 1, 8]).carried().resets(10).unsaved(),
        layer(F16, [1, 3, 70_001]).carried(),
    ];
    let huge = [
        layer(BF16, [(1 << 14) + 3, 64, 1024]).resets(20).repeated(),
        layer(BF16, [(1 << 21) + 3, 1, 136]).without_x().carried().repeated(),
    ];
    let sized = |size| move |recipe: Recipe| recipe.case(is_backward).sized(size);
    (small.into_iter().map(sized(Size::Small)))
        .chain(real.map(sized(Size::Real)))
        .chain(huge.map(sized(Size::Huge)))
        .collect()
}

fn benchmarks(device: &DeviceInfo, is_backward: bool) -> Vec<Case> {
    let is_cpu = device.kind == BackendKind::Cpu;
    let (dtype, targets) = match is_cpu {
        true => (F32, [[128, 64, 128], [512, 64, 256], [4, 2048, 256]]),
        false => (BF16, [[512, 64, 256], [4096, 64, 512], [64, 2048, 1024]]),
    };
    let mut recipes = Vec::new();
    for it in targets.map(|shape| layer(dtype, shape)) {
        recipes.extend([it, it.without_x()]);
        recipes.extend((!is_cpu).then_some(it.every(4)));
    }
    let shapes: &[_] = match is_cpu {
        true => &[[128, 64, 128]],
        false => &[[128, 64, 128], [512, 64, 512], [1024, 64, 64], [1024, 64, 1024]],
    };
    recipes.extend(shapes.iter().map(|&shape| layer(BF16, shape).carried().resets(50)));
    if !is_cpu {
        recipes.extend([1, 2, 8, 32].map(|interval| layer(BF16, [4096, 64, 512]).every(interval)));
        recipes.extend([layer(F32, [1024, 64, 512]), layer(BF16, [1, 16_384, 128])]);
    }
    if !is_backward {
        recipes.push(layer(dtype, [4096, 1, 512]).carried().resets(50).unsaved());
    }
    recipes.into_iter().map(|recipe| recipe.repeated().case(is_backward)).collect()
}

fn awkward_benchmarks(device: &DeviceInfo, is_backward: bool) -> Vec<Case> {
    let batch = scaled(device, 512);
    [[batch, 64, 256], [batch, 64, 255], [batch, 65, 256], [8, 4 * batch, 256]]
        .map(|shape| layer(F16, shape).repeated().case(is_backward))
        .into()
}

fn grid_case(point: &mut Point, is_backward: bool) -> Case {
    /// The reference runs on a whole sequence.
    const MOST_IN_A_SEQUENCE: usize = 1 << 18;
    let channels = point.size(16..=2048).next_multiple_of(point.pick(&[8, 8, 8, 8, 8, 2, 1]));
    let longest = MOST_IN_A_SEQUENCE.min(point.most_elements() / 4) / channels;
    let steps = point.size(1..=longest);
    let shape = [point.rows(4 * steps * channels), steps, channels];
    let recipe = Recipe {
        has_x: point.pick(&[true, false]),
        has_states: point.pick(&[true, false]),
        interval: point.pick(&[None, None, None, None, Some(4), Some(8), Some(32)]),
        ..layer(point.pick(&[BF16, F32, F16]), shape)
    };
    recipe.repeated().case(is_backward)
}

impl Checked for ForwardOp {
    fn cases() -> Vec<Case> {
        cases(false)
    }

    fn benchmarks(device: &DeviceInfo) -> Vec<Case> {
        benchmarks(device, false)
    }

    fn awkward_benchmarks(device: &DeviceInfo) -> Vec<Case> {
        awkward_benchmarks(device, false)
    }

    fn grid_case(point: &mut Point) -> Case {
        grid_case(point, false)
    }

    fn judge(problem: &Problem, inputs: &[Option<HostTensor>]) -> Judge {
        judge::of_forward(Self::SPEC, problem, inputs)
    }
}

impl Checked for BackwardOp {
    fn cases() -> Vec<Case> {
        let omitting = |slot: usize| {
            let case = layer(BF16, [2, 40, 16]).carried().case(true);
            case.without(slot).tagged("without").tagged(Self::SPEC.tensors[slot].name)
        };
        let gradients = [backward::GRAD_COMBINED, backward::GRAD_X, backward::GRAD_STATE];
        cases(true).into_iter().chain(gradients.map(omitting)).collect()
    }

    fn benchmarks(device: &DeviceInfo) -> Vec<Case> {
        benchmarks(device, true)
    }

    fn awkward_benchmarks(device: &DeviceInfo) -> Vec<Case> {
        awkward_benchmarks(device, true)
    }

    fn grid_case(point: &mut Point) -> Case {
        grid_case(point, true)
    }

    fn judge(problem: &Problem, inputs: &[Option<HostTensor>]) -> Judge {
        judge::of_backward(Self::SPEC, problem, inputs)
    }
}
