//! What the op is checked and timed on.

use super::{
    ENDS, INDICES, Problem, SCORES, SEQ_LENS, STARTS, TopKOrder, TopKPerRowOp, VALUES, reference,
};
use crate::backend::{BackendKind, DeviceInfo};
use crate::layout::DType::{self, BF16, F16, F32, I32, I64};
use crate::ops::common::testing::{
    Case, Checked, HostTensor, Judge, Pattern, Point, Rng, Size, Tolerance, compare_values, label,
    required, scaled,
};

const RANDOM: &[Pattern] = &[Pattern::Around(0.0)];
/// Rows that mislead a sample, so that it takes a second pass or a third.
const MISLEADING: &[Pattern] =
    &[Pattern::Runs(64), Pattern::Runs(300), Pattern::Runs(1000), Pattern::Comb(8)];

/// Where the rows' windows come from.
#[derive(Clone, Copy)]
enum Windows {
    Whole,
    /// Ends that take in the whole row, as peers need.
    FullEnds,
    /// Starts and ends of this type: anywhere, the wrong way round, and far outside.
    Random(DType),
    /// `seq_lens` of this type, with `next_n`.
    Sequences(DType, usize),
}

struct Recipe {
    patterns: &'static [Pattern],
    dtype: DType,
    shape: Vec<usize>,
    windows: Windows,
}

impl Recipe {
    fn inputs(&self, rng: &mut Rng) -> [Option<HostTensor>; 4] {
        let (&columns, leading) = self.shape.split_last().expect("rows have an axis");
        let (len, rows) = (columns as i64, leading.iter().product::<usize>());
        let scores = Some(Pattern::tensor(self.patterns, self.dtype, &self.shape, rng));
        // Mostly from the quarter of the row that starts at `usual`.
        let mut bounds = |dtype, shape: &[usize], usual: i64| {
            let extremes = [0, len, len + 1, -1, 1 << 32, i64::MAX, i64::MIN];
            let bound = |_| match rng.below(8) {
                0 => rng.pick(&extremes),
                1 => rng.below(columns + 1) as i64,
                _ => usual + rng.below(columns / 4 + 2) as i64,
            };
            Some(HostTensor::integers(dtype, shape, (0..shape.iter().product()).map(bound)))
        };
        match self.windows {
            Windows::Whole => [scores, None, None, None],
            Windows::FullEnds => {
                [scores, None, Some(HostTensor::integers(I32, leading, vec![len; rows])), None]
            }
            Windows::Random(dtype) => {
                [scores, bounds(dtype, leading, 0), bounds(dtype, leading, len * 3 / 4), None]
            }
            Windows::Sequences(dtype, next_n) => {
                [scores, None, None, bounds(dtype, &[rows / next_n], len * 3 / 4)]
            }
        }
    }

    fn case(self, k: usize, order: TopKOrder) -> Case {
        let name = format!("{} {} k={k} order={}", self.dtype, label(&self.shape), order.name());
        let next_n = if let Windows::Sequences(_, next_n) = self.windows { next_n } else { 1 };
        let case = Case::new(name, move |rng| self.inputs(rng));
        let case = case.with("k", k).with("order", order.name()).with("next_n", next_n);
        if order == TopKOrder::Any { case.unordered() } else { case }
    }

    fn within(self, windows: Windows) -> Self {
        Self { windows, ..self }
    }

    /// Many rows, made on the device out of fewer.
    fn repeated(self, k: usize, order: TopKOrder) -> Case {
        self.made_of(16, k, order)
    }

    fn made_of(mut self, distinct: usize, k: usize, order: TopKOrder) -> Case {
        let (all, rows) = (label(&self.shape), self.shape[0]);
        self.shape[0] = rows.min(distinct);
        let few = label(&self.shape);
        let mut case = self.within(Windows::FullEnds).case(k, order);
        case.name = case.name.replacen(&few, &all, 1);
        case.repeating(&[SCORES, ENDS], distinct, rows)
    }
}

fn rows(patterns: &'static [Pattern], dtype: DType, shape: &[usize]) -> Recipe {
    Recipe { patterns, dtype, shape: shape.into(), windows: Windows::Whole }
}

