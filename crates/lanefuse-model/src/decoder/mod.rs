//! One decoder-only transformer, driven by its config.

mod forward;
mod odds;
mod steps;
mod weights;

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use lanefuse::{BackendKind, DType, Device, Sample, Tensor, WeightFormat};

use self::forward::{Length, Sequence, Step};
pub use self::odds::Drawn;
use self::steps::Steps;
use self::weights::Weights;
use crate::checkpoint::Checkpoint;
use crate::config::{Config, Positions};
use crate::generate::Sampling;
use crate::{Error, Result};

/// How a kind of device takes its work.
struct Pace {
    /// A prompt's tokens in one pass: enough to be bound by arithmetic, with activations that stay small.
    prompt_tokens: usize,
    /// The decode steps that are queued before the host waits.
    steps: usize,
}

const ON_THE_CPU: Pace = Pace { prompt_tokens: 256, steps: 1 };
const ON_A_GPU: Pace = Pace { prompt_tokens: 512, steps: 4 };

pub struct Decoder {
    device: Device,
    config: Config,
    weights: Weights,
    inv_freq: Option<Tensor>,
    /// Of the activations and the KV cache.
    dtype: DType,
    is_fused: bool,
    pace: Pace,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Timing {
    pub prompt: Duration,
    pub decode: Duration,
    pub decode_steps: usize,
}

impl Decoder {
    pub fn load(
        device: &Device,
        config: &Config,
        checkpoint: &Checkpoint,
        is_fused: bool,
        activations: Option<DType>,
    ) -> Result<Self> {
        let (weights, is_cpu) =
            (Weights::load(device, config, checkpoint)?, device.kind() == BackendKind::Cpu);
        let inv_freq = match &config.positions {
            Positions::Rotary { inv_freq, .. } => {
                Some(Tensor::from_slice(device, inv_freq, [inv_freq.len()])?)
            }
            Positions::Learned => None,
        };
        // Tensor cores want one 16-bit type on both sides.
        let suited = match weights.layers.first().map(|layer| layer.up.weight.format()) {
            _ if is_cpu => DType::F32,
            Some(WeightFormat::F32) => DType::F32,
            Some(WeightFormat::F16) => DType::F16,
            _ => DType::BF16,
        };
        let (dtype, pace) =
            (activations.unwrap_or(suited), if is_cpu { ON_THE_CPU } else { ON_A_GPU });
        Ok(Self {
            device: device.clone(),
            config: config.clone(),
            weights,
            inv_freq,
            dtype,
            is_fused,
            pace,
        })
    }

    /// Of the last token.
    pub fn logits(&self, tokens: &[u32]) -> Result<Vec<f32>> {
        let mut sequence = self.sequence(tokens, 0)?;
        self.device.scope(|| self.read(&mut sequence, tokens, &|| true))?;
        let logits: Vec<f32> = sequence.logits.to_vec()?;
        let is_finite = logits.iter().all(|logit| logit.is_finite());
        if is_finite { Ok(logits) } else { Err(Error::NotFinite { position: tokens.len() - 1 }) }
    }

    /// `max_tokens` is at least 1, and fits the context together with the prompt. There is no
    /// timing if it was given up within the prompt.
    pub fn generate(
        &self,
        prompt: &[u32],
        max_tokens: usize,
        sampling: &Sampling,
        is_wanted: &dyn Fn() -> bool,
        on_token: &mut dyn FnMut(&Drawn) -> ControlFlow<()>,
    ) -> Result<Option<Timing>> {
        let Sampling { temperature, top_k, top_p, seed, candidates } = *sampling;
        // A token's offset is its position, however the steps are grouped.
        let sample = Sample::new()
            .temperature(temperature)
            .top_k(top_k)
            .top_p(top_p)
            .seed(seed)
            .index_type(DType::U32);
        let mut sequence = self.sequence(prompt, max_tokens)?;
        self.device.scope(|| {
            let mut steps =
                Steps::capture(&self.device, &mut sequence, &sample, self.pace.steps, candidates)?;
            self.device.synchronize()?;

            let started = Instant::now();
            if !self.read(&mut sequence, prompt, is_wanted)? {
                return Ok(None);
            }
            let mut round = steps.first(&sequence, &sample, prompt.len())?;
            let mut timing = Timing { prompt: started.elapsed(), ..Timing::default() };

            let started = Instant::now();
            loop {
                let mut last = 0;
                for drawn in round {
                    let drawn = drawn?;
                    last = drawn.token;
                    if on_token(&drawn).is_break() {
                        return Ok(Some(timing));
                    }
                }
                let left = max_tokens - 1 - timing.decode_steps;
                if left == 0 {
                    return Ok(Some(timing));
                }
                round = steps.run(last, prompt.len() + timing.decode_steps, left)?;
                timing.decode_steps += round.len();
                timing.decode = started.elapsed();
            }
        })
    }

    fn sequence(&self, prompt: &[u32], new_tokens: usize) -> Result<Sequence<'_>> {
        Ok(Sequence::new(
            self,
            prompt.len() + new_tokens,
            prompt.len().min(self.pace.prompt_tokens),
        )?)
    }

    /// Runs a prompt through the model in batches, and leaves the logits of its last token. Tells
    /// whether it was wanted up to there.
    fn read(
        &self,
        sequence: &mut Sequence<'_>,
        prompt: &[u32],
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<bool> {
        let (len, at_once) = (prompt.len(), self.pace.prompt_tokens);
        let both: Vec<_> = prompt.iter().copied().chain(0..len as u32).collect();
        let both = Tensor::from_slice(&self.device, &both, [2 * len])?;
        for start in (0..len).step_by(at_once) {
            if !is_wanted() {
                return Ok(false);
            }
            let end = len.min(start + at_once);
            let (tokens, positions) = (
                both.view().narrow(0, start..end)?,
                both.view().narrow(0, len + start..len + end)?,
            );
            sequence.advance(Step { tokens, positions, length: Length::Known(end) })?;
        }
        sequence.predict((len - 1) % at_once)?;
        Ok(true)
    }
}
