//! The forward pass. This is a placeholder that only fixes the interface.

use std::ops::ControlFlow;
use std::time::Duration;

use lanefuse::{DType, Device};

use crate::checkpoint::Checkpoint;
use crate::config::Config;
use crate::generate::Sampling;
use crate::{Error, Result};

pub struct Decoder;

#[derive(Debug, Clone, Copy, Default)]
pub struct Timing {
    pub prompt: Duration,
    pub decode: Duration,
    pub decode_steps: usize,
}

impl Decoder {
    pub fn load(
        _device: &Device,
        _config: &Config,
        _checkpoint: &Checkpoint,
        _is_fused: bool,
        _activations: Option<DType>,
    ) -> Result<Self> {
        let _unused_until_then = (Checkpoint::matrix, Checkpoint::vector, Checkpoint::bias);
        Err(missing())
    }

    /// Of the last token.
    pub fn logits(&self, _tokens: &[u32]) -> Result<Vec<f32>> {
        Err(missing())
    }

    /// `max_tokens` is at least 1, and fits the context together with the prompt.
    pub fn generate(
        &self,
        _prompt: &[u32],
        _max_tokens: usize,
        _sampling: &Sampling,
        _on_token: &mut dyn FnMut(u32) -> ControlFlow<()>,
    ) -> Result<Timing> {
        Err(missing())
    }
}

fn missing() -> Error {
    Error::argument("decoder", "a forward pass", "a placeholder")
}
