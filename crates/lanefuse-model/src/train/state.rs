//! The weights, their gradients and AdamW's moments: each one flat buffer in the parameters' order.

use lanefuse::{AdamW, CopyTensor, DType, Device, Result, Rounding, Tensor, View};

use super::gpt2::{Parameter, Sizes};
use super::settings::{Precision, Settings};

const BETAS: [f32; 2] = [0.9, 0.95];
const EPS: f32 = 1e-8;

pub struct State {
    pub sizes: Sizes,
    pub master: Tensor,
    /// The master weights in 16 bits. It follows from them, the seed and `updates`.
    pub working: Option<Tensor>,
    pub gradients: Tensor,
    pub first_moments: Tensor,
    pub second_moments: Tensor,
    /// How many there have been. A skipped step is none.
    updates: Tensor,
    /// Where each parameter ends, and its weight decay.
    ends: Tensor,
    decays: Tensor,
    rounding: Rounding,
    seed: u64,
}

impl State {
    /// All zeros, which the padding stays for ever.
    pub fn new(device: &Device, sizes: Sizes, settings: &Settings) -> Result<Self> {
        let flat = |dtype| Tensor::zeros(device, dtype, [sizes.flat_len()]);
        let segment = |it: &Parameter| {
            let decay = if it.shape.len() >= 2 { settings.weight_decay as f32 } else { 0.0 };
            ((it.range.start + it.padded_len()) as i64, decay)
        };
        let (ends, decays): (Vec<_>, Vec<_>) = sizes.list().iter().map(segment).unzip();
        let is_bf16 = settings.precision == Precision::Bf16;
        Ok(Self {
            sizes,
            master: flat(DType::F32)?,
            working: working_type(settings).map(flat).transpose()?,
            gradients: flat(DType::F32)?,
            first_moments: flat(DType::F32)?,
            second_moments: flat(DType::F32)?,
            updates: Tensor::zeros(device, DType::U32, [])?,
            ends: Tensor::from_slice(device, &ends, [ends.len()])?,
            decays: Tensor::from_slice(device, &decays, [decays.len()])?,
            rounding: if is_bf16 { Rounding::Stochastic } else { Rounding::Nearest },
            seed: settings.seed,
        })
    }

    pub fn bytes(sizes: &Sizes, settings: &Settings) -> usize {
        sizes.flat_len() * (4 * DType::F32.size() + working_type(settings).map_or(0, DType::size))
    }

    /// Once the master weights are loaded, makes the rest as so many updates would have left it.
    pub fn settle(&mut self, updates: u32) -> Result<()> {
        self.updates.view_mut().copy_from_slice(&[updates])?;
        let copy = CopyTensor::new().rounding(self.rounding).seed(self.seed).step(updates.into());
        self.working.iter_mut().try_for_each(|working| copy.run_into(&self.master, working))
    }

    /// Steps along the gradients times `factor`, unless their `norm` is not finite.
    pub fn update(&mut self, lr: View, factor: View, norm: View) -> Result<()> {
        let adamw = AdamW::new().betas(BETAS[0], BETAS[1]).eps(EPS);
        let adamw =
            adamw.segments(&self.ends, &self.decays).rounding(self.rounding).seed(self.seed);
        adamw.lr_tensor(lr).grad_scale(factor).grad_norm(norm).run_in_place(
            &mut self.master,
            &self.gradients,
            &mut self.first_moments,
            &mut self.second_moments,
            &mut self.updates,
            self.working.as_mut().map(Tensor::view_mut),
        )
    }
}

fn working_type(settings: &Settings) -> Option<DType> {
    Some(settings.precision.dtype()).filter(|&dtype| dtype != DType::F32)
}

/// Fills a flat buffer of f32, with one parameter at a time on the host.
pub fn upload(
    sizes: &Sizes,
    flat: &mut Tensor,
    mut values: impl FnMut(&Parameter) -> anyhow::Result<Vec<f32>>,
) -> anyhow::Result<()> {
    for parameter in sizes.list() {
        let values = values(&parameter)?;
        flat.view_mut().narrow(0, parameter.range)?.copy_from_slice(&values)?;
    }
    Ok(())
}
