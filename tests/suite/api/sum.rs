//! sum: answers worked by hand, from every variant.

use lanefuse::{DType, Device, Result, Sum, Tensor, bf16};
use lanefuse_tests::is_quick;

use crate::support::{assert_error, counting, vector, with_each_variant};

pub const TESTS: crate::Tests =
    tests![each_run_of_axes_has_its_sums, no_term_is_lost_between_parts, wrong_arguments_are_named];

fn each_run_of_axes_has_its_sums(device: &Device) -> Result<()> {
    let (cube, row, scalar) =
        (counting(device, [2, 3, 2])?, counting(device, [3])?, vector(device, &[5.0])?);
    let (scalar, swapped) = (scalar.view().reshape([])?, cube.view().permute([1, 0, 2])?);
    let answers: [(_, _, &[usize], &[f32]); _] = [
        (Sum::all(), cube.view(), &[], &[66.0]),
        (Sum::last_axis(), cube.view(), &[2, 3], &[1.0, 5.0, 9.0, 13.0, 17.0, 21.0]),
        (Sum::leading_axes(), cube.view(), &[2], &[30.0, 36.0]),
        (Sum::axes(1..2).scale(0.5), cube.view(), &[2, 2], &[3.0, 4.5, 12.0, 13.5]),
        (Sum::axes(1..3), swapped, &[3], &[14.0, 22.0, 30.0]),
        (Sum::leading_axes(), row.view(), &[3], &[0.0, 1.0, 2.0]),
        (Sum::last_axis(), scalar, &[], &[5.0]),
        (Sum::leading_axes(), cube.view().narrow(0, ..0)?, &[2], &[0.0, 0.0]),
    ];
    for (op, x, shape, sums) in answers {
        for (variant, out) in with_each_variant(device, "sum", |it| op.clone().variant(it).run(x))?
        {
            assert_eq!(
                (out.shape(), &out.to_vec::<f32>()?[..]),
                (shape, sums),
                "{variant} of {op:?}"
            );
        }
    }
    Ok(())
}

/// Sums of small integers are exact in any order, and far beyond what `bf16` could count to.
fn no_term_is_lost_between_parts(device: &Device) -> Result<()> {
    let (rows, columns) = (if is_quick() { 701 } else { 30_011 }, 72);
    let term = |at: usize| (1 + at % 7) as f32;
    let terms: Vec<_> = (0..rows * columns).map(|at| bf16::from_f32(term(at))).collect();
    let x = Tensor::from_slice(device, &terms, [rows, columns])?;
    let of_column = |column| (0..rows).map(|row| term(row * columns + column)).sum::<f32>();
    let sums: Vec<_> = (0..columns).map(of_column).collect();
    let run = |variant| {
        let mut twice = Sum::leading_axes().out_type(DType::F32).variant(variant).run(&x)?;
        Sum::leading_axes().accumulate(true).variant(variant).run_into(&x, &mut twice)?;
        Ok((twice, Sum::all().out_type(DType::F32).variant(variant).run(&x)?))
    };
    for (variant, (twice, all)) in with_each_variant(device, "sum", run)? {
        assert_eq!(
            twice.to_vec::<f32>()?,
            Vec::from_iter(sums.iter().map(|it| 2.0 * it)),
            "{variant}"
        );
        assert_eq!(all.to_vec::<f32>()?, [sums.iter().sum::<f32>()], "{variant}");
    }
    Ok(())
}

fn wrong_arguments_are_named(device: &Device) -> Result<()> {
    let (x, mut out) = (counting(device, [2, 3])?, counting(device, [2])?);
    assert_error(Sum::axes(0..3).run(&x), &["sum", "end_axis", "[2, 3]", "3"]);
    assert_error(Sum::axes(std::ops::Range { start: 2, end: 1 }).run(&x), &["end_axis", "axis 2"]);
    assert_error(Sum::leading_axes().run_into(&x, &mut out), &["`out`", "[3]", "[2]"]);
    assert_error(Sum::all().out_type(DType::I32).run(&x), &["out_type", "i32"]);
    assert_error(Sum::all().scale_tensor(&out).run(&x), &["`scale`", "one element"]);
    Ok(())
}
