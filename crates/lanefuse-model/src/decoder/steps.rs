//! Decode steps as graphs, each of which runs one token through the model and draws the next.
//!
//! Step i takes token i and position i from the device, and leaves token i + 1 there. So the host
//! queues a round of steps at a time, and waits only once for all of them.

use lanefuse::{DType, Device, Graph, Sample, Tensor};

use super::forward::{Length, Sequence, Step};
use super::odds::{Drawn, Odds};
use crate::{Error, Result};

pub struct Steps {
    graphs: Vec<Graph>,
    /// The tokens, and then their positions.
    state: Tensor,
    /// Whether each step had a distribution to draw from.
    valid: Tensor,
    odds: Option<Odds>,
}

impl Steps {
    /// Also runs one step, on a token at position 0 that a prompt overwrites, since nothing may be
    /// allocated during a capture.
    pub fn capture(
        device: &Device,
        sequence: &mut Sequence<'_>,
        sample: &Sample<'_>,
        count: usize,
        candidates: Option<usize>,
    ) -> Result<Self> {
        let mut state = Tensor::zeros(device, DType::U32, [2 * (count + 1)])?;
        let mut valid = Tensor::zeros(device, DType::U8, [count])?;
        let mut odds = candidates.map(|it| Odds::new(device, count, it)).transpose()?;
        let mut step = |at: usize| {
            let [tokens, positions] = state.view_mut().split_mut(0, [count + 1; 2])?;
            let [token, next] = tokens.narrow(0, at..at + 2)?.split_mut(0, [1, 1])?;
            let [position, length] = positions.narrow(0, at..at + 2)?.split_mut(0, [1, 1])?;
            sequence.advance(Step {
                tokens: token.view(),
                positions: position.view(),
                length: Length::OnDevice(length.view()),
            })?;
            sequence.predict(0)?;
            let logprob = odds.as_mut().map(|it| it.rank(at, &sequence.logits)).transpose()?;
            sample.clone().offsets(&length).run_into(
                &sequence.logits,
                next,
                valid.view_mut().narrow(0, at..=at)?,
                logprob,
            )
        };
        step(0)?;
        let graphs = (0..count).map(|at| device.capture(|| step(at))).collect::<Result<_, _>>()?;
        Ok(Self { graphs, state, valid, odds })
    }

    /// The token that follows a prompt of this length, whose logits the sequence has.
    pub fn first(
        &mut self,
        sequence: &Sequence<'_>,
        sample: &Sample<'_>,
        len: usize,
    ) -> Result<Vec<Result<Drawn>>> {
        let (token, valid) =
            (self.state.view_mut().narrow(0, 1..2)?, self.valid.view_mut().narrow(0, ..1)?);
        let logprob = self.odds.as_mut().map(|it| it.rank(0, &sequence.logits)).transpose()?;
        sample.clone().offset(len as u64).run_into(&sequence.logits, token, valid, logprob)?;
        self.results(len - 1, 1)
    }

    /// The tokens that follow `token` at `position`: a round of them, and at most `most`.
    pub fn run(&mut self, token: u32, position: usize, most: usize) -> Result<Vec<Result<Drawn>>> {
        let (places, count) = (self.graphs.len() + 1, self.graphs.len().min(most));
        let state: Vec<_> =
            std::iter::repeat_n(token, places).chain((position as u32..).take(places)).collect();
        self.state.view_mut().copy_from_slice(&state)?;
        self.graphs[..count].iter().try_for_each(Graph::replay)?;
        self.results(position, count)
    }

    /// Of so many steps, the first of which drew the token after the one at `position`.
    fn results(&self, position: usize, count: usize) -> Result<Vec<Result<Drawn>>> {
        let (state, valid) = (self.state.to_vec::<u32>()?, self.valid.to_vec::<u8>()?);
        let plain = |&token| Drawn { token, logprob: None, candidates: Vec::new() };
        let mut drawn: Vec<_> = state[1..=count].iter().map(plain).collect();
        self.odds.iter().try_for_each(|odds| odds.add_to(&mut drawn))?;
        let checked = |(at, it)| {
            if valid[at] == 0 { Err(Error::NotFinite { position: position + at }) } else { Ok(it) }
        };
        Ok(drawn.into_iter().enumerate().map(checked).collect())
    }
}
