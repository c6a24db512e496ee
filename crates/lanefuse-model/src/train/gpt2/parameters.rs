//! The model's parameters, which lie one after another in a flat buffer.
//!
//! Their order is that of the forward pass. So the backward pass finishes the gradients from the
//! buffer's end to its start, one contiguous block at a time.

use std::convert::Infallible;
use std::ops::Range;

use lanefuse::{Result, Tensor, View, ViewMut};

use super::Sizes;

/// The standard deviation of GPT-2's initial weights.
const DEVIATION: f32 = 0.02;

pub struct Parameters<T> {
    /// `[padded vocabulary, hidden]`. It is the output layer's weight too.
    pub tokens: T,
    pub positions: T,
    pub first_norm: Affine<T>,
    pub blocks: Vec<Block<T>>,
}

/// A block ends with the norm that follows it, which its last residual sum is fused into.
pub struct Block<T> {
    pub qkv: Affine<T>,
    pub out: Affine<T>,
    pub middle_norm: Affine<T>,
    pub up: Affine<T>,
    pub down: Affine<T>,
    pub end_norm: Affine<T>,
}

/// A matrix is `[inputs, outputs]`, as transformers stores GPT-2's.
pub struct Affine<T> {
    pub weight: T,
    pub bias: T,
}

impl<T> Affine<T> {
    /// Both, as the optional outputs of a backward op.
    pub fn wanted(self) -> [Option<T>; 2] {
        [Some(self.weight), Some(self.bias)]
    }
}

/// What is known of one parameter before it has values.
pub struct Parameter {
    /// transformers' name for it, after `transformer.`.
    pub name: String,
    /// As in files.
    pub shape: Vec<usize>,
    pub initial: Initial,
    /// Its place in a flat buffer.
    pub range: Range<usize>,
    /// The rows of zeros that follow it there.
    padding: usize,
}

#[derive(Clone, Copy)]
pub enum Initial {
    Constant(f32),
    Normal { deviation: f32 },
}

impl Parameter {
    fn padded_shape(&self) -> Vec<usize> {
        [&[self.shape[0] + self.padding], &self.shape[1..]].concat()
    }

    pub fn padded_len(&self) -> usize {
        self.padded_shape().iter().product()
    }
}

impl Sizes {
    /// The one definition of names, shapes and order. `make` is called for each parameter in turn.
    fn parameters<T, E>(
        &self,
        mut make: impl FnMut(Parameter) -> Result<T, E>,
    ) -> Result<Parameters<T>, E> {
        let Self { vocabulary, context, hidden, intermediate, layers, .. } = *self;
        let usual = Initial::Normal { deviation: DEVIATION };
        // The residual stream sums two of these for each layer.
        let damped = Initial::Normal { deviation: DEVIATION / (2.0 * layers as f32).sqrt() };
        let ones = Initial::Constant(1.0);

        let mut start = 0;
        let mut next = |name: String, shape: &[usize], initial, padding| {
            let range = start..start + shape.iter().product::<usize>();
            let parameter = Parameter { name, shape: shape.into(), initial, range, padding };
            start += parameter.padded_len();
            make(parameter)
        };
        let padding = self.padded_vocabulary() - vocabulary;
        let tokens = next("wte.weight".into(), &[vocabulary, hidden], usual, padding)?;
        let positions = next("wpe.weight".into(), &[context, hidden], usual, 0)?;

        let mut affine = |name: &str, shape: &[usize], initial| {
            let outputs = &shape[shape.len() - 1..];
            Ok(Affine {
                weight: next(format!("{name}.weight"), shape, initial, 0)?,
                bias: next(format!("{name}.bias"), outputs, Initial::Constant(0.0), 0)?,
            })
        };
        let first_norm = affine("h.0.ln_1", &[hidden], ones)?;
        let block = |layer: usize| {
            let name = |module| format!("h.{layer}.{module}");
            let following =
                if layer + 1 < layers { format!("h.{}.ln_1", layer + 1) } else { "ln_f".into() };
            Ok(Block {
                qkv: affine(&name("attn.c_attn"), &[hidden, 3 * hidden], usual)?,
                out: affine(&name("attn.c_proj"), &[hidden, hidden], damped)?,
                middle_norm: affine(&name("ln_2"), &[hidden], ones)?,
                up: affine(&name("mlp.c_fc"), &[hidden, intermediate], usual)?,
                down: affine(&name("mlp.c_proj"), &[intermediate, hidden], damped)?,
                end_norm: affine(&following, &[hidden], ones)?,
            })
        };
        let blocks = (0..layers).map(block).collect::<Result<_, E>>()?;
        Ok(Parameters { tokens, positions, first_norm, blocks })
    }

    pub fn list(&self) -> Vec<Parameter> {
        let mut list = Vec::new();
        let Ok(_) = self.parameters(|parameter| {
            list.push(parameter);
            Ok::<_, Infallible>(())
        });
        list
    }

    /// The elements of a flat buffer.
    pub fn flat_len(&self) -> usize {
        self.list().iter().map(Parameter::padded_len).sum()
    }

    pub fn views<'a>(&self, flat: &'a Tensor) -> Result<Parameters<View<'a>>> {
        self.parameters(|it| {
            let start = it.range.start;
            flat.view().narrow(0, start..start + it.padded_len())?.reshape(it.padded_shape())
        })
    }

    pub fn views_mut<'a>(&self, flat: &'a mut Tensor) -> Result<Parameters<ViewMut<'a>>> {
        let mut remaining = Some(flat.view_mut());
        self.parameters(|it| {
            let whole = remaining.take().expect("each parameter leaves the rest");
            let sizes = [it.padded_len(), whole.layout().len() - it.padded_len()];
            let [part, rest] = whole.split_mut(0, sizes)?;
            remaining = Some(rest);
            part.reshape(it.padded_shape())
        })
    }
}
