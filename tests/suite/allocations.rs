//! From the second call on, `run_into` and a replay never touch the host's heap.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use lanefuse::{
    AdamW, Add, Attention, AttentionBackward, AttentionDecode, CacheWrite, CopyTensor,
    CrossEntropy, DType, Device, Embedding, EmbeddingBackward, Fill, GatedRmsNormQuant, Gelu,
    GeluBackward, GeluKind, Gemv, Glu, GluKind, GradNorm, LayerNorm, LayerNormBackward, Matmul,
    MatmulBackward, MinGru, MoeGate, PackedWeight, Result, RmsNorm, Rope, Sample, Scale,
    SoftmaxTopK, Sum, Tensor, TopKPerRow, WeightFormat,
};
use lanefuse_tests::{devices, is_quick, trial_with, variants};

/// Of all threads, since the CPU's workers must not allocate either.
static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(block, layout) }
    }
}

fn main() {
    let trials = devices().into_iter().map(|(backend, device)| {
        let name = format!("{backend}::repeated_calls_allocate_nothing");
        trial_with(name, &backend, &device, |device| Ok(repeated_calls(&device)?))
    });
    lanefuse_tests::run_one_by_one(trials.collect())
}

fn repeated_calls(device: &Device) -> Result<()> {
    let ([rows, columns], k) = (if is_quick() { [2, 9000] } else { [4, 131_072] }, 50);
    let before = ALLOCATIONS.load(Relaxed);
    let values: Vec<_> = (0..rows * columns).map(|at| (at as f32).sin()).collect();
    assert!(ALLOCATIONS.load(Relaxed) > before, "allocations go uncounted");

    let logits = Tensor::from_slice(device, &values, [rows, columns])?;
    let mut sum = Tensor::zeros(device, DType::F32, [rows, columns])?;
    let mut probs = Tensor::zeros(device, DType::F32, [rows, k])?;
    let mut indices = Tensor::zeros(device, DType::I32, [rows, k])?;
    for variant in variants(device, "softmax_topk") {
        let op = SoftmaxTopK::new(k).variant(variant);
        // These refuse whole rows.
        let is_for_short_rows = ["short", "medium"].contains(&variant);
        let logits = logits.view().narrow(1, ..if is_for_short_rows { 1000 } else { columns })?;
        let mut call = || op.run_into(logits, &mut probs, &mut indices);
        assert_eq!(allocations_when_repeated(&mut call)?, 0, "softmax_topk's {variant}");

        let graph = device.capture(&mut call)?;
        assert_eq!(allocations_when_repeated(|| graph.replay())?, 0, "a graph of {variant}");

        let bytes = op.plan(device, logits.layout())?.scratch_bytes();
        let mut scratch = Tensor::zeros(device, DType::U8, [bytes])?;
        let lending = || device.with_scratch(&mut scratch, &mut call);
        assert_eq!(allocations_when_repeated(lending)?, 0, "{variant} in a caller's scratch");
    }
    for variant in variants(device, "add") {
        let call = || Add::new().variant(variant).run_into(&logits, &logits, &mut sum);
        assert_eq!(allocations_when_repeated(call)?, 0, "add's {variant}");
    }
    selections(device, &logits, &mut probs, &mut indices)?;

    let weight = Tensor::zeros(device, DType::F32, [columns])?;
    let mut q = Tensor::zeros(device, DType::U8, [rows, columns])?;
    let mut scales = Tensor::zeros(device, DType::F32, [rows, columns / 8])?;
    let op = GatedRmsNormQuant::new().group(8);
    let call = || op.run_into(&logits, &logits, &weight, &mut q, &mut scales);
    assert_eq!(allocations_when_repeated(call)?, 0, "gated_rmsnorm_quant");
    recurrences(device)?;
    optimiser_ops(device, &logits, &mut sum)?;
    transformer_ops(device)?;
    row_gradients(device)?;
    products(device)?;
    matrix_gradients(device)?;
    device.synchronize()
}