/// A row of each pattern.
fn mixed(dtype: DType, columns: usize) -> Recipe {
    rows(&Pattern::ALL, dtype, &[Pattern::ALL.len(), columns])
}

/// Both sides of k, and of the longest row that is not sampled, with the options taken in turn.
fn edges() -> impl Iterator<Item = Case> {
    let sizes =
        [(1, 1), (7, 9), (33, 32), (64, 64), (65, 1), (513, 512), (2047, 2048), (2049, 2048)];
    let sizes = sizes.into_iter().chain([(5120, 2047), (5121, 2048), (8193, 100)]);
    sizes.enumerate().map(|(turn, (columns, k))| {
        (mixed(DType::FLOATS[turn % 3], columns).case(k, TopKOrder::ALL[turn / 2 % 3]))
            .with("values", turn % 2 == 0)
            .with("index_type", DType::INDICES[turn / 3 % 3].name())
    })
}

impl Checked for TopKPerRowOp {
    fn cases() -> Vec<Case> {
        use TopKOrder::{Any, Index, Value};
        // Ties that are just few enough to rank by counting, and just too many.
        const TIES: &[Pattern] = &[Pattern::Tied(63), Pattern::Tied(64), Pattern::Tied(65)];
        let windowed =
            |dtype, columns, bounds| mixed(dtype, columns).within(Windows::Random(bounds));
        let mut cases = vec![
            rows(RANDOM, F32, &[0, 9]).case(3, Index),
            rows(RANDOM, F32, &[3, 0]).case(2, Value).with("values", true),
            rows(RANDOM, F32, &[300]).case(5, Index),
            rows(RANDOM, F16, &[2, 3, 1, 2, 2, 37]).within(Windows::Random(I32)).case(4, Value),
            rows(TIES, F32, &[3, 6000]).case(40, Index).tagged("ties"),
            rows(&[Pattern::Sparse(0.0)], F32, &[2, 8320]).case(2048, Index).tagged("zeros"),
            rows(MISLEADING, F32, &[8, 8192]).case(2048, Any).tagged("misleading"),
            rows(RANDOM, BF16, &[2, 2100]).case(2049, Index),
            rows(RANDOM, F16, &[2, 7001]).case(2600, Index),
            rows(RANDOM, F32, &[2, 2100]).case(3000, Value).with("values", true),
            rows(RANDOM, F32, &[12, 40]).within(Windows::Sequences(I64, 3)).case(32, Index),
            rows(RANDOM, BF16, &[4, 7000]).within(Windows::Sequences(I32, 2)).case(512, Any),
            windowed(F32, 90, I64).case(50, Index).with("relative", true).with("values", true),
            windowed(F16, 91, DType::U32).case(8, Value).with("index_type", "i64"),
            windowed(BF16, 9001, I32).case(300, Index).with("relative", true),
        ];
        cases.extend(edges());

        let real = [
            mixed(F32, 60_000).case(2048, Index),
            mixed(F32, 60_001).case(2048, Any).with("values", true),
            mixed(BF16, 131_071).case(512, Value),
            mixed(F16, 131_072).case(1024, Index),
            mixed(F32, 40_000).case(5000, Index),
            windowed(F16, 30_001, I32).case(5120, Value),
            mixed(BF16, 30_001).case(5121, Index),
            rows(MISLEADING, F32, &[300, 16_384]).case(4096, Index).tagged("misleading"),
            windowed(F32, 100_003, I32).case(2048, Index).with("relative", true),
            rows(MISLEADING, F32, &[64, 16_384]).case(2048, Index).tagged("misleading"),
            rows(RANDOM, F32, &[1, 1 << 20]).case(2048, Index),
            rows(&[Pattern::All(0.0)], F32, &[1, 1_000_003]).case(2048, Value),
            rows(RANDOM, F32, &[1, 300_000]).within(Windows::Random(I32)).case(1, Any),
            rows(&Pattern::ALL, F32, &[128, 12_000])
                .within(Windows::Sequences(I32, 4))
                .case(2048, Index),
            rows(&Pattern::ALL, BF16, &[70_000, 9]).within(Windows::Random(I32)).case(2, Index),
        ];
        cases.extend(real.map(|case| case.sized(Size::Real)));
        cases.push(rows(RANDOM, BF16, &[16_400, 131_072]).repeated(512, Index).sized(Size::Huge));
        cases.push(rows(RANDOM, F32, &[(1 << 21) + 16, 5]).repeated(2, Value).sized(Size::Huge));
        cases
    }

