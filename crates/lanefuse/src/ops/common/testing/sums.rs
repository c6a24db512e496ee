//! References for gradients that are sums of many terms.

use super::{HostTensor, Tolerance, compare};

/// Each element's sum, and the sum of its terms' sizes, which bounds its error.
pub(crate) struct Sums {
    totals: Vec<f64>,
    sizes: Vec<f64>,
}

impl Sums {
    /// Starts from `prior`, or else from `len` zeros.
    pub(crate) fn new(prior: Option<&HostTensor>, len: usize) -> Self {
        let totals = prior.map_or_else(|| vec![0.0; len], HostTensor::values);
        Self { sizes: totals.iter().map(|it| it.abs()).collect(), totals }
    }

    pub(crate) fn add(&mut self, at: usize, term: f64, size: f64) {
        self.totals[at] += term;
        self.sizes[at] += size;
    }

    /// Holds an output, if there is one, to within this share of the sizes.
    pub(crate) fn hold(
        &self,
        name: &str,
        got: Option<&HostTensor>,
        share: f64,
    ) -> Result<(), String> {
        let within = |at: usize| Tolerance { relative: 0.0, absolute: share * self.sizes[at] };
        got.map_or(Ok(()), |got| compare(name, got, &self.totals, within))
    }
}

/// A tensor that the op may lack, out of those that a judge is given.
pub(crate) fn optional(tensors: &[Option<HostTensor>], slot: usize) -> Option<&HostTensor> {
    tensors.get(slot)?.as_ref()
}