/// Backward is given no checkpoints, so it needs scratch to make them in.
fn recurrences(device: &Device) -> Result<()> {
    let zeros = |shape: &[usize]| Tensor::zeros(device, DType::F32, shape);
    let (combined, mut gradient) = (zeros(&[2, 130, 16])?, zeros(&[2, 130, 16])?);
    let (mut y, mut state) = (zeros(&[2, 130, 8])?, zeros(&[2, 8])?);
    let call = || MinGru::new().run_in_place(&combined, &mut y, &mut state, None);
    assert_eq!(allocations_when_repeated(call)?, 0, "mingru");
    let backward = MinGru::new().backward();
    let call = || backward.run_into(&combined, &y, Some(gradient.view_mut()), None, None);
    assert_eq!(allocations_when_repeated(call)?, 0, "mingru_backward");
    Ok(())
}

/// `x` is large enough for sums to be made in parts.
fn optimiser_ops(device: &Device, x: &Tensor, y: &mut Tensor) -> Result<()> {
    let (len, zeros) = (x.shape()[1], |shape: &[usize]| Tensor::zeros(device, DType::F32, shape));
    let [mut params, mut grads, mut m, mut v] = [(); 4].map(|()| zeros(&[len]).unwrap());
    let (mut norm, mut factor) = (zeros(&[])?, zeros(&[])?);
    let mut working = Tensor::zeros(device, DType::BF16, [len])?;
    let mut step = Tensor::zeros(device, DType::I64, [])?;
    let calls = || {
        CopyTensor::new().run_into(x, &mut *y)?;
        Scale::new(0.5).run_in_place(&mut *y)?;
        Fill::new(0.0).run_in_place(&mut grads)?;
        Sum::all().run_into(&*y, &mut norm)?;
        Sum::leading_axes().accumulate(true).run_into(&*y, &mut grads)?;
        GradNorm::new().max_norm(1.0).run_into(&grads, &mut norm, &mut factor, None)?;
        let (op, working) = (AdamW::new().grad_scale_tensor(&factor), Some(working.view_mut()));
        op.run_in_place(&mut params, &grads, &mut m, &mut v, &mut step, working)
    };
    assert_eq!(allocations_when_repeated(calls)?, 0, "the optimiser's ops");
    Ok(())
}

fn transformer_ops(device: &Device) -> Result<()> {
    let zeros = |shape: &[usize]| Tensor::zeros(device, DType::F32, shape);
    let (new, mut x) = (zeros(&[1, 1, 2, 16])?, zeros(&[1, 1, 2, 16])?);
    let (mut keys, mut values) = (zeros(&[1, 300, 2, 16])?, zeros(&[1, 300, 2, 16])?);
    let (weight, inv_freq) = (zeros(&[16])?, zeros(&[8])?);
    let (place, rope) = (Tensor::from_slice(device, &[299], [1])?, Rope::new(&inv_freq));
    let calls = || {
        RmsNorm::new().run_in_place(&mut x, &weight, None)?;
        LayerNorm::new().bias(&weight).residual(&new).run_in_place(&mut x, &weight, None)?;
        Gelu::new(GeluKind::Tanh).run_in_place(&mut x)?;
        Glu::new(GluKind::SwiGlu).run_in_place(&mut x, &new)?;
        rope.run_in_place(&mut x, &place)?;
        let write = CacheWrite::new().rope(&rope);
        write.run_in_place(&new, &new, &place, &mut keys, &mut values, Some(x.view_mut()))?;
        Attention::new().causal(true).run_into(&new, &keys, &values, &mut x, None)?;
        let (q, out) = (new.view().reshape([1, 2, 16])?, x.view_mut().reshape([1, 2, 16])?);
        AttentionDecode::new().run_into(q, &keys, &values, &place, out)
    };
    assert_eq!(allocations_when_repeated(calls)?, 0, "the transformer ops");
    Ok(())
}

