//! A checkpoint's weights on a device.

use lanefuse::{Device, Embedding, Gemv, PackedWeight, Tensor};

use crate::Result;
use crate::checkpoint::{Checkpoint, Matrix, Part, Role};
use crate::config::Config;

pub struct Weights {
    pub embedding: PackedWeight,
    /// With learned positions.
    pub positions: Option<Tensor>,
    pub layers: Vec<Layer>,
    pub final_norm: Affine,
    /// `None` if it is the embedding.
    pub head: Option<PackedWeight>,
}

pub struct Layer {
    pub attention_norm: Affine,
    /// The query, key and value in this order, with neighbours of one format joined.
    pub qkv: Vec<Linear>,
    pub output: Linear,
    pub feed_forward_norm: Affine,
    pub router: Option<Linear>,
    pub gate: Option<Linear>,
    pub up: Linear,
    pub down: Linear,
}

/// A norm's weight and bias.
pub struct Affine {
    pub weight: Tensor,
    pub bias: Option<Tensor>,
}

pub struct Linear {
    pub weight: PackedWeight,
    pub bias: Option<Tensor>,
}

impl Linear {
    pub fn product(&self) -> Gemv<'_> {
        self.bias.iter().fold(Gemv::new(&self.weight), Gemv::bias)
    }
}

impl Weights {
    pub fn load(device: &Device, config: &Config, checkpoint: &Checkpoint) -> Result<Self> {
        let mut loader = Loader { device, checkpoint, bytes: Vec::new() };
        // Each matrix is in memory twice for a moment. With the largest first, that sets no peak.
        let embedding = loader.linear(&[Role::TokenEmbedding])?.weight;
        let head = loader.optional(Role::OutputHead)?.map(|head| head.weight);
        let positions =
            loader.optional(Role::PositionEmbedding)?.map(|table| loader.as_floats(&table.weight));
        loader.bytes = Vec::new();
        Ok(Self {
            embedding,
            head,
            positions: positions.transpose()?,
            final_norm: loader.affine(Role::FinalNorm)?,
            layers: (0..config.layers).map(|layer| loader.layer(layer)).collect::<Result<_>>()?,
        })
    }
}

struct Loader<'a> {
    device: &'a Device,
    checkpoint: &'a Checkpoint,
    /// A matrix on its way. One buffer for all leaves no holes among the weights in the host's heap.
    bytes: Vec<u8>,
}

impl Loader<'_> {
    fn layer(&mut self, layer: usize) -> Result<Layer> {
        let role = |part| Role::Layer(layer, part);
        let qkv = [Part::Query, Part::Key, Part::Value].map(role);
        let joined: Vec<_> =
            qkv.chunk_by(|&a, &b| self.matrix(a).format == self.matrix(b).format).collect();
        Ok(Layer {
            attention_norm: self.affine(role(Part::AttentionNorm))?,
            qkv: joined.into_iter().map(|roles| self.linear(roles)).collect::<Result<_>>()?,
            output: self.linear(&[role(Part::AttentionOutput)])?,
            feed_forward_norm: self.affine(role(Part::FeedForwardNorm))?,
            router: self.optional(role(Part::Router))?,
            gate: self.optional(role(Part::Gate))?,
            up: self.linear(&[role(Part::Up)])?,
            down: self.linear(&[role(Part::Down)])?,
        })
    }

    fn matrix(&self, role: Role) -> Matrix {
        self.checkpoint.matrix(role).expect("a checkpoint has all that its config needs")
    }

    fn optional(&mut self, role: Role) -> Result<Option<Linear>> {
        self.checkpoint.matrix(role).map(|_| self.linear(&[role])).transpose()
    }

    /// One matrix, or several of one format with their rows joined.
    fn linear(&mut self, roles: &[Role]) -> Result<Linear> {
        let Matrix { format, mut shape, .. } = self.matrix(roles[0]);
        let (mut biases, mut has_bias, rows) = (Vec::new(), false, shape.len() - 2);
        self.bytes.clear();
        for &role in roles {
            let (matrix, bias) = (self.matrix(role), self.checkpoint.bias(role)?);
            matrix.append_to(&mut self.bytes)?;
            has_bias |= bias.is_some();
            biases.extend(bias.unwrap_or_else(|| vec![0.0; matrix.shape[rows]]));
        }
        shape[rows] = biases.len();
        let weight = PackedWeight::from_bytes(self.device, format, &self.bytes, shape)?;
        Ok(Linear { weight, bias: self.vector(has_bias.then_some(biases))? })
    }

    fn affine(&self, role: Role) -> Result<Affine> {
        let weight =
            self.vector(self.checkpoint.vector(role)?)?.expect("a checkpoint has each norm");
        Ok(Affine { weight, bias: self.vector(self.checkpoint.bias(role)?)? })
    }

    fn vector(&self, values: Option<Vec<f32>>) -> Result<Option<Tensor>> {
        Ok(values.map(|it| Tensor::from_slice(self.device, &it, [it.len()])).transpose()?)
    }

    fn as_floats(&self, table: &PackedWeight) -> Result<Tensor> {
        let rows: Vec<_> = (0..table.shape()[0] as u32).collect();
        Ok(Embedding::new(table).run(&Tensor::from_slice(self.device, &rows, [rows.len()])?)?)
    }
}
