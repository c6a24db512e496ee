//! A model's weights by their roles. All shapes are checked when it is made, and no data is read.

mod claims;
mod folder;
mod gguf;
mod matrix;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

pub use folder::Extras;
pub use matrix::Matrix;

use crate::Result;

/// With V for the vocabulary, H for the hidden size and C for the context.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Role {
    /// [V, H]
    TokenEmbedding,
    /// [C, H], with learned positions only.
    PositionEmbedding,
    /// A vector of H.
    FinalNorm,
    /// [V, H]. Absent if it is the token embedding.
    OutputHead,
    Layer(usize, Part),
}

/// With I for the intermediate size. With E experts, `Gate`, `Up` and `Down` have E as a first axis.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Part {
    /// A vector of H.
    AttentionNorm,
    /// [heads * head_size, H]
    Query,
    /// [kv_heads * head_size, H]
    Key,
    /// [kv_heads * head_size, H]
    Value,
    /// [H, heads * head_size]
    AttentionOutput,
    /// A vector of H.
    FeedForwardNorm,
    /// [I, H]. Absent with GELU.
    Gate,
    /// [I, H]
    Up,
    /// [H, I]
    Down,
    /// [E, H], with experts only.
    Router,
}

#[derive(Debug, Default)]
pub struct Checkpoint {
    weights: HashMap<Role, Matrix>,
    biases: HashMap<Role, Matrix>,
}

impl Checkpoint {
    pub fn matrix(&self, role: Role) -> Option<Matrix> {
        self.weights.get(&role).cloned()
    }

    /// A norm's weight.
    pub fn vector(&self, role: Role) -> Result<Option<Vec<f32>>> {
        self.weights.get(&role).map(Matrix::to_f32).transpose()
    }

    /// The bias of a norm or a matrix. Embeddings, the head, routers and experts have none.
    pub fn bias(&self, role: Role) -> Result<Option<Vec<f32>>> {
        self.biases.get(&role).map(Matrix::to_f32).transpose()
    }
}
