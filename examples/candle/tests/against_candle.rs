//! Both ops against the same in candle's own.

use candle_core::{D, DType, Device, Result, Tensor, Var};
use lanefuse_candle_example::{moe_gate, softmax_topk};

const K: usize = 8;

fn softmax(logits: &Tensor) -> Result<Tensor> {
    let weights = logits.exp()?;
    weights.broadcast_div(&weights.sum_keepdim(D::Minus1)?)
}

fn assert_near(got: &Tensor, expected: &Tensor) -> Result<()> {
    let difference = (got - expected)?.abs()?.max_all()?.to_scalar::<f32>()?;
    assert!(difference < 1e-6, "{got} is not {expected}");
    Ok(())
}

fn agree_on(device: &Device) -> Result<()> {
    // A row's values differ, and each is exact in every type.
    let values = (0..6 * 200).map(|at| (at * 37 % 251) as f32 / 32.0 - 4.0);
    let whole = Tensor::from_iter(values, device)?.reshape((2, 3, 200))?;
    for dtype in [DType::F32, DType::F16, DType::BF16] {
        let view = whole.to_dtype(dtype)?.narrow(2, 3, 128)?.transpose(0, 1)?;
        let ((probs, columns), (weights, experts)) = (softmax_topk(&view, K)?, moe_gate(&view, K)?);

        let plain = view.to_dtype(DType::F32)?.contiguous()?;
        let best = plain.arg_sort_last_dim(false)?.narrow(D::Minus1, 0, K)?.contiguous()?;
        assert_eq!(columns.to_vec3::<u32>()?, best.to_vec3::<u32>()?);
        assert_eq!(experts.to_vec3::<u32>()?, best.to_vec3::<u32>()?);
        assert_near(&probs, &softmax(&plain)?.gather(&best, D::Minus1)?)?;
        assert_near(&weights, &softmax(&plain.gather(&best, D::Minus1)?)?)?;
    }
    Ok(())
}

#[test]
fn on_the_cpu() -> Result<()> {
    agree_on(&Device::Cpu)
}

#[test]
#[cfg_attr(not(feature = "cuda"), ignore = "it needs the feature `cuda`, and a GPU")]
fn on_a_gpu() -> Result<()> {
    agree_on(&Device::new_cuda(0)?)?;
    agree_on(&Device::new_cuda_with_stream(0)?)
}

#[test]
fn bad_input_is_an_error() -> Result<()> {
    let ones = Tensor::ones((4, 4), DType::F32, &Device::Cpu)?;
    let fault = |logits: &Tensor, k| softmax_topk(logits, k).unwrap_err().to_string();
    assert!(fault(&ones.t()?, 2).contains("a contiguous last axis"));
    assert!(fault(&ones.to_dtype(DType::F64)?, 2).contains("got F64"));
    assert!(fault(&ones, usize::MAX).contains("columns"));
    assert!(fault(Var::from_tensor(&ones)?.as_tensor(), 2).contains("no gradient"));
    Ok(())
}
