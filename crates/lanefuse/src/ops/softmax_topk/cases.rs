//! What the op is checked and timed on.

use super::{INDICES, LOGITS, PROBS, Problem, SoftmaxOutput, SoftmaxTopK, reference};
use crate::backend::{BackendKind, DeviceInfo};
use crate::layout::DType::{self, BF16, F16, F32};
use crate::ops::common::testing::{
    Case, Checked, HostTensor, Judge, Pattern, Point, Size, Tolerance, compare, label, required,
    scaled,
};

const RANDOM: &[Pattern] = &[Pattern::Around(0.0)];
const VOCABULARIES: [usize; 6] = [32_000, 50_257, 128_256, 151_936, 200_019, 262_144];

fn case(kind: &str, patterns: &[Pattern], dtype: DType, shape: &[usize], k: usize) -> Case {
    let name = format!("{dtype} {} k={k} {kind}", label(shape));
    let (patterns, shape) = (patterns.to_vec(), shape.to_vec());
    Case::new(name.trim_end(), move |rng| [Pattern::tensor(&patterns, dtype, &shape, rng)])
        .with("k", k)
}

/// A row of each pattern.
fn mixed(dtype: DType, columns: usize, k: usize) -> Case {
    case("mixed", &Pattern::ALL, dtype, &[Pattern::ALL.len(), columns], k)
}

/// Many rows, made on the device out of fewer.
fn repeated(kind: &str, patterns: &[Pattern], dtype: DType, shape: [usize; 2], k: usize) -> Case {
    made_of(64, kind, patterns, dtype, shape, k)
}

fn made_of(
    distinct: usize,
    kind: &str,
    patterns: &[Pattern],
    dtype: DType,
    shape: [usize; 2],
    k: usize,
) -> Case {
    let mut repeated = case(kind, patterns, dtype, &[distinct.min(shape[0]), shape[1]], k);
    repeated.name = case(kind, patterns, dtype, &shape, k).name;
    repeated.repeating(&[LOGITS], distinct, shape[0])
}

/// Both sides of each vector, wave, block and tile width, with the options taken in turn.
fn edges() -> impl Iterator<Item = Case> {
    let widths = [1, 2, 3, 7, 8, 9, 15, 17, 31, 33, 63, 65, 255, 256, 257, 1023, 1025, 2049, 4097];
    widths.into_iter().enumerate().map(|(turn, columns)| {
        mixed(DType::FLOATS[turn % 3], columns, [50, 1, 64, 128, 7][turn % 5].min(columns))
            .with("output", SoftmaxOutput::ALL[turn / 3 % 3].name())
            .with("temperature", [1.0, 0.7, 2.5, 0.05][turn % 4])
            .with("index_type", DType::INDICES[turn / 2 % 3].name())
    })
}

/// Rows around the length at which the CPU starts a second window of maxima, and splits a lone row.
fn lone_rows() -> impl Iterator<Item = Case> {
    Pattern::ALL.into_iter().enumerate().map(|(turn, pattern)| {
        let shape = [1, 32_767 + turn / 3 % 3];
        case(&format!("alone {turn}"), &[pattern], DType::FLOATS[turn % 3], &shape, 50)
    })
}

