//! An error names the op and the argument, and says what was expected and what was given.

use lanefuse::internals::device_info;
use lanefuse::{Add, BackendKind, DType, Device, Error, Result, SoftmaxTopK, Tensor};

use crate::support::{assert_error, assert_usable, counting};

pub const TESTS: crate::Tests = tests![
    an_error_has_its_parts_as_fields,
    wrong_options,
    wrong_inputs,
    wrong_outputs,
    wrong_variants,
    wrong_host_data,
    out_of_memory_leaves_the_device_usable,
];

fn an_error_has_its_parts_as_fields(device: &Device) -> Result<()> {
    let error = SoftmaxTopK::new(6).run(&counting(device, [2, 5])?).unwrap_err();
    assert_eq!(
        error.to_string(),
        "softmax_topk: `k`: expected at most the 5 columns of `logits`, f32 [2, 5], got 6"
    );
    assert!(matches!(error, Error::Argument { op: "softmax_topk", argument: "k", .. }));
    Ok(())
}

fn wrong_options(device: &Device) -> Result<()> {
    let logits = counting(device, [2, 5])?;
    let top = SoftmaxTopK::new;
    for (op, words) in [
        (top(0), ["softmax_topk: `k`", "from 1", "got 0"]),
        (top(usize::MAX), ["softmax_topk: `k`", "from 1", "got 18446744073709551615"]),
        (top(1).temperature(0.0), ["softmax_topk: `temperature`", "above 0", "got 0"]),
        (top(1).temperature(f32::NAN), ["softmax_topk: `temperature`", "finite", "got NaN"]),
        (top(1).index_type(DType::U8), ["softmax_topk: `index_type`", "i32, u32, i64", "got u8"]),
    ] {
        assert_error(op.run(&logits), &words);
    }
    let sum = Add::new().alpha(f32::INFINITY).run(&logits, &logits);
    assert_error(sum, &["add: `alpha`", "finite", "got inf"]);
    Ok(())
}

fn wrong_inputs(device: &Device) -> Result<()> {
    let (top, add, good) = (SoftmaxTopK::new(1), Add::new(), counting(device, [2, 5])?);
    let integers = Tensor::zeros(device, DType::I32, [2, 5])?;
    assert_error(top.run(&integers), &["softmax_topk: `logits`", "f32 or f16", "got i32 [2, 5]"]);
    assert_error(top.run(&counting(device, [])?), &["`logits`", "one or more axes", "got f32 []"]);
    let transposed = good.view().permute([1, 0])?;
    assert_error(top.run(transposed), &["`logits`", "contiguous last axis", "strides [1, 5]"]);

    let narrower = Tensor::zeros(device, DType::BF16, [2, 5])?;
    assert_error(add.run(&good, &narrower), &["add: `b`", "f32 [2, 5]", "got bf16 [2, 5]"]);
    let shorter = counting(device, [4])?;
    assert_error(add.run(&good, &shorter), &["add: `b`", "f32 [2, 5]", "got f32 [4]"]);
    let elsewhere = counting(&device.new_stream()?, [2, 5])?;
    let (here, there) = (format!("on {device:?}"), format!("on {:?}", elsewhere.device()));
    assert_error(add.run(&good, &elsewhere), &["add: `b`", &here, &there]);
    Ok(())
}

fn wrong_outputs(device: &Device) -> Result<()> {
    let (top, logits) = (SoftmaxTopK::new(2), counting(device, [2, 5])?);
    let (mut square, mut wide) = (counting(device, [2, 2])?, counting(device, [2, 3])?);
    let mut indices = Tensor::zeros(device, DType::I32, [2, 2])?;
    assert_error(
        top.run_into(&logits, &mut wide, &mut indices),
        &["softmax_topk: `probs`: expected f32 [2, 2], got f32 [2, 3]"],
    );
    assert_error(
        top.run_into(&logits, &mut square, wide.view_mut().narrow(1, ..2)?),
        &["softmax_topk: `indices`: expected i32 [2, 2], got f32 [2, 2]"],
    );
    assert_error(
        top.run_into(&logits, square.view_mut().permute([1, 0])?, &mut indices),
        &["softmax_topk: `probs`", "contiguous last axis"],
    );
    assert_error(
        Add::new().run_in_place(square.view_mut().narrow(0, ..1)?, &counting(device, [2, 2])?),
        &["add: `out`: expected f32 [2, 2], got f32 [1, 2]"],
    );
    assert_eq!(square.to_vec::<f32>()?, [0.0, 1.0, 2.0, 3.0], "a refused call writes nothing");
    Ok(())
}

fn wrong_variants(device: &Device) -> Result<()> {
    let logits = counting(device, [1, 200])?;
    let run = |variant| SoftmaxTopK::new(200).variant(variant).run(&logits);
    assert_error(run("fastest"), &["softmax_topk has no variant `fastest`", "baseline"]);
    let needed = if device.kind() == BackendKind::Cpu { "needs gpu" } else { "needs k of at most" };
    assert_error(run("stream"), &["softmax_topk: variant `stream`", needed]);
    Ok(())
}

fn wrong_host_data(device: &Device) -> Result<()> {
    let zeros = |shape: &[usize]| Tensor::zeros(device, DType::F32, shape);
    assert_error(zeros(&[1; 7]), &["`shape`", "at most 6 axes"]);
    assert_error(zeros(&[0, usize::MAX, 2]), &["`shape`", "at most isize::MAX bytes"]);
    assert_error(Tensor::from_slice(device, &[1.0f32; 5], [2, 3]), &["6 elements", "got 5"]);
    assert_error(Tensor::from_bytes(device, DType::F32, &[0; 7], [2]), &["8 bytes", "got 7"]);
    assert_error(zeros(&[2])?.to_vec::<i32>(), &["to_vec", "f32 [2]", "of i32"]);
    assert_error(zeros(&[2])?.view().copy_to_slice(&mut [0.0f32]), &["2 elements", "got 1"]);
    assert_error(zeros(&[2])?.view_mut().copy_from_slice(&[0.0f32; 3]), &["2 elements", "got 3"]);
    Ok(())
}

fn out_of_memory_leaves_the_device_usable(device: &Device) -> Result<()> {
    // All of a GPU's memory passes the library's own limit, so it is the driver that refuses.
    let whole = device_info(device).memory.unwrap_or(1 << 60);
    let _in_the_way = Tensor::zeros(device, DType::U8, [1 << 20])?;
    for bytes in [whole, isize::MAX as usize] {
        let words = [&format!("{device} is out of memory"), &bytes.to_string()[..]];
        assert_error(Tensor::zeros(device, DType::U8, [bytes]), &words);
        assert_usable(device)?;
    }
    Ok(())
}
