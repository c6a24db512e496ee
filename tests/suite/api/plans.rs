//! What an op tells from shapes alone, and what it reports as it runs.

use lanefuse::{Add, DType, Device, Layout, Result, SoftmaxTopK, Tensor, f16};
use lanefuse_tests::{events, is_quick};

use crate::support::{COLUMNS, counting, op_with_scratch, with_each_variant};

pub const TESTS: crate::Tests = tests![
    a_plan_tells_the_outputs,
    scratch_never_grows_with_the_vocabulary,
    after_prepare_smaller_calls_neither_compile_nor_allocate,
    each_choice_is_an_event,
];

fn a_plan_tells_the_outputs(device: &Device) -> Result<()> {
    let logits = Layout::strided(DType::BF16, [4, 1 << 20, 50_257], [0, 50_304, 1])?;
    let plan = SoftmaxTopK::new(50).index_type(DType::I64).plan(device, &logits)?;
    assert_eq!(plan.output("probs"), Some(&Layout::contiguous(DType::F32, [4, 1 << 20, 50])?));
    assert_eq!(plan.output("indices"), Some(&Layout::contiguous(DType::I64, [4, 1 << 20, 50])?));
    assert_eq!(plan.output("logits"), None);

    let layout = |shape| Layout::contiguous(DType::BF16, shape);
    let plan = Add::new().plan(device, &layout([3, 1])?, &layout([1, 5])?)?;
    assert_eq!((plan.output("out"), plan.scratch_bytes()), (Some(&layout([3, 5])?), 0));
    Ok(())
}

fn scratch_never_grows_with_the_vocabulary(device: &Device) -> Result<()> {
    let scratch = |op: &SoftmaxTopK, shape: [usize; 2]| {
        op.plan(device, &Layout::contiguous(DType::F32, shape)?).map(|plan| plan.scratch_bytes())
    };
    for (rows, k) in [(1, 1), (1, 50), (64, 50), (1024, 128)] {
        let forced = |variant| SoftmaxTopK::new(k).variant(variant);
        let real = |variant| scratch(&forced(variant), [rows, 262_144]);
        for (variant, real) in with_each_variant(device, "softmax_topk", real)? {
            assert_eq!(scratch(&forced(variant), [rows, i32::MAX as usize])?, real, "{variant}");
        }
    }
    let for_k = |k| scratch(&op_with_scratch(device, k)?, [2, COLUMNS]);
    assert!((for_k(10)? + 1..=10 * for_k(10)?).contains(&for_k(100)?));
    Ok(())
}

/// No earlier test uses `f16`, so no kernel for it is loaded before this one's `prepare`.
fn after_prepare_smaller_calls_neither_compile_nor_allocate(device: &Device) -> Result<()> {
    let ([rows, columns], k) = (if is_quick() { [3, COLUMNS] } else { [600, 20_000] }, 5);
    let op = SoftmaxTopK::new(k);
    op.prepare(device, &Layout::contiguous(DType::F16, [rows, columns])?)?;

    let logits = Tensor::from_slice(device, &vec![f16::ONE; rows * columns], [rows, columns])?;
    for [rows, columns] in [[1, k], [1, columns], [2, COLUMNS], [rows, 100], [rows, columns]] {
        let logits = logits.view().narrow(0, ..rows)?.narrow(1, ..columns)?;
        let mut probs = Tensor::zeros(device, DType::F32, [rows, k])?;
        let mut indices = Tensor::zeros(device, DType::I32, [rows, k])?;
        // An allocation would fail the capture.
        let (graph, events) =
            events::during(|| device.capture(|| op.run_into(logits, &mut probs, &mut indices)));
        assert!(events.iter().all(|event| !event.contains("kernel=")), "{events:?}");
        graph?.replay()?;
        assert_eq!(indices.to_vec::<i32>()?, [0, 1, 2, 3, 4].repeat(rows));
    }
    Ok(())
}

fn each_choice_is_an_event(device: &Device) -> Result<()> {
    let (op, logits) = (SoftmaxTopK::new(3), counting(device, [2, 100])?);
    for (op, why) in [(op.clone(), "chosen by "), (op.variant("baseline"), "forced by the caller")]
    {
        let plan = op.plan(device, logits.layout())?;
        let (variant, reason) = (plan.variant(), plan.reason());
        assert!(reason.starts_with(why), "{reason}");
        let (top, mut events) = events::during(|| op.run(&logits));
        top?;
        events.retain(|event| event.contains("chose a variant"));
        let fields =
            format!(r#"op="softmax_topk" variant="{variant}" reason={reason} device="{device}""#);
        assert!(matches!(&events[..], [event] if event.contains(&fields)), "{events:?}");
    }
    Ok(())
}
