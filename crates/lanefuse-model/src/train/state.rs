//! The weights, their gradients and AdamW's moments. A flat buffer has all parameters in their
//! order. With `--zero 1`, a rank has the optimiser's part only for its own pieces.

use lanefuse::{
    AdamW, Communicator, CopyTensor, DType, Device, Reduction, Result, Rounding, Tensor, View,
};

use super::gpt2::{Parameter, Sizes};
use super::settings::{Precision, Settings};
use super::share::{Piece, Share};
use super::weights::Weights;

const BETAS: [f32; 2] = [0.9, 0.95];
const EPS: f32 = 1e-8;

pub struct State {
    pub sizes: Sizes,
    pub share: Share,
    pub weights: Weights,
    /// Flat. Between steps it is free, and serves to move a [`Part`] as a whole.
    pub gradients: Tensor,
    first_moments: Tensor,
    second_moments: Tensor,
    /// How many there have been, once for each piece. A skipped step is none.
    updates: Tensor,
    /// Where each parameter ends, and its weight decay.
    ends: Tensor,
    decays: Tensor,
    rounding: Rounding,
    seed: u64,
}

/// What the optimiser keeps for each parameter, in f32.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Master,
    FirstMoments,
    SecondMoments,
}

impl Part {
    pub const ALL: [Self; 3] = [Self::Master, Self::FirstMoments, Self::SecondMoments];
}

impl State {
    /// All zeros, which the padding stays for ever.
    pub fn new(device: &Device, sizes: Sizes, settings: &Settings, rank: usize) -> Result<Self> {
        let share = share_of(&sizes, settings, rank);
        let zeros = |len| Tensor::zeros(device, DType::F32, [len]);
        let segment = |it: &Parameter| {
            let decay = if it.shape.len() >= 2 { settings.weight_decay as f32 } else { 0.0 };
            ((it.range.start + it.padded_len()) as i64, decay)
        };
        let (ends, decays): (Vec<_>, Vec<_>) = sizes.list().iter().map(segment).unzip();
        let is_bf16 = settings.precision == Precision::Bf16;
        Ok(Self {
            sizes,
            weights: Weights::new(device, &sizes, settings.precision.dtype(), &share)?,
            gradients: zeros(share.flat_len())?,
            first_moments: zeros(share.own_len())?,
            second_moments: zeros(share.own_len())?,
            updates: Tensor::zeros(device, DType::U32, [share.pieces.len()])?,
            ends: Tensor::from_slice(device, &ends, [ends.len()])?,
            decays: Tensor::from_slice(device, &decays, [decays.len()])?,
            rounding: if is_bf16 { Rounding::Stochastic } else { Rounding::Nearest },
            seed: settings.seed,
            share,
        })
    }

    /// On rank 0, whose share is the largest.
    pub fn bytes(sizes: &Sizes, settings: &Settings) -> usize {
        let each = DType::F32.size() + settings.precision.dtype().size();
        share_of(sizes, settings, 0).flat_len() * each + Self::optimiser_bytes(sizes, settings)
    }

    /// Of those, the moments and the master weights that are apart from the working ones.
    pub fn optimiser_bytes(sizes: &Sizes, settings: &Settings) -> usize {
        let buffers = if settings.precision == Precision::F32 { 2 } else { 3 };
        share_of(sizes, settings, 0).own_len() * buffers * DType::F32.size()
    }

    /// Steps along the gradients times `factor`, unless their `norm` is not finite. With shards,
    /// [`spread`](Self::spread) must follow.
    pub fn update(&mut self, lr: View, factor: View, norm: View) -> Result<()> {
        let adamw = AdamW::new().betas(BETAS[0], BETAS[1]).eps(EPS);
        let adamw =
            adamw.segments(&self.ends, &self.decays).rounding(self.rounding).seed(self.seed);
        let adamw = adamw.lr_tensor(lr).grad_scale_tensor(factor).grad_norm(norm);
        for (index, Piece { flat, own }) in self.share.pieces.iter().enumerate() {
            let working = self.weights.working.view_mut().narrow(0, flat.clone())?;
            let (master, working) = match &mut self.weights.master {
                Some(master) => (master.view_mut().narrow(0, own.clone())?, Some(working)),
                None => (working, None),
            };
            adamw.clone().offset(flat.start as u64).run_in_place(
                master,
                self.gradients.view().narrow(0, flat.clone())?,
                self.first_moments.view_mut().narrow(0, own.clone())?,
                self.second_moments.view_mut().narrow(0, own.clone())?,
                self.updates.view_mut().narrow(0, index..=index)?.reshape([])?,
                working,
            )?;
        }
        self.weights.contribute_norms(&self.share.pieces)
    }

