//! The model's parameters, which lie one after another in a flat buffer.
//!
//! Their order is that of the forward pass. So the backward pass finishes the gradients from the
//! buffer's end to its start, one *bucket* at a time: each block, and then the stem.

use std::convert::Infallible;
use std::iter::once;
use std::ops::Range;

use lanefuse::{Result, Tensor, View, ViewMut};

use super::Sizes;

/// The standard deviation of GPT-2's initial weights.
const DEVIATION: f32 = 0.02;
const USUAL: Initial = Initial::Normal { deviation: DEVIATION };
const ONES: Initial = Initial::Constant(1.0);

pub struct Parameters<T> {
    pub stem: Stem<T>,
    pub blocks: Vec<Block<T>>,
}

pub struct Stem<T> {
    /// `[padded vocabulary, hidden]`. It is the output layer's weight too.
    pub tokens: T,
    pub positions: T,
    pub first_norm: Affine<T>,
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

/// The one definition of names, shapes and order. It has `make` turn each parameter into a `T`.
struct Cursor<F> {
    start: usize,
    make: F,
}

impl<T, E, F: FnMut(Parameter) -> Result<T, E>> Cursor<F> {
    fn next(
        &mut self,
        name: String,
        shape: &[usize],
        initial: Initial,
        padding: usize,
    ) -> Result<T, E> {
        let range = self.start..self.start + shape.iter().product::<usize>();
        let parameter = Parameter { name, shape: shape.into(), initial, range, padding };
        self.start += parameter.padded_len();
        (self.make)(parameter)
    }

    fn affine(&mut self, name: &str, shape: &[usize], initial: Initial) -> Result<Affine<T>, E> {
        let outputs = &shape[shape.len() - 1..];
        Ok(Affine {
            weight: self.next(format!("{name}.weight"), shape, initial, 0)?,
            bias: self.next(format!("{name}.bias"), outputs, Initial::Constant(0.0), 0)?,
        })
    }

    fn stem(&mut self, sizes: &Sizes) -> Result<Stem<T>, E> {
        let Sizes { vocabulary, context, hidden, .. } = *sizes;
        let padding = sizes.padded_vocabulary() - vocabulary;
        Ok(Stem {
            tokens: self.next("wte.weight".into(), &[vocabulary, hidden], USUAL, padding)?,
            positions: self.next("wpe.weight".into(), &[context, hidden], USUAL, 0)?,
            first_norm: self.affine("h.0.ln_1", &[hidden], ONES)?,
        })
    }

    fn block(&mut self, sizes: &Sizes, layer: usize) -> Result<Block<T>, E> {
        let Sizes { hidden, intermediate, layers, .. } = *sizes;
        // The residual stream sums two of these for each layer.
        let damped = Initial::Normal { deviation: DEVIATION / (2.0 * layers as f32).sqrt() };
        let name = |module| format!("h.{layer}.{module}");
        let following =
            if layer + 1 < layers { format!("h.{}.ln_1", layer + 1) } else { "ln_f".into() };
        Ok(Block {
            qkv: self.affine(&name("attn.c_attn"), &[hidden, 3 * hidden], USUAL)?,
            out: self.affine(&name("attn.c_proj"), &[hidden, hidden], damped)?,
            middle_norm: self.affine(&name("ln_2"), &[hidden], ONES)?,
            up: self.affine(&name("mlp.c_fc"), &[hidden, intermediate], USUAL)?,
            down: self.affine(&name("mlp.c_proj"), &[intermediate, hidden], damped)?,
            end_norm: self.affine(&following, &[hidden], ONES)?,
        })
    }
}

impl Sizes {
    /// `make` is called for each parameter in turn.
    fn parameters<T, E>(
        &self,
        make: impl FnMut(Parameter) -> Result<T, E>,
    ) -> Result<Parameters<T>, E> {
        let mut cursor = Cursor { start: 0, make };
        let stem = cursor.stem(self)?;
        let blocks = (0..self.layers).map(|it| cursor.block(self, it)).collect::<Result<_, E>>()?;
        Ok(Parameters { stem, blocks })
    }

    pub fn list(&self) -> Vec<Parameter> {
        let mut list = Vec::new();
        let Ok(_) = self.parameters(|parameter| {
            list.push(parameter);
            Ok::<_, Infallible>(())
        });
        list
    }

    /// Where each norm's weight and bias lie in a flat buffer, in the order of the forward pass.
    pub fn norms(&self) -> Vec<Range<usize>> {
        let Ok(Parameters { stem, blocks }) = self.parameters(|it| Ok::<_, Infallible>(it.range));
        let later = blocks.into_iter().flat_map(|block| [block.middle_norm, block.end_norm]);
        once(stem.first_norm).chain(later).map(|norm| norm.weight.start..norm.bias.end).collect()
    }

    /// The lengths in a flat buffer of the stem and of each block, which all end with a norm.
    pub fn buckets(&self) -> Vec<usize> {
        let mut start = 0;
        let ends = self.norms().into_iter().step_by(2).map(|norm| norm.end);
        ends.map(|end| end - std::mem::replace(&mut start, end)).collect()
    }

    pub fn views<'a>(&self, flat: &'a Tensor) -> Result<Parameters<View<'a>>> {
        self.parameters(|it| {
            let start = it.range.start;
            flat.view().narrow(0, start..start + it.padded_len())?.reshape(it.padded_shape())
        })
    }

    pub fn stem_in<'a>(&self, bucket: ViewMut<'a>) -> Result<Stem<ViewMut<'a>>> {
        Cursor { start: 0, make: cutter(bucket)? }.stem(self)
    }

    pub fn block_in<'a>(&self, bucket: ViewMut<'a>, layer: usize) -> Result<Block<ViewMut<'a>>> {
        Cursor { start: 0, make: cutter(bucket)? }.block(self, layer)
    }
}

/// Cuts each parameter in turn off the bucket's front.
fn cutter<'a>(bucket: ViewMut<'a>) -> Result<impl FnMut(Parameter) -> Result<ViewMut<'a>>> {
    let len = bucket.layout().len();
    let mut remaining = Some(bucket.reshape([len])?);
    Ok(move |parameter: Parameter| {
        let whole = remaining.take().expect("each parameter leaves the rest");
        let sizes = [parameter.padded_len(), whole.layout().len() - parameter.padded_len()];
        let [part, rest] = whole.split_mut(0, sizes)?;
        remaining = Some(rest);
        part.reshape(parameter.padded_shape())
    })
}
