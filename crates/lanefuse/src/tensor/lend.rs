//! Work on a second stream, which has its tensors to itself until it is waited for.

use std::fmt;

use super::buffer::Event;
use super::{Device, Tensor, View, ViewMut};
use crate::error::{Error, Result};

const CURE: &str = "do so before or after the capture";

/// Tensors that [`Device::submit`] has lent to another stream.
#[must_use = "`wait` gives the tensors back"]
pub struct Pending<const N: usize> {
    /// `None` once they are given back.
    tensors: Option<[Tensor; N]>,
    borrower: Device,
    /// The end of the borrower's work, unless that could not be marked.
    done: Option<Event>,
}

impl Device {
    /// Lends `tensors` from other streams of the same hardware to this one, for the ops in `work`.
    ///
    /// Those ops come after all that is queued on the tensors' own streams, and on a GPU run beside
    /// what is queued there next. A tensor that a [`Graph`](crate::Graph) holds cannot be lent. On an
    /// error the tensors are dropped. Other threads' ops on this stream wait until `work` returns.
    ///
    /// ```
    /// use lanefuse::{Add, Device, Tensor};
    ///
    /// let device = Device::auto()?;
    /// let a = Tensor::from_slice(&device, &[1.0f32, 2.0], [2])?;
    /// let b = Tensor::from_slice(&device, &[10.0f32, 20.0], [2])?;
    /// let pending = device.new_stream()?.submit([a, b], |[a, b]| Add::new().run_in_place(a, &b))?;
    /// // Work queued on `device` here overlaps the sum.
    /// let [a, _b] = pending.wait()?;
    /// assert_eq!(a.to_vec::<f32>()?, [11.0, 22.0]);
    /// # Ok::<(), lanefuse::Error>(())
    /// ```
    pub fn submit<const N: usize>(
        &self,
        tensors: [Tensor; N],
        work: impl FnOnce([ViewMut<'_>; N]) -> Result<()>,
    ) -> Result<Pending<N>> {
        tensors.iter().try_for_each(|tensor| self.follow_owner_of(tensor))?;
        let mut pending = Pending { tensors: None, borrower: self.clone(), done: None };
        let tensors = pending.tensors.insert(tensors);
        let turn = self.turn();
        turn.refuse_in_capture("borrow tensors", CURE)?;
        let queued = work(tensors.each_ref().map(|it| ViewMut(View { device: self, ..it.view() })));
        pending.done = Some(Event::record(turn.stream)?);
        drop(turn);
        queued.map(|()| pending)
    }

    /// Puts this stream's later work after all that may have used `tensor`.
    fn follow_owner_of(&self, tensor: &Tensor) -> Result<()> {
        let wrong = |expected, given| Err(Error::argument("submit", "tensors", expected, given));
        if !tensor.device().runs_on(self.backend()) {
            return wrong(format!("tensors on {self}"), format!("{tensor:?}"));
        }
        // A replay could reach the tensor from its own stream at any time.
        if tensor.view().owner.may_be_in_a_graph() {
            return wrong("tensors that no graph holds".into(), format!("{tensor:?}"));
        }
        let queued = {
            let owner = tensor.device().turn();
            owner.refuse_in_capture("lend a tensor", CURE)?;
            Event::record(owner.stream)?
        };
        self.follow(&queued)
    }

    fn follow(&self, event: &Event) -> Result<()> {
        let turn = self.turn();
        turn.refuse_in_capture("wait for another stream", CURE)?;
        event.precede(turn.stream)
    }
}

impl<const N: usize> Pending<N> {
    /// Gives the tensors back. Their own streams wait for the lent work; the host does not.
    pub fn wait(mut self) -> Result<[Tensor; N]> {
        self.rejoin()?;
        Ok(self.tensors.take().expect("only `wait` takes the tensors"))
    }

    fn rejoin(&self) -> Result<()> {
        let Some(done) = &self.done else { return self.borrower.synchronize() };
        let mut owners = self.tensors.iter().flatten().map(Tensor::device);
        // A stream that is being captured cannot wait, so the host does so in its place.
        owners.try_for_each(|owner| owner.follow(done)).or_else(|_| done.wait_since(done).map(drop))
    }
}

impl<const N: usize> Drop for Pending<N> {
    fn drop(&mut self) {
        if self.tensors.is_some() && self.rejoin().is_err() {
            // The other stream may still be using them, so they must never be freed.
            std::mem::forget(self.tensors.take());
        }
    }
}

impl<const N: usize> fmt::Debug for Pending<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pending({N} tensors on {:?})", self.borrower)
    }
}
