//! Continues a prompt: the options, when to stop, and the result.

use std::ops::ControlFlow;
use std::time::Duration;

use crate::config::Config;
use crate::decoder::{Drawn, Timing};
use crate::model::check_prompt;
use crate::text::TextStream;
use crate::{Error, Model, Pretrained, Result};

/// How to continue a prompt. By default: greedily, for up to 256 tokens.
#[derive(Debug, Clone)]
#[must_use]
pub struct Generate {
    max_tokens: usize,
    sampling: Sampling,
    /// In place of the model's own.
    stop_tokens: Option<Vec<u32>>,
}

/// The options of [`lanefuse::Sample`], within their ranges.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Sampling {
    /// 0 is greedy.
    pub temperature: f32,
    /// 0 keeps all. The decoder gets at most the vocabulary's size.
    pub top_k: usize,
    pub top_p: f32,
    pub seed: u64,
    /// How many to report for each token, if any odds are wanted.
    pub candidates: Option<usize>,
}

/// What a prompt was continued with.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Generation {
    /// The new tokens. A stop token is the last of them.
    pub tokens: Vec<u32>,
    /// Their text, without the stop token's. It is empty if the model has no tokenizer.
    pub text: String,
    /// Why there are no more.
    pub stop: Stop,
    /// The speed at which the prompt was read, or 0 if no token was drawn.
    pub prompt_tokens_per_second: f64,
    /// The speed of the steps after the prompt, or 0 if there were none.
    pub tokens_per_second: f64,
}

/// What [`Generate::stream`] hands over.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Streamed<'a> {
    /// Each new token, the stop token too. `None` comes last, if text was left over in mid-character.
    pub token: Option<u32>,
    /// The whole characters that are new. It may be empty.
    pub text: &'a str,
    /// Whether it is a stop token.
    pub is_stop: bool,
    /// With [`Generate::candidates`], the token's log-probability at temperature 1, unfiltered.
    pub logprob: Option<f32>,
    /// With that too, the likeliest tokens in its place, best first.
    pub candidates: &'a [Candidate],
}

/// A token that could have been drawn.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Candidate {
    /// Its id.
    pub token: u32,
    /// At temperature 1, unfiltered.
    pub logprob: f32,
}

/// Why generation ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stop {
    /// The model gave a stop token.
    Token,
    /// There are as many tokens as were asked for.
    MaxTokens,
    /// The model's context is full.
    Context,
    /// A callback said to stop.
    Caller,
}

impl Default for Generate {
    fn default() -> Self {
        Self::new()
    }
}

impl Generate {
    /// The defaults.
    pub fn new() -> Self {
        let sampling =
            Sampling { temperature: 0.0, top_k: 0, top_p: 1.0, seed: 0, candidates: None };
        Self { max_tokens: 256, sampling, stop_tokens: None }
    }

    /// The most tokens to add.
    pub fn max_tokens(self, max_tokens: usize) -> Self {
        Self { max_tokens, ..self }
    }

    /// Divides the logits. The default, 0, takes the likeliest token.
    pub fn temperature(mut self, temperature: f32) -> Self {
        self.sampling.temperature = temperature;
        self
    }

    /// Draws from only so many of the likeliest tokens. The default, 0, keeps all.
    pub fn top_k(mut self, top_k: usize) -> Self {
        self.sampling.top_k = top_k;
        self
    }

    /// Then keeps the fewest tokens whose mass reaches this. The default, 1, keeps all.
    pub fn top_p(mut self, top_p: f32) -> Self {
        self.sampling.top_p = top_p;
        self
    }

    /// Selects the random numbers; 0 by default. On one device, equal seeds give equal text.
    pub fn seed(mut self, seed: u64) -> Self {
        self.sampling.seed = seed;
        self
    }

    /// Has [`stream`](Self::stream) tell how likely each token was, and so many of the likeliest.
    pub fn candidates(mut self, count: usize) -> Self {
        self.sampling.candidates = Some(count);
        self
    }

    /// Ends at these tokens instead of the model's own. With none, only the limits end it.
    pub fn stop_tokens(self, tokens: impl Into<Vec<u32>>) -> Self {
        Self { stop_tokens: Some(tokens.into()), ..self }
    }

