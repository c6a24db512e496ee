//! What the op is checked and timed on.

use super::{EmbeddingOp, IDS, Problem, WEIGHT, Y, reference};
use crate::backend::DeviceInfo;
use crate::layout::DType::{self, BF16, F16, F32, I32, I64, U32};
use crate::ops::common::testing::{
    Case, Checked, HostTensor, Judge, Point, Size, compare, label, required, scaled,
};
use crate::ops::common::weights::WeightFormat;
use crate::ops::common::weights::reference::random;

#[derive(Clone, Copy, PartialEq, Debug)]
enum Positions {
    None,
    Counted,
    Given,
}

/// Some ids and positions are out of range, if there are `strays`.
fn case(
    format: WeightFormat,
    ids: &[usize],
    table: [usize; 2],
    positions: Positions,
    strays: Option<DType>,
) -> Case {
    const PLACES: usize = 5;
    let added = if positions == Positions::None {
        String::new()
    } else {
        format!(" positions {positions:?}").to_lowercase()
    };
    let (name, ids) =
        (format!("{format} {} of {}{added}", label(ids), label(&table)), ids.to_vec());
    let case = Case::new(name, move |rng| {
        let margin = 2 * usize::from(strays.is_some());
        let mut indices = |len: usize| {
            let values = (0..ids.iter().product())
                .map(|_| rng.below(len + margin) as i64 - margin as i64 / 2);
            HostTensor::integers(strays.unwrap_or(I32), &ids, values)
        };
        let (ids, given) = (indices(table[0]), indices(PLACES));
        let places = HostTensor::normal(DType::FLOATS[table[0] % 3], &[PLACES, table[1]], 1.0, rng);
        let places = (positions != Positions::None).then_some(places);
        [
            Some(ids),
            Some(random(format, &table, 1.0, rng)),
            places,
            (positions == Positions::Given).then_some(given),
        ]
    });
    case.with("weight_format", format.name())
}

/// The floor counts a row of the table for each token.
fn timed(format: WeightFormat, tokens: usize, table: [usize; 2], out_type: DType) -> Case {
    let distinct = tokens.min(Case::distinct_rows(table[1]));
    let mut case =
        case(format, &[distinct], table, Positions::None, None).repeating(&[IDS], distinct, tokens);
    case.name = format!("{format} {tokens} of {} to {out_type}", label(&table));
    let read = distinct * format.row_bytes(table[1]).expect("it has whole blocks");
    case.with("out_type", out_type.name())
        .moving(read, tokens * table[1] * out_type.size())
        .packing(format, &[WEIGHT])
}

impl Checked for EmbeddingOp {
    fn cases() -> Vec<Case> {
        let mut cases = Vec::new();
        for (turn, format) in WeightFormat::ALL.into_iter().enumerate() {
            let columns = if format.has_blocks() {
                format.block().0 * (1 + turn % 3)
            } else {
                [37, 64, 8][turn]
            };
            let positions = [Positions::None, Positions::Counted, Positions::Given][turn % 3];
            let make = || {
                case(
                    format,
                    &[2, 7],
                    [19 + turn, columns],
                    positions,
                    Some([I32, I64, U32][turn / 2 % 3]),
                )
                .with("scale", [1.0, 12.0][turn % 2])
                .with("out_type", [F32, BF16, F16][turn / 3 % 3].name())
            };
            cases.push(make());
            cases.extend(format.has_blocks().then(|| make().packing(format, &[WEIGHT])));
        }
        let floats = WeightFormat::BF16;
        cases.extend([
            case(floats, &[], [3, 16], Positions::Given, None),
            case(floats, &[0], [3, 16], Positions::Counted, None),
            case(floats, &[4], [0, 16], Positions::None, Some(I32)),
            case(floats, &[3, 6], [11, 24], Positions::Counted, Some(I64)),
            case(floats, &[70_000], [100, 24], Positions::None, Some(I32)).sized(Size::Real),
            timed(floats, 33_000, [7, 65_536], BF16).sized(Size::Huge),
        ]);
        cases
    }

    fn benchmarks(_: &DeviceInfo) -> Vec<Case> {
        vec![
            timed(WeightFormat::Q4K, 1, [1024, 4096], BF16),
            timed(WeightFormat::BF16, 16_384, [1024, 768], BF16),
        ]
    }

    fn awkward_benchmarks(device: &DeviceInfo) -> Vec<Case> {
        let tokens = scaled(device, 16_384);
        [(WeightFormat::F16, 1024), (WeightFormat::F16, 1023), (WeightFormat::Q6K, 1024)]
            .map(|(format, columns)| timed(format, tokens, [1024, columns], F16))
            .into()
    }

    fn grid_case(point: &mut Point) -> Case {
        let format = point.pick(&WeightFormat::ALL);
        let columns = point.size(32..=16_384).next_multiple_of(format.block().0);
        timed(format, point.rows(2 * columns), [256, columns], point.pick(DType::FLOATS))
    }

    fn judge(problem: &Problem, inputs: &[Option<HostTensor>]) -> Judge {
        let (y, tolerances): (Vec<_>, Vec<_>) =
            reference::embedding(problem, inputs).into_iter().unzip();
        Box::new(move |outputs| compare("y", required(outputs, Y), &y, |at| tolerances[at]))
    }
}
