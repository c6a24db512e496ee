//! matmul and its gradients: answers worked by hand, rounding, and errors.

use lanefuse::{DType, Device, Matmul, MatmulBackward, Result, Tensor, bf16};

use crate::support::{assert_error, counting, vector, with_each_variant};

pub const TESTS: crate::Tests = tests![
    each_transposition_gives_the_same_product,
    sums_are_rounded_once,
    a_batch_of_no_rows_has_zero_gradients,
    wrong_arguments_are_named,
];

fn each_transposition_gives_the_same_product(device: &Device) -> Result<()> {
    let matrix = |values: [f32; 6], shape| Tensor::from_slice(device, &values, shape);
    let a = [matrix([1., 2., 3., 4., 5., 6.], [2, 3])?, matrix([1., 4., 2., 5., 3., 6.], [3, 2])?];
    let b = [matrix([1., 0., 0., 1., 2., 2.], [3, 2])?, matrix([1., 0., 2., 0., 1., 2.], [2, 3])?];
    let bias = vector(device, &[0.5, -1.0])?;
    for [of_a, of_b] in [[0, 0], [0, 1], [1, 0], [1, 1]] {
        let op = Matmul::new().transpose_a(of_a == 1).transpose_b(of_b == 1).bias(&bias);
        let run = |variant| op.clone().variant(variant).run(&a[of_a], &b[of_b]);
        for (variant, out) in with_each_variant(device, "matmul", run)? {
            assert_eq!(out.to_vec::<f32>()?, [7.5, 7.0, 16.5, 16.0], "{variant}");
        }
    }
    Ok(())
}

/// The product is 257, which bf16 would round to 256 before -256 is added to it.
fn sums_are_rounded_once(device: &Device) -> Result<()> {
    let filled = |row: &[f32], rows: usize| {
        let values: Vec<_> = row.repeat(rows).into_iter().map(bf16::from_f32).collect();
        Tensor::from_slice(device, &values, [rows, row.len()])
    };
    for columns in [8, 7] {
        let a = filled(&[256.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0], 16)?;
        let (b, bias) = (filled(&vec![1.0; columns], 8)?, filled(&vec![-256.0; columns], 1)?);
        let run = |variant| {
            let (op, mut sum) =
                (Matmul::new().variant(variant), filled(&vec![-256.0; columns], 16)?);
            op.clone().accumulate(true).run_into(&a, &b, &mut sum)?;
            Ok([sum, op.bias(bias.view().reshape([columns])?).run(&a, &b)?])
        };
        for (variant, outs) in with_each_variant(device, "matmul", run)? {
            for out in outs {
                assert_eq!(out.to_vec::<bf16>()?, vec![bf16::ONE; 16 * columns], "{variant}");
            }
        }
    }
    Ok(())
}

fn a_batch_of_no_rows_has_zero_gradients(device: &Device) -> Result<()> {
    let zeros = |shape| Tensor::zeros(device, DType::F16, shape);
    let op = MatmulBackward::new().grad_type(DType::F32);
    let grads = op.run(&zeros([0, 8])?, &zeros([8, 16])?, &zeros([0, 16])?)?;
    assert_eq!(grads.a.shape(), [0, 8]);
    assert_eq!(
        (grads.b.to_vec::<f32>()?, grads.bias.to_vec::<f32>()?),
        (vec![0.0; 128], vec![0.0; 16])
    );
    Ok(())
}

fn wrong_arguments_are_named(device: &Device) -> Result<()> {
    let (a, b) = (counting(device, [2, 3])?, counting(device, [3, 4])?);
    assert_error(Matmul::new().run(&a, &a), &["matmul", "`b`", "[3, N]", "[2, 3]"]);
    assert_error(Matmul::new().transpose_b(true).run(&a, &b), &["`b`", "[N, 3]"]);
    assert_error(
        Matmul::new().transpose_a(true).run(&counting(device, [1, 3, 2])?, &b),
        &["[K, M]"],
    );
    assert_error(
        Matmul::new().bias(&counting(device, [3])?).run(&a, &b),
        &["`bias`", "[4]", "[3]"],
    );
    assert_error(Matmul::new().out_type(DType::F16).run(&a, &b), &["`out_type`", "f16"]);
    assert_error(
        MatmulBackward::new().run(&a, &b, &a),
        &["matmul_backward", "`grad_out`", "[2, 4]"],
    );
    Ok(())
}
