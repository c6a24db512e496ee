//! Views of tensors and of host slices, in copies and in ops.

use lanefuse::{Add, DType, Device, Result, SoftmaxTopK, Tensor, View, ViewMut};
use lanefuse_tests::variants;

use crate::support::{assert_close, assert_error, counting, vector};

pub const TESTS: crate::Tests = tests![
    views_read_the_right_elements,
    impossible_views_are_errors,
    an_op_sees_only_its_window,
    permuted_rows_keep_their_order,
    split_parts_interleave_in_one_op,
];
pub const CPU_TESTS: crate::Tests = tests![host_slices_are_used_in_place];
pub const GPU_TESTS: crate::Tests = tests![host_slices_are_refused];

fn views_read_the_right_elements(device: &Device) -> Result<()> {
    let tensor = counting(device, [2, 2, 3])?;
    let (whole, read) = (tensor.view(), |view: View<'_>| view.to_vec::<f32>());
    assert_eq!(read(whole.narrow(2, 1..=1)?)?, [1.0, 4.0, 7.0, 10.0]);
    assert_eq!(read(whole.narrow(1, 2..)?)?, []);
    assert_eq!(read(whole.reshape([3, 4])?.narrow(0, 2..)?)?, [8.0, 9.0, 10.0, 11.0]);
    assert_eq!(read(whole.permute([2, 1, 0])?.narrow(0, ..1)?)?, [0.0, 6.0, 3.0, 9.0]);
    let padded_rows = whole.narrow(2, 1..)?.reshape([4, 2])?;
    assert_eq!(padded_rows.layout().strides(), [3, 1]);
    assert_eq!(read(padded_rows.narrow(0, 1..3)?)?, [4.0, 5.0, 7.0, 8.0]);
    Ok(())
}

fn impossible_views_are_errors(device: &Device) -> Result<()> {
    let mut tensor = counting(device, [2, 3])?;
    let whole = tensor.view();
    assert_error(whole.narrow(2, ..), &["narrow: `axis`", "f32 [2, 3]", "got 2"]);
    assert_error(whole.narrow(1, 2..4), &["narrow: `range`", "0..3", "got 2..4"]);
    assert_error(whole.narrow(1, ..=usize::MAX), &["narrow: `range`", "0..3"]);
    assert_error(whole.reshape([7]), &["reshape: `shape`", "6 elements", "got [7]"]);
    assert_error(whole.narrow(1, 1..)?.reshape([4]), &["reshape: `shape`", "needs no copy"]);
    assert_error(whole.permute([1, 1]), &["permute: `order`", "once", "got [1, 1]"]);
    for sizes in [[1, 1], [usize::MAX, 4]] {
        assert_error(tensor.view_mut().split_mut(1, sizes), &["split_mut: `sizes`", "add up"]);
    }
    Ok(())
}

fn an_op_sees_only_its_window(device: &Device) -> Result<()> {
    const OUTSIDE: f32 = f32::INFINITY;
    let rows = [[OUTSIDE, 0.0, 1.0, 2.0, OUTSIDE], [OUTSIDE, 7.0, 5.0, 6.0, OUTSIDE]];
    let logits = Tensor::from_slice(device, rows.as_flattened(), [2, 5])?;
    for variant in variants(device, "softmax_topk") {
        let mut probs = Tensor::from_slice(device, &[9.0f32; 6], [2, 3])?;
        let mut indices = Tensor::from_slice(device, &[9; 6], [2, 3])?;
        SoftmaxTopK::new(2).variant(variant).run_into(
            logits.view().narrow(1, 1..4)?,
            probs.view_mut().narrow(1, 1..)?,
            indices.view_mut().narrow(1, ..2)?,
        )?;
        assert_eq!(indices.to_vec::<i32>()?, [2, 1, 9, 0, 2, 9], "{variant}");
        assert_close(&probs.to_vec()?, &[9.0, 0.66524, 0.24473, 9.0, 0.66524, 0.24473]);
    }
    Ok(())
}

fn permuted_rows_keep_their_order(device: &Device) -> Result<()> {
    // Row r has its maximum in column r.
    let one_hot: Vec<_> = (0..36).map(|at| f32::from(at / 6 == at % 6)).collect();
    let logits = Tensor::from_slice(device, &one_hot, [2, 3, 6])?;
    let top = SoftmaxTopK::new(1).run(logits.view().permute([1, 0, 2])?)?;
    assert_eq!(top.indices.shape(), [3, 2, 1]);
    assert_eq!(top.indices.to_vec::<i32>()?, [0, 3, 1, 4, 2, 5]);
    Ok(())
}

fn split_parts_interleave_in_one_op(device: &Device) -> Result<()> {
    let mut tensor = counting(device, [2, 5])?;
    let [a, b, empty, mut sum] = tensor.view_mut().split_mut(1, [2, 1, 0, 2])?;
    assert!(empty.layout().is_empty());
    Add::new().run_into(&a, &b, &mut sum)?;
    Add::new().run_in_place(b, &vector(device, &[100.0])?)?;
    assert_eq!(tensor.to_vec::<f32>()?, [0.0, 1.0, 102.0, 2.0, 3.0, 5.0, 6.0, 107.0, 12.0, 13.0]);
    Ok(())
}

fn host_slices_are_used_in_place(cpu: &Device) -> Result<()> {
    let (logits, mut probs, mut indices) = ([0.0f32, 2.0, 1.0], [0.0f32; 2], [0u32; 2]);
    let view = View::from_slice(cpu, &logits, [3])?;
    assert_eq!(view.as_ptr(), logits.as_ptr().cast());
    SoftmaxTopK::new(2).index_type(DType::U32).run_into(
        view,
        ViewMut::from_slice(cpu, &mut probs, [2])?,
        ViewMut::from_slice(cpu, &mut indices, [2])?,
    )?;
    assert_eq!(indices, [1, 2]);
    assert_close(&probs, &[0.66524, 0.24473]);
    assert_error(View::from_slice(cpu, &logits, [4]), &["from_slice", "4 elements", "got 3"]);
    Ok(())
}

fn host_slices_are_refused(gpu: &Device) -> Result<()> {
    let words = ["from_slice: `device`", "the CPU", &format!("got {gpu}")];
    assert_error(View::from_slice(gpu, &[1.0f32], [1]), &words);
    assert_error(ViewMut::from_slice(gpu, &mut [1.0f32], [1]), &words);
    Ok(())
}
