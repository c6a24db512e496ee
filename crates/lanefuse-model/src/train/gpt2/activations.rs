//! All that the passes write but the parameters' gradients. A row is a token of the batch.

use lanefuse::{DType, Tensor};

use super::Sizes;
use crate::train::settings::Settings;

/// The output layer takes as many rows at a time as keep its logits within this.
const MAX_LOGITS_BYTES: usize = 800 << 20;

/// `T` is `()` when the bytes are only counted.
pub struct Activations<T = Tensor> {
    /// `[2, batch, seq]`: the tokens, and their targets.
    pub batch: T,
    /// The norm of the embeddings.
    pub first: Normed<T>,
    pub blocks: Vec<Saved<T>>,
    /// Of some rows, and then their gradient.
    pub logits: T,
    /// Of each row.
    pub losses: T,
    pub shared: Shared<T>,
}

/// What a block keeps for its backward pass.
pub struct Saved<T = Tensor> {
    pub qkv: T,
    pub attended: T,
    pub lse: T,
    pub middle: Normed<T>,
    pub up: T,
    pub activated: T,
    pub end: Normed<T>,
}

/// The residual stream at one place, and its norm.
pub struct Normed<T = Tensor> {
    pub stream: T,
    pub y: T,
    pub mean: T,
    pub rstd: T,
}

/// What every block uses in its turn.
pub struct Shared<T = Tensor> {
    /// Forward, what is added to the stream next. Backward, the gradient that goes down a branch.
    pub branch: T,
    pub grad_stream: T,
    pub grad_qkv: T,
    pub grad_up: T,
}

impl<T> Activations<T> {
    pub fn new<E>(
        sizes: &Sizes,
        settings: &Settings,
        allocate: impl Fn(DType, &[usize]) -> Result<T, E>,
    ) -> Result<Self, E> {
        let Sizes { hidden, intermediate, heads, layers, .. } = *sizes;
        let (batch, seq, dtype) = (settings.batch, settings.seq, settings.precision.dtype());
        let (rows, classes) = (batch * seq, sizes.padded_vocabulary());
        let matrix = |columns| allocate(dtype, &[rows, columns]);
        let column = || allocate(DType::F32, &[rows]);
        let normed = || {
            Ok(Normed {
                stream: matrix(hidden)?,
                y: matrix(hidden)?,
                mean: column()?,
                rstd: column()?,
            })
        };
        let block = |_| {
            Ok(Saved {
                qkv: matrix(3 * hidden)?,
                attended: matrix(hidden)?,
                lse: allocate(DType::F32, &[batch, heads, seq])?,
                middle: normed()?,
                up: matrix(intermediate)?,
                activated: matrix(intermediate)?,
                end: normed()?,
            })
        };
        Ok(Self {
            batch: allocate(DType::I32, &[2, batch, seq])?,
            first: normed()?,
            blocks: (0..layers).map(block).collect::<Result<_, E>>()?,
            logits: allocate(dtype, &[logits_rows(rows, classes * dtype.size()), classes])?,
            losses: column()?,
            shared: Shared {
                branch: matrix(hidden)?,
                grad_stream: matrix(hidden)?,
                grad_qkv: matrix(3 * hidden)?,
                grad_up: matrix(intermediate)?,
            },
        })
    }
}

/// Chunks that are about equal, and whole tiles of a matrix product.
fn logits_rows(rows: usize, row_bytes: usize) -> usize {
    const TILE: usize = 128;
    let most = (MAX_LOGITS_BYTES / row_bytes / TILE).max(1) * TILE;
    rows.div_ceil(rows.div_ceil(most)).next_multiple_of(TILE).min(rows)
}

#[test]
fn logits_come_in_few_and_even_chunks() {
    let gpt2_in_bf16 = |rows| logits_rows(rows, 50_304 * 2);
    assert_eq!([1, 1000, 16_384, 17_000].map(gpt2_in_bf16), [1, 1000, 8192, 5760]);
}
