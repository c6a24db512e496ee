//! Runs the reference on whole tensors, and holds outputs to it.

use super::reference::{self, Step};
use super::{COMBINED, Problem, RESETS, STATE, X, backward, forward};
use crate::dispatch::Spec;
use crate::ops::common::testing::{HostTensor, Judge, Tolerance, compare, required};

/// Relative, and as much again absolutely, since terms cancel.
const TOLERANCE: f64 = 2e-5;
/// Where a channel's h grows beyond this, its gradients' terms and their absolute tolerance do too.
const ORDINARY_STATE: f64 = 10.0;

/// One channel of one sequence.
pub(super) struct Channel {
    batch: usize,
    channel: usize,
    steps: Vec<Step>,
    pub(super) states: Vec<f64>,
}

/// By sequence, and within it by channel. `state` has the states first in each of its sequences.
pub(super) fn channels(
    [batch, steps, channels]: [usize; 3],
    inputs: &[Option<HostTensor>],
    state: Option<&HostTensor>,
) -> Vec<Channel> {
    let combined = required(inputs, COMBINED).values();
    let [x, resets] = [X, RESETS].map(|slot| inputs[slot].as_ref().map(HostTensor::values));
    let state = state.map(HostTensor::values);
    let parts = 2 + usize::from(x.is_some());
    let channel = |(sequence, channel): (usize, usize)| {
        let step = |row: usize| {
            let part = |part| combined[(row * parts + part) * channels + channel];
            let (p, x) = match &x {
                Some(x) => (part(2), x[row * channels + channel]),
                None => (f64::INFINITY, 0.0),
            };
            let is_reset = resets.as_ref().is_some_and(|resets| resets[row] != 0.0);
            Step { a: part(0), b: part(1), p, x, is_reset }
        };
        let steps: Vec<_> = (sequence * steps..(sequence + 1) * steps).map(step).collect();
        let state = state.as_ref().map_or(0.0, |it| it[sequence * (it.len() / batch) + channel]);
        Channel { batch: sequence, channel, states: reference::states(&steps, state), steps }
    };
    (0..batch * channels).map(|at| (at / channels, at % channels)).map(channel).collect()
}

/// An output `[B, rows, H]`, as the reference has it.
struct Expected {
    slot: usize,
    rows: usize,
    channels: usize,
    values: Vec<f64>,
}

impl Expected {
    fn new(problem: &Problem, slot: usize, rows: usize) -> Self {
        let values = vec![0.0; problem.batch * rows * problem.channels];
        Self { slot, rows, channels: problem.channels, values }
    }

    fn fill(&mut self, of: &Channel, values: impl IntoIterator<Item = f64>) {
        for (row, value) in values.into_iter().take(self.rows).enumerate() {
            self.values[(of.batch * self.rows + row) * self.channels + of.channel] = value;
        }
    }
}

/// `scales` multiplies each channel's absolute tolerance.
fn judge(spec: &'static Spec, all: [Expected; 3], scales: Vec<f64>) -> Judge {
    Box::new(move |outputs| {
        all.iter().try_for_each(|Expected { slot, rows, channels, values }| {
            let Some(got) = &outputs[*slot] else { return Ok(()) };
            compare(spec.tensors[*slot].name, got, values, |at| {
                let scale = scales[at / (rows * channels) * channels + at % channels];
                Tolerance { relative: TOLERANCE, absolute: TOLERANCE * scale }
            })
        })
    })
}

fn sizes(problem: &Problem) -> [usize; 3] {
    [problem.batch, problem.steps, problem.channels]
}

pub(super) fn of_forward(
    spec: &'static Spec,
    problem: &Problem,
    inputs: &[Option<HostTensor>],
) -> Judge {
    let Problem { steps, interval, .. } = *problem;
    let mut y = Expected::new(problem, forward::Y, steps);
    let mut final_state = Expected::new(problem, forward::FINAL_STATE, 1);
    let mut checkpoints = Expected::new(problem, forward::CHECKPOINTS, steps.div_ceil(interval));
    let channels = channels(sizes(problem), inputs, inputs[STATE].as_ref());
    for it in &channels {
        y.fill(it, it.steps.iter().zip(&it.states[1..]).map(|(step, &h)| step.y(h)));
        final_state.fill(it, [it.states[steps]]);
        checkpoints.fill(it, it.states.iter().copied().step_by(interval));
    }
    judge(spec, [y, final_state, checkpoints], vec![1.0; channels.len()])
}

pub(super) fn of_backward(
    spec: &'static Spec,
    problem: &Problem,
    inputs: &[Option<HostTensor>],
) -> Judge {
    let (steps, width, parts) = (problem.steps, problem.channels, problem.parts());
    let mut grad_combined = Expected::new(problem, backward::GRAD_COMBINED, steps * parts);
    let mut grad_x = Expected::new(problem, backward::GRAD_X, steps);
    let mut grad_state = Expected::new(problem, backward::GRAD_STATE, 1);
    let grad_y = required(inputs, backward::GRAD_Y).values();
    let grad_final_state = inputs[backward::GRAD_FINAL_STATE].as_ref().map(HostTensor::values);
    let state = &inputs[if problem.has_checkpoints { backward::CHECKPOINTS } else { STATE }];

    let mut scales = Vec::new();
    for (at, it) in channels(sizes(problem), inputs, state.as_ref()).iter().enumerate() {
        let rows = it.batch * steps..(it.batch + 1) * steps;
        let grad_y: Vec<_> = rows.map(|row| grad_y[row * width + it.channel]).collect();
        let carry = grad_final_state.as_ref().map_or(0.0, |values| values[at]);
        let (gradients, carry) = reference::gradients(&it.steps, &it.states, &grad_y, carry);
        grad_combined.fill(it, gradients.iter().flat_map(|of| &of[..parts]).copied());
        grad_x.fill(it, gradients.iter().map(|&[.., x]| x));
        grad_state.fill(it, [carry]);
        scales.push(it.states.iter().fold(1.0, |most, h| (h.abs() / ORDINARY_STATE).max(most)));
    }
    judge(spec, [grad_combined, grad_x, grad_state], scales)
}
