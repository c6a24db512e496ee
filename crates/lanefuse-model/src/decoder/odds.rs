//! How likely each step's token was, and which others were.

use lanefuse::{DType, Device, Result, SoftmaxOutput, SoftmaxTopK, Tensor, ViewMut};

use crate::Candidate;

/// A token, and if they were asked for its odds.
pub struct Drawn {
    pub token: u32,
    pub logprob: Option<f32>,
    pub candidates: Vec<Candidate>,
}

/// Room on the device for the odds of a round of steps.
pub struct Odds {
    /// The candidates of each step.
    count: usize,
    of_drawn: Tensor,
    logprobs: Tensor,
    tokens: Tensor,
}

impl Odds {
    pub fn new(device: &Device, steps: usize, count: usize) -> Result<Self> {
        Ok(Self {
            count,
            of_drawn: Tensor::zeros(device, DType::F32, [steps])?,
            logprobs: Tensor::zeros(device, DType::F32, [steps, count])?,
            tokens: Tensor::zeros(device, DType::U32, [steps, count])?,
        })
    }

    /// Ranks a step's candidates, and gives the place for the log-probability of its token.
    pub fn rank(&mut self, step: usize, logits: &Tensor) -> Result<ViewMut<'_>> {
        if self.count > 0 {
            let [logprobs, tokens] = [&mut self.logprobs, &mut self.tokens]
                .map(|it| it.view_mut().narrow(0, step..=step));
            let op =
                SoftmaxTopK::new(self.count).output(SoftmaxOutput::Logprobs).index_type(DType::U32);
            op.run_into(logits, logprobs?, tokens?)?;
        }
        self.of_drawn.view_mut().narrow(0, step..=step)
    }

    /// Adds the odds to the tokens of the first steps.
    pub fn add_to(&self, steps: &mut [Drawn]) -> Result<()> {
        let (tokens, logprobs) = (self.tokens.to_vec()?, self.logprobs.to_vec()?);
        let mut candidates =
            tokens.into_iter().zip(logprobs).map(|(token, logprob)| Candidate { token, logprob });
        for (drawn, logprob) in steps.iter_mut().zip(self.of_drawn.to_vec()?) {
            drawn.logprob = Some(logprob);
            drawn.candidates.extend(candidates.by_ref().take(self.count));
        }
        Ok(())
    }
}
