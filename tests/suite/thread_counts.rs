//! CPU kernels give equal bits for any number of threads. That number is fixed when a process starts,
//! so the program runs itself once for each.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::Command;

use lanefuse::internals::Rng;
use lanefuse::{
    AdamW, Add, Attention, AttentionBackward, AttentionDecode, CacheWrite, CrossEntropy, Device,
    EmbeddingBackward, GatedRmsNormQuant, Gelu, GeluBackward, GeluKind, Gemv, Glu, GluKind,
    GradNorm, LayerNorm, LayerNormBackward, Matmul, MatmulBackward, MinGru, MoeGate, PackedWeight,
    RmsNorm, Rope, Sample, SoftmaxTopK, Sum, Tensor, TopKPerRow, WeightFormat,
};
use lanefuse_tests::{devices, trial_with};
use libtest_mimic::Failed;

/// Followed by a backend, this makes the program print digests instead of running the tests.
const DIGEST_FLAG: &str = "--digests";

/// Rows, columns and k: rows that are split in different ways, and rows that are batched.
const PROBLEMS: [[usize; 3]; 6] = [
    [1, 32_768, 50],
    [1, 300_007, 1],
    [1, 70_001, 3000],
    [2, 151_936, 50],
    [5, 50_257, 64],
    [999, 70, 4],
];

fn main() -> Result<(), lanefuse::Error> {
    if let Some(backend) = std::env::args().skip_while(|arg| arg != DIGEST_FLAG).nth(1) {
        return print_digests(&Device::open(&backend)?);
    }
    let cpus = devices().into_iter().filter(|(backend, _)| backend.starts_with("cpu"));
    let trials = cpus.map(|(backend, device)| {
        let name = format!("{backend}::any_number_of_threads_gives_equal_bits");
        trial_with(name, &backend.clone(), &device, move |_| threads_agree(&backend))
    });
    lanefuse_tests::run(trials.collect())
}

fn threads_agree(backend: &str) -> Result<(), Failed> {
    let alone = digests(backend, 1)?;
    assert_eq!(alone.lines().count(), PROBLEMS.len() + 1);
    for threads in [2, 3, 7, 32] {
        assert_eq!(digests(backend, threads)?, alone, "with {threads} threads");
    }
    Ok(())
}

fn digests(backend: &str, threads: usize) -> Result<String, Failed> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args([DIGEST_FLAG, backend]).env("LANEFUSE_THREADS", threads.to_string());
    let output = command.output()?;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

fn print_digests(device: &Device) -> Result<(), lanefuse::Error> {
    let mut rng = Rng::new(1);
    for [rows, columns, k] in PROBLEMS {
        // So few distinct values that the selected ones tie across the parts of a row.
        let values: Vec<_> = (0..rows * columns).map(|_| rng.below(5000) as f32 / 700.0).collect();
        let logits = Tensor::from_slice(device, &values, [rows, columns])?;
        let top = SoftmaxTopK::new(k).run(&logits)?;
        let sum = Add::new().alpha(0.3).run(&logits, &logits)?;
        let columns_by_index = TopKPerRow::new(k).run(&logits)?.indices;
        let routing = MoeGate::new(k).renormalize(true).run(&logits)?;
        let tokens = Sample::new().top_p(0.9).run(&logits)?.tokens;
        let weight = Tensor::from_slice(device, &values[..columns], [columns])?;
        let fp8 = GatedRmsNormQuant::new().group(columns).run(&logits, &sum, &weight)?;
        let width = rows * columns / 40 / 2 * 2;
        let combined = Tensor::from_slice(device, &values[..40 * width], [1, 40, width])?;
        let y = MinGru::new().run(&combined)?.y;
        let gradient = MinGru::new().backward().run(&combined, &y)?.combined;

        let mut digest = DefaultHasher::new();
        hash_optimiser_ops(&logits, &mut digest)?;
        fp8.q.to_vec::<u8>()?.hash(&mut digest);
        for indices in [top.indices, columns_by_index, routing.ids, tokens] {
            indices.to_vec::<i32>()?.hash(&mut digest);
        }
        for floats in [top.probs, sum, routing.weights, fp8.scales, y, gradient] {
            floats.to_vec::<f32>()?.iter().for_each(|value| value.to_bits().hash(&mut digest));
        }
        println!("{rows}x{columns} k={k}: {:x}", digest.finish());
    }
    print_transformer_digest(device)
}

/// Back from a loss on these rows to a table, with all that is summed over rows on the way.
fn row_gradients(device: &Device, x: Tensor) -> Result<Vec<Tensor>, lanefuse::Error> {
    let (rows, columns) = (x.shape()[0], x.shape()[1]);
    let ids: Vec<_> = (0..rows).map(|row| (row * row % 7) as i32).collect();
    let ids = Tensor::from_slice(device, &ids, [rows])?;
    let weight = x.view().narrow(0, ..1)?.reshape([columns])?;
    let saved = LayerNorm::new().statistics(true).run(&x, weight)?;
    let (rstd, mean) = saved.rstd.zip(saved.mean).unwrap();

    let grad_y = CrossEntropy::new().grad_logits(true).run(&saved.y, &ids)?.grad_logits.unwrap();
    let norm = LayerNormBackward::new(&x, weight, &rstd, &mean).run(&grad_y)?;
    let gelu = GeluBackward::new(GeluKind::Tanh).column_sums(true).run(&x, &norm.x)?;
    let table = EmbeddingBackward::new(7).run(&ids, &gelu.x)?.weight;
    Ok(vec![norm.weight, norm.bias.unwrap(), gelu.column_sums.unwrap(), table])
}

