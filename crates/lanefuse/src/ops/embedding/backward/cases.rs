//! What the op is checked and timed on.

use std::iter::repeat_n;

use super::{EmbeddingBackwardOp, GRAD_POSITION_WEIGHT, GRAD_WEIGHT, Problem, reference};
use crate::backend::{BackendKind, DeviceInfo};
use crate::layout::DType::{self, BF16, F16, F32, I32, I64, U32};
use crate::ops::common::testing::{
    Case, Checked, HostTensor, Judge, Point, Rng, Size, label, optional, scaled,
};

/// Of the sum of the sizes of an element's terms.
const TOLERANCE: f64 = 1e-5;

/// How ids are drawn.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Ids {
    Uniform,
    /// By Zipf's law, as words are.
    Text,
    Equal,
    /// Uniform, of this type, and some out of range. So are some positions.
    Strays(DType),
}

impl Ids {
    fn draw(self, shape: &[usize], len: usize, rng: &mut Rng) -> HostTensor {
        let ids = (0..shape.iter().product()).map(|_| match self {
            Self::Uniform => rng.below(len) as i64,
            Self::Text => ((len + 1) as f64).powf(rng.uniform()) as i64 - 1,
            Self::Equal => len as i64 / 2,
            Self::Strays(I64) if rng.below(8) == 0 => 1 << 32,
            Self::Strays(_) => rng.below(len + 2) as i64 - 1,
        });
        HostTensor::integers(if let Self::Strays(dtype) = self { dtype } else { I32 }, shape, ids)
    }
}

#[derive(Clone)]
struct Recipe {
    ids: Ids,
    dtype: DType,
    shape: Vec<usize>,
    table: [usize; 2],
    places: Option<usize>,
    has_positions: bool,
    /// The type of the priors, if it accumulates.
    priors: Option<DType>,
}

impl Recipe {
    fn new(ids: Ids, dtype: DType, shape: &[usize], table: [usize; 2]) -> Self {
        let shape = shape.into();
        Self { ids, dtype, shape, table, places: None, has_positions: false, priors: None }
    }

    fn counted(self, places: usize) -> Self {
        Self { places: Some(places), ..self }
    }

    fn placed(self, places: usize) -> Self {
        Self { has_positions: true, ..self.counted(places) }
    }

    fn accumulating(self, dtype: DType) -> Self {
        Self { priors: Some(dtype), ..self }
    }

    fn case(self) -> Case {
        let Self { ids, dtype, table: [vocabulary, columns], places, .. } = self;
        let name = format!("{dtype} {} of {} {ids:?}", label(&self.shape), label(&self.table));
        let tag = if self.priors.is_some() { "accumulating" } else { "" };
        let case = Case::new(name.to_lowercase(), move |rng| {
            let tokens = ids.draw(&self.shape, vocabulary, rng);
            let positions = places.filter(|_| self.has_positions);
            let positions = positions.map(|places| ids.draw(&self.shape, places, rng));
            let mut normal =
                |dtype, shape: &[_]| HostTensor::repeating_normal(dtype, shape, 1.0, rng);
            [
                Some(tokens),
                Some(normal(dtype, &[&self.shape[..], &[columns]].concat())),
                positions,
                self.priors.map(|dtype| normal(dtype, &self.table)),
                self.priors.zip(places).map(|(dtype, places)| normal(dtype, &[places, columns])),
            ]
        });
        case.with("vocabulary", vocabulary).with("position_count", places).tagged(tag)
    }

    /// As a training step calls it, in place. The floor counts only the rows that are touched.
    fn timed(self) -> Case {
        let (columns, places) = (self.table[1], self.places.unwrap_or(0));
        let read = self.shape.iter().product::<usize>() * columns * self.dtype.size();
        let case = self.accumulating(F32).case();
        let mut ids = case.inputs().swap_remove(0).expect("there are ids").values();
        ids.sort_by(f64::total_cmp);
        ids.dedup();
        let touched = (ids.len() + places) * columns * F32.size();
        case.in_place().moving(read + touched, touched)
    }
}

/// One token's equal terms, whose rounding errors do not cancel.
fn drifting(tokens: usize) -> Case {
    let case = Case::new(format!("f32 {tokens} of 1x4 equal terms"), move |_| {
        let ids = HostTensor::integers(I32, &[tokens], repeat_n(0, tokens));
        [ids, HostTensor::new(F32, &[tokens, 4], repeat_n(0.1, 4 * tokens))]
    });
    case.with("vocabulary", 1)
}

