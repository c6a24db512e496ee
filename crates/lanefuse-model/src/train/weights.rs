//! The weights as the passes read them. Every rank has them whole.

use std::ops::Range;

use lanefuse::{CopyTensor, DType, Device, Fill, Result, Tensor, View};

use super::gpt2::Sizes;
use super::share::{Piece, Share};

pub struct Weights {
    /// A flat buffer in the activations' type. In 16 bits it follows from the master weights, the
    /// seed and the number of updates.
    pub working: Tensor,
    /// This rank's pieces in f32, unless `working` is f32 itself.
    pub master: Option<Tensor>,
    /// The norms read f32, since it costs them nothing. If no rank has all of that, this has a row
    /// for each norm: its weight, then its bias.
    pub norms: Option<Tensor>,
    /// Where those rows are in a flat buffer.
    norm_places: Vec<Range<usize>>,
}

impl Weights {
    pub fn new(device: &Device, sizes: &Sizes, dtype: DType, share: &Share) -> Result<Self> {
        let (has_master, norm_places) = (dtype != DType::F32, sizes.norms());
        let zeros = |shape: &[usize]| Tensor::zeros(device, DType::F32, shape);
        let norms = || zeros(&[norm_places.len(), 2 * sizes.hidden]);
        Ok(Self {
            working: Tensor::zeros(device, dtype, [share.flat_len()])?,
            master: has_master.then(|| zeros(&[share.own_len()])).transpose()?,
            norms: (has_master && share.is_sharded).then(norms).transpose()?,
            norm_places,
        })
    }

    /// Each norm's weight and bias, end to end, in the order of the forward pass.
    pub fn norms(&self) -> Result<Vec<View<'_>>> {
        let norm = |(row, place): (usize, &Range<usize>)| match &self.norms {
            Some(table) => table.view().narrow(0, row..=row)?.reshape([place.len()]),
            None => self.master.as_ref().unwrap_or(&self.working).view().narrow(0, place.clone()),
        };
        self.norm_places.iter().enumerate().map(norm).collect()
    }

    /// Leaves this rank's part of the norms in their table, and zeros elsewhere. So the sum over
    /// the ranks is the whole table, exactly.
    pub fn contribute_norms(&mut self, pieces: &[Piece]) -> Result<()> {
        let (Some(table), Some(master)) = (&mut self.norms, &self.master) else { return Ok(()) };
        Fill::new(0.0).run_in_place(&mut *table)?;
        for (row, place) in self.norm_places.iter().enumerate() {
            for Piece { flat, own } in pieces {
                let (start, end) = (place.start.max(flat.start), place.end.min(flat.end));
                if start < end {
                    let within = |first: usize| first..first + (end - start);
                    let from = master.view().narrow(0, within(own.start + start - flat.start))?;
                    let to = table.view_mut().narrow(0, row..=row)?.reshape([place.len()])?;
                    CopyTensor::new().run_into(from, to.narrow(0, within(start - place.start))?)?;
                }
            }
        }
        Ok(())
    }
}