    /// Refuses the options and prompts that [`run`](Self::run) would, before weights are loaded.
    pub fn check(&self, pretrained: &Pretrained, prompt: &[u32]) -> Result<()> {
        self.check_against(&pretrained.opened.config, prompt)
    }

    /// Continues `prompt` until a stop token, `max_tokens` or the end of the context.
    pub fn run(&self, model: &Model, prompt: &[u32]) -> Result<Generation> {
        self.stream(model, prompt, |_| ControlFlow::Continue(()))
    }

    /// The same, and hands over each token and its text as they come. The callback may end it.
    pub fn stream(
        &self,
        model: &Model,
        prompt: &[u32],
        on_new: impl FnMut(Streamed<'_>) -> ControlFlow<()>,
    ) -> Result<Generation> {
        self.stream_while(model, prompt, || true, on_new)
    }

    /// The same, and can end before the first token, which a long prompt puts off: `is_wanted` is
    /// asked before each of the prompt's batches.
    pub fn stream_while(
        &self,
        model: &Model,
        prompt: &[u32],
        is_wanted: impl Fn() -> bool,
        mut on_new: impl FnMut(Streamed<'_>) -> ControlFlow<()>,
    ) -> Result<Generation> {
        let Model { config, decoder, .. } = model;
        self.check_against(config, prompt)?;
        let max_tokens = self.max_tokens.min(config.context - prompt.len());
        let top_k = self.sampling.top_k.min(config.vocabulary);
        let candidates = self.sampling.candidates.map(|it| it.min(config.vocabulary));
        let sampling = Sampling { top_k, candidates, ..self.sampling };

        let mut stream = TextStream::new(model.tokenizer().ok());
        let stop_tokens = self.stop_tokens.as_ref().unwrap_or(&config.stop_tokens);
        let mut tokens = Vec::new();
        let mut outcome = Ok(None);
        let mut on_token = |&Drawn { token, logprob, ref candidates }: &Drawn| {
            tokens.push(token);
            let is_stop = stop_tokens.contains(&token);
            outcome = if is_stop { Ok("") } else { stream.push(token) }.map(|text| {
                let new = Streamed { token: Some(token), text, is_stop, logprob, candidates };
                let is_enough = on_new(new).is_break();
                is_stop.then_some(Stop::Token).or(is_enough.then_some(Stop::Caller))
            });
            if outcome == Ok(None) { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        let timing = match max_tokens {
            0 => Some(Timing::default()),
            _ => decoder.generate(prompt, max_tokens, &sampling, &is_wanted, &mut on_token)?,
        };

        let limit = if max_tokens < self.max_tokens { Stop::Context } else { Stop::MaxTokens };
        let stop = if timing.is_some() { outcome?.unwrap_or(limit) } else { Stop::Caller };
        let timing = timing.unwrap_or_default();
        let rest = stream.flush()?;
        if !rest.is_empty() && stop != Stop::Caller {
            // There is nothing left to stop.
            let _ = on_new(Streamed {
                token: None,
                text: rest,
                is_stop: false,
                logprob: None,
                candidates: &[],
            });
        }
        Ok(Generation {
            tokens,
            text: stream.into_text(),
            stop,
            prompt_tokens_per_second: rate(prompt.len(), timing.prompt),
            tokens_per_second: rate(timing.decode_steps, timing.decode),
        })
    }

    fn check_against(&self, config: &Config, prompt: &[u32]) -> Result<()> {
        let Sampling { temperature, top_p, .. } = self.sampling;
        if !(0.0..f32::INFINITY).contains(&temperature) {
            return Err(Error::argument("temperature", "a finite number from 0 up", temperature));
        }
        if !(0.0..=1.0).contains(&top_p) {
            return Err(Error::argument("top_p", "a number from 0 to 1", top_p));
        }
        check_prompt(config, prompt)
    }
}

fn rate(tokens: usize, time: Duration) -> f64 {
    if time.is_zero() { 0.0 } else { tokens as f64 / time.as_secs_f64() }
}