impl Checked for EmbeddingBackwardOp {
    fn cases() -> Vec<Case> {
        use Ids::{Equal, Strays, Text, Uniform};
        let mut cases = vec![
            Recipe::new(Uniform, BF16, &[], [3, 16]).placed(2).case(),
            Recipe::new(Uniform, F16, &[0], [3, 8]).counted(2).case(),
            Recipe::new(Uniform, F32, &[2, 0], [3, 8]).accumulating(F32).case(),
            Recipe::new(Strays(I32), F32, &[4], [0, 8]).counted(4).case(),
            Recipe::new(Strays(I64), F16, &[2, 7], [19, 37]).counted(5).case().with("scale", 12.0),
            Recipe::new(Strays(U32), BF16, &[3, 9], [5, 24]).placed(4).accumulating(F32).case(),
            Recipe::new(Strays(I32), BF16, &[9], [6, 8]).placed(3).case().without(GRAD_WEIGHT),
            Recipe::new(Uniform, F32, &[9], [6, 8]).counted(3).case().without(GRAD_POSITION_WEIGHT),
            Recipe::new(Text, BF16, &[3, 100], [256, 8]).counted(100).accumulating(BF16).case(),
            Recipe::new(Equal, F16, &[321], [3, 16]).case().with("grad_type", "f32"),
            Recipe::new(Equal, F32, &[64], [2, 3]).accumulating(F32).case().with("scale", -0.5),
            Recipe::new(Text, F16, &[40], [5, 260]).accumulating(F32).case(),
            Recipe::new(Equal, BF16, &[2200], [2, 4]).case().with("grad_type", "f32"),
        ];
        let real = [
            Recipe::new(Text, BF16, &[4, 512], [2000, 776]).counted(1024).accumulating(F32),
            Recipe::new(Strays(I64), F32, &[70_000], [65_536, 8]).placed(300),
            Recipe::new(Strays(I32), F16, &[70_000, 1], [255, 24]).counted(1),
            Recipe::new(Equal, BF16, &[100_000], [7, 16]).accumulating(F32),
            Recipe::new(Text, F32, &[3000], [100, 1031]),
        ];
        cases.extend(real.map(|recipe| recipe.case().sized(Size::Real)));
        cases.push(drifting(1 << 20).sized(Size::Real));
        cases
    }

    fn benchmarks(device: &DeviceInfo) -> Vec<Case> {
        let (dtype, shape) = match device.kind {
            BackendKind::Cpu => (F32, [4, 1024]),
            _ => (BF16, [16, 1024]),
        };
        let case = |ids| Recipe::new(ids, dtype, &shape, [50_304, 768]).counted(1024).timed();
        [Ids::Text, Ids::Uniform, Ids::Equal].map(case).into()
    }

    fn awkward_benchmarks(device: &DeviceInfo) -> Vec<Case> {
        let tokens = scaled(device, 4096);
        [768, 767]
            .map(|columns| Recipe::new(Ids::Text, F16, &[tokens], [4096, columns]).case())
            .into()
    }

    fn grid_case(point: &mut Point) -> Case {
        /// The reference cannot take rows that repeat on the device, so sweeps keep to this.
        const MOST_ELEMENTS: usize = 1 << 22;
        let columns = 8 * point.size(1..=1024);
        let most_rows = point.most_elements().min(MOST_ELEMENTS) / columns;
        let (tokens, vocabulary) = (point.size(1..=most_rows), point.size(1..=most_rows));
        let dtype = point.pick(DType::FLOATS);
        Recipe::new(Ids::Text, dtype, &[tokens], [vocabulary, columns]).case()
    }

    fn judge(problem: &Problem, inputs: &[Option<HostTensor>]) -> Judge {
        let [of_tokens, of_places] = reference::gradients(problem, inputs);
        Box::new(move |outputs| {
            of_tokens.hold("grad_weight", optional(outputs, GRAD_WEIGHT), TOLERANCE)?;
            let got = optional(outputs, GRAD_POSITION_WEIGHT);
            of_places.hold("grad_position_weight", got, TOLERANCE)
        })
    }
}