impl Checked for SoftmaxTopK {
    fn cases() -> Vec<Case> {
        // Ties that just fill, and just overflow, each of the kernels' buffers.
        let ties = [49, 50, 51, 255, 256, 257, 511, 512, 513, 1023, 1024, 1025].map(Pattern::Tied);
        let mut cases = vec![
            case("", RANDOM, F32, &[0, 9], 3),
            case("", RANDOM, F32, &[300], 5),
            case("", RANDOM, F16, &[2, 3, 1, 2, 2, 37], 4),
            case("ties", &ties, F32, &[ties.len(), 8200], 50),
            case("ties", &ties, BF16, &[ties.len(), 8200], 50),
            mixed(F32, 8191, 50),
            mixed(BF16, 16_385, 128),
            mixed(F32, 33_001, 64).with("output", "logprobs"),
            mixed(F16, 700, 129).with("output", "renormalized"),
            mixed(F32, 300, 300),
            mixed(BF16, 1024, 128),
            mixed(F16, 4096, 20),
            mixed(F32, 99, 9).with("temperature", 1e-30),
            mixed(F32, 99, 10).with("temperature", 1e30),
            case("", RANDOM, F32, &[1, 70_001], 50),
            case("", &Pattern::ALL[..3], F32, &[3, 2100], 2049).with("output", "renormalized"),
        ];
        cases.extend(edges());

        let real = VOCABULARIES.into_iter().enumerate().map(|(turn, columns)| {
            mixed(DType::FLOATS[(turn + 2) % 3], columns, [50, 50, 128, 64, 1, 1024][turn])
        });
        let large = [
            case("", RANDOM, F32, &[1, 1_000_003], 50),
            case("", &[Pattern::Ascending], F32, &[1, 262_144], 128),
            case("", RANDOM, F32, &[2, 50_257], 50_257).with("output", "renormalized"),
            mixed(F32, 32_768, 682),
            mixed(BF16, 32_769, 2048),
            case("mixed", &Pattern::ALL, BF16, &[70_000, 9], 2),
            case("mixed", &Pattern::ALL, F32, &[700, 5000], 50),
        ];
        cases.extend(real.chain(large).chain(lone_rows()).map(|case| case.sized(Size::Real)));
        cases.push(repeated("", RANDOM, BF16, [16_448, 131_072], 50).sized(Size::Huge));
        cases.push(repeated("", RANDOM, F32, [(1 << 21) + 64, 5], 2).sized(Size::Huge));
        cases
    }

    fn benchmarks(device: &DeviceInfo) -> Vec<Case> {
        let many = if device.kind == BackendKind::Cpu { 512 } else { 4096 };
        let mut cases = Vec::new();
        for columns in [50_257, 151_936] {
            for (dtype, rows) in [(F32, 1), (F32, 64), (F32, many), (BF16, many)] {
                cases.push(repeated("", RANDOM, dtype, [rows, columns], 50));
            }
        }
        for (kind, pattern) in Pattern::UNKIND {
            cases.extend(
                [1, 64, many].map(|rows| repeated(kind, &[pattern], F32, [rows, 50_257], 50)),
            );
        }
        cases
    }

    fn awkward_benchmarks(device: &DeviceInfo) -> Vec<Case> {
        let case = |shape, k| made_of(8, "", RANDOM, F16, shape, k);
        let many = scaled(device, 512);
        let mut cases: Vec<_> =
            [50, 1, 128, 129, 256, 1024].map(|k| case([many, 50_257], k)).into();
        cases.extend([50, 1, 256, 1024].map(|k| case([8, 151_936], k)));
        cases.extend([[1, 1 << 20], [8, 1 << 20], [128 * many, 256]].map(|shape| case(shape, 50)));
        cases.extend([1024, 1025, 4096, 4097].map(|columns| case([32 * many, columns], 8)));
        cases
    }

    fn grid_case(point: &mut Point) -> Case {
        let columns = point.size(64..=262_144);
        let (shape, k) = ([point.rows(columns), columns], point.size(1..=columns.min(160)));
        made_of(Case::distinct_rows(columns), "", RANDOM, point.pick(DType::FLOATS), shape, k)
    }

    fn judge(problem: &Problem, inputs: &[Option<HostTensor>]) -> Judge {
        let (mut probs, mut indices) = (Vec::new(), Vec::new());
        for row in required(inputs, LOGITS).values().chunks(problem.columns) {
            let (row_probs, row_indices) = reference::softmax_topk(problem, row);
            probs.extend(row_probs);
            indices.extend(row_indices.into_iter().map(|index| index as f64));
        }
        let tolerance = reference::tolerance(problem);
        Box::new(move |outputs| {
            compare("indices", required(outputs, INDICES), &indices, |_| Tolerance::EXACT)?;
            compare("probs", required(outputs, PROBS), &probs, |_| tolerance)
        })
    }
}