    fn benchmarks(device: &DeviceInfo) -> Vec<Case> {
        use TopKOrder::{Any, Index, Value};
        let counts = if device.kind == BackendKind::Cpu { [1, 16, 64] } else { [1, 16, 256] };
        let shape = |patterns, count, columns| rows(patterns, F32, &[count, columns]);
        let mut cases = Vec::new();
        for count in counts {
            cases.extend(
                [Any, Index].map(|order| shape(RANDOM, count, 60_000).repeated(2048, order)),
            );
        }
        cases.extend([
            shape(RANDOM, counts[2], 60_000).repeated(2048, Value),
            shape(RANDOM, counts[2], 8192).repeated(512, Index),
            shape(RANDOM, 1, 1 << 20).repeated(2048, Index),
        ]);
        for (kind, pattern) in &Pattern::UNKIND {
            let unkind = |count| shape(std::slice::from_ref(pattern), count, 60_000);
            cases.extend(
                [1, counts[2]].map(|count| unkind(count).repeated(2048, Index).tagged(kind)),
            );
        }
        cases
    }

    fn awkward_benchmarks(device: &DeviceInfo) -> Vec<Case> {
        let case = |count, columns, k| {
            rows(RANDOM, F16, &[count, columns]).made_of(8, k, TopKOrder::Index)
        };
        let many = scaled(device, 512);
        let mut cases: Vec<_> =
            [2048, 1, 256, 1024, 2049, 8192].map(|k| case(many, 60_001, k)).into();
        cases.extend([case(8, 60_001, 2048), case(8, 60_001, 2049), case(8, 1 << 20, 2048)]);
        cases.push(rows(RANDOM, F16, &[8, 60_001]).made_of(8, 16_384, TopKOrder::Value));
        cases
    }

    fn grid_case(point: &mut Point) -> Case {
        let columns = point.size(4096..=point.most_elements().min(1 << 20));
        let shape = [point.size(1..=2048.min(point.most_elements() / columns)), columns];
        let (k, order) = (point.size(256..=2300), point.pick(&TopKOrder::ALL));
        rows(RANDOM, point.pick(DType::FLOATS), &shape).made_of(
            Case::distinct_rows(columns),
            k,
            order,
        )
    }

    fn judge(problem: &Problem, inputs: &[Option<HostTensor>]) -> Judge {
        let (problem, scores) = (*problem, required(inputs, SCORES));
        let bound = |slot: usize, at| inputs[slot].as_ref().map(|it| it.per_row(at).values()[0]);
        let (all_scores, mut expected) = (scores.values(), Vec::new());
        for row in 0..scores.layout().row_count() {
            let seq_len = bound(SEQ_LENS, row / problem.next_n);
            let end = seq_len.map(|len| reference::end_of(&problem, row, len)).or(bound(ENDS, row));
            let start = bound(STARTS, row).unwrap_or(0.0);
            let window = reference::window(&problem, start, end.unwrap_or(f64::INFINITY));
            let scores = &all_scores[row * problem.columns..][..problem.columns];
            expected.extend(reference::topk_per_row(&problem, scores, window));
        }
        let (indices, values): (Vec<_>, Vec<_>) = expected.into_iter().unzip();

        Box::new(move |outputs| {
            let got = required(outputs, INDICES).indices();
            // The places in the order that the reference has.
            let mut places: Vec<_> = (0..got.len()).collect();
            if problem.order == TopKOrder::Any {
                for row in places.chunks_mut(problem.k) {
                    let found = row.iter().take_while(|&&at| got[at] >= 0.0).count();
                    row[..found].sort_by(|&a, &b| got[a].total_cmp(&got[b]));
                }
            }
            let hold = |name, got: Vec<f64>, expected: &[f64]| {
                let got: Vec<_> = places.iter().map(|&at| got[at]).collect();
                compare_values(name, &got, (I64, problem.k), expected, |_| Tolerance::EXACT)
            };
            hold("indices", got, &indices)?;
            outputs[VALUES].as_ref().map_or(Ok(()), |got| hold("values", got.values(), &values))
        })
    }
}
