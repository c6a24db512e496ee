//! A caller's own workspace.

use lanefuse::{DType, Device, Result, Tensor};

use crate::support::{Batch, COLUMNS, assert_error, op_with_scratch, panic_within};

pub const TESTS: crate::Tests = tests![
    any_contents_and_alignment_will_do,
    too_little_is_an_error,
    it_must_be_contiguous_and_on_the_device,
    a_loan_ends_with_its_closure,
];

fn any_contents_and_alignment_will_do(device: &Device) -> Result<()> {
    const MARGIN: usize = 67;
    let (op, mut batch) = (op_with_scratch(device, 20)?, Batch::new(device, [2, COLUMNS], 20)?);
    let end = MARGIN + op.plan(device, batch.logits.layout())?.scratch_bytes();
    let mut memory = Tensor::from_slice(device, &vec![0xa5u8; end + MARGIN], [end + MARGIN])?;
    device.with_scratch(memory.view_mut().narrow(0, MARGIN..end)?, || batch.run(&op))?;
    batch.verify()?;

    let memory = memory.to_vec::<u8>()?;
    let is_untouched = |bytes: &[u8]| bytes.iter().all(|&byte| byte == 0xa5);
    assert!(is_untouched(&memory[..MARGIN]) && is_untouched(&memory[end..]));
    assert!(!is_untouched(&memory[MARGIN..end]), "the op used other scratch");
    Ok(())
}

fn too_little_is_an_error(device: &Device) -> Result<()> {
    let (op, mut batch) = (op_with_scratch(device, 20)?, Batch::new(device, [2, COLUMNS], 20)?);
    let needed = op.plan(device, batch.logits.layout())?.scratch_bytes();
    for bytes in [0, needed - 1] {
        let mut scratch = Tensor::zeros(device, DType::U8, [bytes])?;
        assert_error(
            device.with_scratch(&mut scratch, || batch.run(&op)),
            &[&format!("softmax_topk: `scratch`: expected at least {needed} bytes, got {bytes}")],
        );
    }
    Ok(())
}

fn it_must_be_contiguous_and_on_the_device(device: &Device) -> Result<()> {
    let mut here = Tensor::zeros(device, DType::U8, [2, 64])?;
    let mut elsewhere = Tensor::zeros(&device.new_stream()?, DType::U8, [64])?;
    for scratch in [here.view_mut().narrow(1, ..32)?, elsewhere.view_mut()] {
        let words = ["with_scratch: `scratch`", "a contiguous view on"];
        assert_error(device.with_scratch(scratch, || Ok(())), &words);
    }
    Ok(())
}

fn a_loan_ends_with_its_closure(device: &Device) -> Result<()> {
    let (op, mut batch) = (op_with_scratch(device, 20)?, Batch::new(device, [2, COLUMNS], 20)?);
    let bytes = |count: usize| Tensor::zeros(device, DType::U8, [count]);
    device.with_scratch(&mut bytes(1)?, || {
        let mut inner = bytes(2)?;
        panic_within(|panic| device.with_scratch(&mut inner, panic));
        assert_error(batch.run(&op), &["`scratch`", "got 1"]);
        Ok(())
    })?;
    batch.run(&op)?;
    batch.verify()
}