/// `heads` is `[1, T, H, D]`. Our own products are cut to suit the threads, so each variant runs.
fn matrix_gradients(heads: &Tensor) -> Result<Vec<Tensor>, lanefuse::Error> {
    let attended = Attention::new().causal(true).lse(true).run(heads, heads, heads)?;
    let backward = AttentionBackward::new().causal(true);
    let grads = backward.run([heads.view(); 3], &attended.out, &attended.lse.unwrap(), heads)?;
    let x = grads.k.view().reshape([heads.shape()[1], heads.shape()[2] * heads.shape()[3]])?;
    let mut all = Vec::new();
    for variant in ["gemm", "portable"] {
        let y = Matmul::new().transpose_b(true).variant(variant).run(x, x)?;
        let grads = MatmulBackward::new().transpose_b(true).variant(variant).run(x, x, &y)?;
        all.extend([grads.a, grads.b, grads.bias]);
    }
    Ok(all)
}

/// Sums that are made in parts, and a step that depends on one. `x` has no negative value.
fn hash_optimiser_ops(x: &Tensor, digest: &mut DefaultHasher) -> Result<(), lanefuse::Error> {
    let flat = x.view().reshape([x.layout().len()])?;
    let narrow = flat.narrow(0, ..x.layout().len() / 9 * 9)?.reshape([x.layout().len() / 9, 9])?;
    let (clip, step) =
        (GradNorm::new().max_norm(1.0).run(x)?, Tensor::from_slice(flat.device(), &[3], [])?);
    let new =
        AdamW::new().grad_scale_tensor(&clip.factor).run(flat, flat, flat, flat, &step, None)?;
    let sums = [Sum::all().run(x)?, Sum::last_axis().run(x)?, Sum::leading_axes().run(narrow)?];
    for floats in sums.into_iter().chain([clip.sum_squares, new.params]) {
        floats.to_vec::<f32>()?.iter().for_each(|value| value.to_bits().hash(digest));
    }
    Ok(())
}

/// Each op feeds the next, and has work for many tasks.
fn print_transformer_digest(device: &Device) -> Result<(), lanefuse::Error> {
    const TOKENS: usize = 700;
    let mut rng = Rng::new(2);
    let mut random = |shape: &[usize]| {
        let values: Vec<_> = (0..shape.iter().product()).map(|_| rng.normal()).collect();
        Tensor::from_slice(device, &values, shape)
    };
    let (x, weight, inv_freq) = (random(&[1, TOKENS, 3, 40])?, random(&[40])?, random(&[16])?);
    let integers = |values: &[i32]| Tensor::from_slice(device, values, [values.len()]);
    let rope = Rope::new(&inv_freq);

    let k = LayerNorm::new().run(&x, &weight)?.y;
    let v = Glu::new(GluKind::SwiGlu).run(&k, &Gelu::new(GeluKind::Exact).run(&x)?)?;
    let q = RmsNorm::new().residual(&x).run(&v, &weight)?.y;
    let q = rope.run(&q, &integers(&Vec::from_iter(0..TOKENS as i32))?)?;
    let caches = CacheWrite::new().rope(&rope).run(&k, &v, &integers(&[5])?, &x, &x, None)?;
    let (keys, values) = (&caches.k_cache, &caches.v_cache);
    let prompt = Attention::new().causal(true).run(&q, keys, values)?.out;
    let last = prompt.view().narrow(1, TOKENS - 1..)?.reshape([1, 3, 40])?;
    let step = AttentionDecode::new().run(last, keys, values, &integers(&[690])?)?;

    let (rows, mut rng) = (prompt.view().reshape([TOKENS, 120])?, Rng::new(3));
    let hidden = Gemv::new(&random(&[96, 120])?).run(rows)?;
    // Bytes under 64 make small scales.
    let bytes: Vec<_> = (0..3 * 203 * 54).map(|_| rng.below(64) as u8).collect();
    let experts = PackedWeight::from_bytes(device, WeightFormat::Q4_0, &bytes, [3, 203, 96])?;
    let routing = MoeGate::new(2).run(hidden.view().narrow(1, ..3)?)?;
    let mixed =
        Gemv::new(&experts).ids(&routing.ids).expert_weights(&routing.weights).run(&hidden)?;

    let mut digest = DefaultHasher::new();
    for floats in row_gradients(device, hidden)?
        .into_iter()
        .chain(matrix_gradients(&x)?)
        .chain([prompt, step, mixed])
    {
        floats.to_vec::<f32>()?.iter().for_each(|value| value.to_bits().hash(&mut digest));
    }
    println!("transformer: {:x}", digest.finish());
    Ok(())
}