    /// Gives every rank the weights that the others have updated.
    pub fn spread(&mut self, ranks: &mut Communicator) -> Result<()> {
        let Weights { working, norms, .. } = &mut self.weights;
        let buckets = self.share.buckets(working)?;
        ranks.overlap(|collectives| {
            buckets.into_iter().try_for_each(|bucket| collectives.all_gather(bucket))?;
            norms.iter_mut().try_for_each(|table| collectives.all_reduce(table, Reduction::Sum))
        })
    }

    /// A part as a flat buffer. All ranks must ask for it together.
    pub fn assemble(&mut self, part: Part, ranks: Option<&mut Communicator>) -> Result<&Tensor> {
        let own = match (part, &self.weights.master) {
            (Part::Master, None) => return Ok(&self.weights.working),
            (Part::Master, Some(master)) => master,
            (Part::FirstMoments, _) => &self.first_moments,
            (Part::SecondMoments, _) => &self.second_moments,
        };
        let Some(ranks) = ranks.filter(|_| self.share.is_sharded) else { return Ok(own) };
        for piece in &self.share.pieces {
            let to = self.gradients.view_mut().narrow(0, piece.flat.clone())?;
            CopyTensor::new().run_into(own.view().narrow(0, piece.own.clone())?, to)?;
        }
        self.share
            .buckets(&mut self.gradients)?
            .into_iter()
            .try_for_each(|it| ranks.all_gather(it))?;
        ranks.synchronize().map(|()| &self.gradients)
    }

    /// Takes a part from rank 0's `gradients`, and makes what follows from it as so many `updates`
    /// would have left that. All ranks must call it together.
    pub fn adopt(
        &mut self,
        part: Part,
        updates: u32,
        mut ranks: Option<&mut Communicator>,
    ) -> Result<()> {
        if let Some(ranks) = &mut ranks {
            ranks.broadcast(&mut self.gradients, 0)?;
        }
        let own = match part {
            Part::Master => self.weights.master.as_mut(),
            Part::FirstMoments => Some(&mut self.first_moments),
            Part::SecondMoments => Some(&mut self.second_moments),
        };
        if let Some(own) = own {
            for piece in &self.share.pieces {
                let from = self.gradients.view().narrow(0, piece.flat.clone())?;
                CopyTensor::new().run_into(from, own.view_mut().narrow(0, piece.own.clone())?)?;
            }
        }
        if part != Part::Master {
            return Ok(());
        }
        self.updates.view_mut().copy_from_slice(&vec![updates; self.share.pieces.len()])?;
        let copy = CopyTensor::new().rounding(self.rounding).seed(self.seed).step(updates.into());
        copy.run_into(&self.gradients, &mut self.weights.working)?;
        self.weights.contribute_norms(&self.share.pieces)?;
        match (ranks, &mut self.weights.norms) {
            (Some(ranks), Some(table)) => ranks.all_reduce(table, Reduction::Sum),
            _ => Ok(()),
        }
    }

    /// Fills `gradients` for [`adopt`](Self::adopt), with one parameter at a time on the host.
    pub fn upload(
        &mut self,
        mut values: impl FnMut(&Parameter) -> anyhow::Result<Vec<f32>>,
    ) -> anyhow::Result<()> {
        for parameter in self.sizes.list() {
            let values = values(&parameter)?;
            self.gradients.view_mut().narrow(0, parameter.range)?.copy_from_slice(&values)?;
        }
        Ok(())
    }
}

fn share_of(sizes: &Sizes, settings: &Settings, rank: usize) -> Share {
    Share::new(sizes, (settings.zero > 0 && settings.ranks > 1).then_some([rank, settings.ranks]))
}
