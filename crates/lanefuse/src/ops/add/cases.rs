//! What the op is checked and timed on.

use super::{A, Add, B, OUT, Problem, reference};
use crate::backend::DeviceInfo;
use crate::layout::DType::{self, BF16, F16, F32};
use crate::ops::common::testing::{
    Case, Checked, HostTensor, Judge, Pattern, Point, Size, compare, required, scaled,
};

fn name(dtype: DType, a: &[usize], b: &[usize]) -> String {
    let sizes = |shape: &[usize]| match shape {
        [] => "scalar".into(),
        _ => shape.iter().map(usize::to_string).collect::<Vec<_>>().join("x"),
    };
    if a == b {
        format!("{dtype} {}", sizes(a))
    } else {
        format!("{dtype} {} + {}", sizes(a), sizes(b))
    }
}

fn case(dtype: DType, a: &[usize], b: &[usize]) -> Case {
    let shapes = [a.to_vec(), b.to_vec()];
    Case::new(name(dtype, a, b), move |rng| {
        shapes.each_ref().map(|shape| HostTensor::normal(dtype, shape, 100.0, rng))
    })
}

/// Many rows, made on the device out of fewer. `b` is as large as `a`, or else one row.
fn repeated(dtype: DType, [rows, columns]: [usize; 2], b_is_a_row: bool) -> Case {
    let (few, all) = ([rows.min(Case::distinct_rows(columns)), columns], [rows, columns]);
    let b_axes = usize::from(b_is_a_row)..;
    let mut repeated = case(dtype, &few, &few[b_axes.clone()]);
    repeated.name = name(dtype, &all, &all[b_axes]);
    repeated.repeating(if b_is_a_row { &[A] } else { &[A, B] }, few[0], rows)
}

impl Checked for Add {
    fn cases() -> Vec<Case> {
        let lengths = [0, 1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 33, 63, 65, 255, 257, 1023, 2049, 4097];
        let broadcasts: [(&[usize], &[usize]); 10] = [
            (&[], &[]),
            (&[5, 40], &[5, 40]),
            (&[5, 40], &[40]),
            (&[37], &[3, 37]),
            (&[5, 41], &[5, 1]),
            (&[], &[70]),
            (&[6, 1], &[1, 19]),
            (&[300, 1], &[300, 1]),
            (&[2, 1, 3, 1, 2, 9], &[2, 1, 2, 2, 9]),
            (&[0, 4], &[4]),
        ];
        let flat = lengths.iter().map(|len| (std::slice::from_ref(len), std::slice::from_ref(len)));
        let mut cases: Vec<_> = (flat.chain(broadcasts).enumerate())
            .map(|(turn, (a, b))| {
                case(DType::FLOATS[turn % 3], a, b).with("alpha", [1.0, -0.3, 1.0, 2.5][turn % 4])
            })
            .collect();
        cases.extend(DType::FLOATS.iter().map(|&dtype| {
            // With these, sums overflow, and fall halfway between two values of each type.
            let patterns = [Pattern::Specials, Pattern::Around(40_000.0), Pattern::FewValues];
            Case::new(format!("{dtype} specials"), move |rng| {
                [(); 2].map(|()| Pattern::tensor(&patterns, dtype, &[3, 500], rng))
            })
        }));
        cases.push(case(F32, &[1_000_003], &[1_000_003]).sized(Size::Real));
        cases.push(case(F16, &[70_000, 9], &[9]).sized(Size::Real));
        // The CPU's tasks start and end in the middle of these rows.
        cases.push(case(BF16, &[3, 1], &[3, 50_001]).sized(Size::Real));
        // On the CPU, the sums of so many go past the caches.
        cases.push(repeated(F32, [5600, 1001], false).sized(Size::Real));
        cases.push(repeated(BF16, [65_600, 65_536], false).sized(Size::Huge));
        cases
    }

    fn benchmarks(_: &DeviceInfo) -> Vec<Case> {
        vec![
            case(BF16, &[1, 4096], &[1, 4096]),
            repeated(BF16, [16_384, 768], false),
            repeated(BF16, [16_384, 768], true),
            repeated(F32, [4096, 4096], false),
        ]
    }

    fn awkward_benchmarks(device: &DeviceInfo) -> Vec<Case> {
        let rows = scaled(device, 16_384);
        [[rows, 768], [rows, 767], [8, 1 << 20]].map(|shape| repeated(F16, shape, false)).into()
    }

    fn grid_case(point: &mut Point) -> Case {
        let columns = point.size(8..=16_384);
        repeated(
            point.pick(DType::FLOATS),
            [point.rows(4 * columns), columns],
            point.pick(&[false, true]),
        )
    }

    fn judge(problem: &Problem, inputs: &[Option<HostTensor>]) -> Judge {
        let [a, b] =
            [A, B].map(|slot| reference::broadcast(required(inputs, slot), problem.sum.shape()));
        let sums = a.into_iter().zip(b).map(|(a, b)| reference::add(a, b, problem.alpha.into()));
        let (sums, tolerances): (Vec<_>, Vec<_>) = sums.unzip();
        Box::new(move |outputs| compare("out", required(outputs, OUT), &sums, |at| tolerances[at]))
    }
}
