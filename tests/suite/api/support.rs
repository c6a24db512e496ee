//! Data, right answers and assertions that the tests share.

use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use lanefuse::internals::Rng;
use lanefuse::{Add, DType, Device, Element, Error, Layout, Result, SoftmaxTopK, Tensor};
use lanefuse_tests::variants;

/// Enough for a GPU to split a row between blocks, and so to use its scratch.
pub const COLUMNS: usize = 9000;

/// A softmax_topk problem with its tensors.
pub struct Batch {
    host: Vec<f32>,
    pub logits: Tensor,
    pub probs: Tensor,
    pub indices: Tensor,
}

impl Batch {
    pub fn new(device: &Device, [rows, columns]: [usize; 2], k: usize) -> Result<Self> {
        let mut batch = Self {
            host: vec![0.0; rows * columns],
            logits: Tensor::zeros(device, DType::F32, [rows, columns])?,
            probs: Tensor::zeros(device, DType::F32, [rows, k])?,
            indices: Tensor::zeros(device, DType::I32, [rows, k])?,
        };
        batch.refill(0).map(|()| batch)
    }

    /// Puts new logits in the same memory.
    pub fn refill(&mut self, seed: u64) -> Result<()> {
        let mut rng = Rng::new(seed);
        self.host.fill_with(|| 3.0 * rng.normal());
        self.logits.view_mut().copy_from_slice(&self.host)
    }

    pub fn run(&mut self, op: &SoftmaxTopK) -> Result<()> {
        op.run_into(&self.logits, &mut self.probs, &mut self.indices)
    }

    /// Holds the outputs to a plain softmax and a sort of the present logits.
    pub fn verify(&self) -> Result<()> {
        let (mut probs, mut indices) = (Vec::new(), Vec::new());
        for row in self.host.chunks(self.logits.shape()[1]) {
            let mut order: Vec<_> = (0..row.len()).collect();
            order.sort_by(|&a, &b| row[b].total_cmp(&row[a]));
            let total: f64 = row.iter().map(|&logit| f64::from(logit).exp()).sum();
            for &column in &order[..self.probs.shape()[1]] {
                probs.push(f64::from(row[column]).exp() / total);
                indices.push(column as i32);
            }
        }
        assert_eq!(self.indices.to_vec::<i32>()?, indices);
        assert_close(&self.probs.to_vec()?, &probs);
        Ok(())
    }
}

/// The op, held to a variant that needs scratch for rows of [`COLUMNS`].
pub fn op_with_scratch(device: &Device, k: usize) -> Result<SoftmaxTopK> {
    let logits = Layout::contiguous(DType::F32, [2, COLUMNS])?;
    let forced = |name| SoftmaxTopK::new(k).variant(name);
    let mut ops = variants(device, "softmax_topk").into_iter().map(forced);
    let found = ops.find(|op| op.plan(device, &logits).is_ok_and(|it| it.scratch_bytes() > 0));
    Ok(found.expect("some variant needs scratch"))
}

/// What `run` gives with each of the op's variants that accepts the problem, which the baseline must.
pub fn with_each_variant<T>(
    device: &Device,
    op: &str,
    mut run: impl FnMut(&'static str) -> Result<T>,
) -> Result<Vec<(&'static str, T)>> {
    let outcomes = variants(device, op).into_iter().filter_map(|variant| match run(variant) {
        Err(Error::VariantRejected { .. }) if variant != "baseline" => None,
        outcome => Some(outcome.map(|it| (variant, it))),
    });
    outcomes.collect()
}

pub fn vector(device: &Device, values: &[f32]) -> Result<Tensor> {
    vector_of(device, values)
}

pub fn vector_of<T: Element>(device: &Device, values: &[T]) -> Result<Tensor> {
    Tensor::from_slice(device, values, [values.len()])
}

/// 0, 1, 2 and so on, in row-major order.
pub fn counting<const RANK: usize>(device: &Device, shape: [usize; RANK]) -> Result<Tensor> {
    let values: Vec<_> = (0..shape.iter().product()).map(|at: usize| at as f32).collect();
    Tensor::from_slice(device, &values, shape)
}

/// Panics out of `work`'s argument, without a message, and checks that the panic came through.
pub fn panic_within<R>(work: impl FnOnce(&dyn Fn() -> Result<()>) -> R) {
    let outcome = catch_unwind(AssertUnwindSafe(|| work(&|| resume_unwind(Box::new("planted")))));
    assert_eq!(outcome.err().and_then(|it| it.downcast_ref::<&str>().copied()), Some("planted"));
}

#[track_caller]
pub fn assert_close(got: &[f32], expected: &[f64]) {
    let close = |(&got, &expected): (&f32, &f64)| {
        (f64::from(got) - expected).abs() <= 1e-4 * expected.abs()
            || got.is_nan() && expected.is_nan()
    };
    let all_close = got.len() == expected.len() && got.iter().zip(expected).all(close);
    assert!(all_close, "got {got:?}, expected {expected:?}");
}

#[track_caller]
pub fn assert_error<T: Debug>(outcome: Result<T>, words: &[&str]) {
    let message = outcome.unwrap_err().to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks some of {words:?}");
}

#[track_caller]
pub fn assert_refused_in_capture<T: Debug>(outcome: Result<T>) {
    assert!(matches!(outcome, Err(Error::Capture { .. })), "{outcome:?}");
}

/// Allocates, copies, launches and reads back, also from another thread.
pub fn assert_usable(device: &Device) -> Result<()> {
    let double = || {
        let term = vector(device, &[1.0, 2.0])?;
        Add::new().run(&term, &term)?.to_vec::<f32>()
    };
    assert_eq!(double()?, [2.0, 4.0]);
    assert_eq!(std::thread::scope(|threads| threads.spawn(double).join().unwrap())?, [2.0, 4.0]);
    Ok(())
}