fn row_gradients(device: &Device) -> Result<()> {
    let zeros = |shape: &[usize]| Tensor::zeros(device, DType::F32, shape);
    let (x, mut gradient, mut table) = (zeros(&[40, 16])?, zeros(&[40, 16])?, zeros(&[9, 16])?);
    let (weight, mut sums, mut per_row) = (zeros(&[16])?, zeros(&[16])?, zeros(&[40])?);
    let ids = Tensor::from_slice(device, &[7, 0, 7, 3].repeat(10), [40])?;
    let calls = || {
        CrossEntropy::new().run_in_place(&mut gradient, &ids, &mut per_row)?;
        GeluBackward::new(GeluKind::Tanh).run_in_place(&x, &mut gradient, Some(sums.view_mut()))?;
        let norm = LayerNormBackward::new(&x, &weight, &per_row, &per_row).accumulate(true);
        norm.run_in_place(&x, &mut gradient, Some(sums.view_mut()), None, None)?;
        EmbeddingBackward::new(9).run_into(&ids, &gradient, Some(table.view_mut()), None)
    };
    assert_eq!(allocations_when_repeated(calls)?, 0, "the row-wise gradients");
    Ok(())
}

fn matrix_gradients(device: &Device) -> Result<()> {
    let zeros = |shape: &[usize]| Tensor::zeros(device, DType::BF16, shape);
    let (x, mut y, mut sums) = (zeros(&[8, 8])?, zeros(&[8, 8])?, zeros(&[8])?);
    let (q, lse) = (x.view().reshape([1, 8, 1, 8])?, Tensor::zeros(device, DType::F32, [1, 1, 8])?);
    let calls = || {
        Matmul::new().bias(&sums).run_into(&x, &x, &mut y)?;
        MatmulBackward::new().run_into(
            &x,
            &x,
            &x,
            None,
            Some(y.view_mut()),
            Some(sums.view_mut()),
        )?;
        let grads = [None, Some(y.view_mut().reshape([1, 8, 1, 8])?), None];
        AttentionBackward::new().run_into([q; 3], q, &lse, q, grads)
    };
    assert_eq!(allocations_when_repeated(calls)?, 0, "matmul and attention's gradients");
    Ok(())
}

/// Slots are sorted by expert, and their sums kept for a last step.
fn products(device: &Device) -> Result<()> {
    let zeros = |shape: &[usize]| Tensor::zeros(device, DType::F32, shape);
    let pack = |shape: &[usize]| {
        PackedWeight::from_bytes(device, WeightFormat::Q4_0, &[0; 18 * 32], shape)
    };
    let (experts, table, shares) = (pack(&[4, 8, 32])?, pack(&[32, 32])?, zeros(&[30, 2])?);
    let ids = Tensor::from_slice(device, &[3, 0, 1].repeat(20), [30, 2])?;
    let (mut x, mut y) = (zeros(&[30, 2, 32])?, zeros(&[30, 8])?);
    let calls = || {
        Embedding::new(&table).run_into(&ids, &mut x)?;
        Gemv::new(&experts)
            .gate(&experts)
            .ids(&ids)
            .expert_weights(&shares)
            .accumulate_into(&x, &mut y)
    };
    assert_eq!(allocations_when_repeated(calls)?, 0, "embedding and gemv");
    Ok(())
}

fn selections(
    device: &Device,
    logits: &Tensor,
    values: &mut Tensor,
    indices: &mut Tensor,
) -> Result<()> {
    let (rows, k) = (indices.shape()[0], indices.shape()[1]);
    let call = || TopKPerRow::new(k).run_into(logits, &mut *indices, Some(values.view_mut()));
    assert_eq!(allocations_when_repeated(call)?, 0, "topk_per_row");
    let call = || MoeGate::new(k).groups(8, 4).run_into(logits, &mut *values, &mut *indices);
    assert_eq!(allocations_when_repeated(call)?, 0, "moe_gate");

    let mut tokens = Tensor::zeros(device, DType::I32, [rows])?;
    let mut valid = Tensor::zeros(device, DType::U8, [rows])?;
    for top_k in [k, 0] {
        let call = || {
            Sample::new().top_k(top_k).top_p(0.9).run_into(logits, &mut tokens, &mut valid, None)
        };
        assert_eq!(allocations_when_repeated(call)?, 0, "sample with top_k {top_k}");
    }
    Ok(())
}

fn allocations_when_repeated(mut call: impl FnMut() -> Result<()>) -> Result<usize> {
    call()?;
    let before = ALLOCATIONS.load(Relaxed);
    (0..3).try_for_each(|_| call())?;
    Ok(ALLOCATIONS.load(Relaxed) - before)
}
