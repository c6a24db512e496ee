//! GPT-2 as a function to differentiate: its parameters, its activations, and the two passes.

mod activations;
mod parameters;
mod passes;

use lanefuse::GeluKind;

pub use self::activations::Activations;
pub use self::parameters::{Initial, Parameter};
pub use self::passes::{Gpt2, Stage};
use crate::config::{Config, FeedForward, usual_attention_scale};

/// The presets' heads. Attention is fastest at this size.
const HEAD_SIZE: usize = 64;
/// The output layer's products are far slower with an odd number of columns.
const VOCABULARY_MULTIPLE: usize = 128;

#[derive(Debug, Clone, Copy)]
pub struct Sizes {
    pub vocabulary: usize,
    pub context: usize,
    pub hidden: usize,
    layers: usize,
    heads: usize,
    intermediate: usize,
    eps: f32,
    attention_scale: f32,
    gelu: GeluKind,
}

impl Sizes {
    pub fn new(vocabulary: usize, context: usize, layers: usize, heads: usize) -> Self {
        Self {
            vocabulary,
            context,
            hidden: heads * HEAD_SIZE,
            layers,
            heads,
            intermediate: 4 * heads * HEAD_SIZE,
            eps: 1e-5,
            attention_scale: usual_attention_scale(HEAD_SIZE),
            gelu: GeluKind::Tanh,
        }
    }

    /// `config` is a GPT-2's.
    pub fn of(config: &Config) -> Self {
        let Config { vocabulary, context, hidden, layers, heads, intermediate, .. } = *config;
        let Config { eps, attention_scale, feed_forward, .. } = *config;
        let is_exact = feed_forward == FeedForward::GeluExact;
        let gelu = if is_exact { GeluKind::Exact } else { GeluKind::Tanh };
        Self {
            vocabulary,
            context,
            hidden,
            layers,
            heads,
            intermediate,
            eps,
            attention_scale,
            gelu,
        }
    }

    fn padded_vocabulary(&self) -> usize {
        self.vocabulary.next_multiple_of(VOCABULARY_MULTIPLE)
    }
}
