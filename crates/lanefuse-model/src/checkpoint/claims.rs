//! Gives stored tensors their roles, until none is left.

use anyhow::{Context, Result, bail};

use super::{Checkpoint, Matrix, Role};
use crate::files::stored::Tensors;

#[derive(Clone, Copy, PartialEq)]
pub enum Bias {
    Absent,
    Optional,
    Required,
}

impl Bias {
    pub fn required_if(is_required: bool) -> Self {
        if is_required { Self::Required } else { Self::Absent }
    }
}

pub struct Claims {
    unclaimed: Tensors,
    checkpoint: Checkpoint,
}

impl Claims {
    pub fn new(tensors: Tensors) -> Self {
        Self { unclaimed: tensors, checkpoint: Checkpoint::default() }
    }

    pub fn has(&self, name: &str) -> bool {
        self.unclaimed.contains_key(name)
    }

    pub fn take(&mut self, name: &str, shape: &[usize]) -> Result<Matrix> {
        let stored = self.unclaimed.remove(name);
        let stored = stored.with_context(|| format!("it lacks the tensor {name:?}"))?;
        Matrix::new(stored, shape).with_context(|| format!("tensor {name:?}"))
    }

    /// A weight that fuses several roles is cut into equal parts along N.
    pub fn assign(&mut self, roles: &[Role], weight: Matrix) {
        self.checkpoint.weights.extend(roles.iter().copied().zip(weight.split(roles.len())));
    }

    /// Claims `module.weight`, and `module.bias`.
    pub fn module(
        &mut self,
        roles: &[Role],
        module: &str,
        shape: &[usize],
        bias: Bias,
    ) -> Result<()> {
        let weight = self.take(&format!("{module}.weight"), shape)?;
        self.assign(roles, weight);
        self.bias(roles, module, shape[0], bias)
    }

    /// The same for GPT-2's `Conv1D`, which stores its weight as [K, N].
    pub fn conv1d(&mut self, roles: &[Role], module: &str, [n, k]: [usize; 2]) -> Result<()> {
        let weight = self.take(&format!("{module}.weight"), &[k, n])?;
        self.assign(roles, weight.transposed());
        self.bias(roles, module, n, Bias::Required)
    }

    fn bias(&mut self, roles: &[Role], module: &str, length: usize, bias: Bias) -> Result<()> {
        let name = format!("{module}.bias");
        if bias == Bias::Required || bias == Bias::Optional && self.has(&name) {
            let parts = self.take(&name, &[length])?.split(roles.len());
            self.checkpoint.biases.extend(roles.iter().copied().zip(parts));
        }
        Ok(())
    }

    /// A tensor that is left means that the model computes something that we would not.
    pub fn finish(self) -> Result<Checkpoint> {
        let Some(name) = self.unclaimed.keys().next() else { return Ok(self.checkpoint) };
        let more = match self.unclaimed.len() - 1 {
            0 => String::new(),
            count => format!(" (and {count} more)"),
        };
        bail!("the tensor {name:?}{more} has no place in the model that its settings describe")
    }
}
