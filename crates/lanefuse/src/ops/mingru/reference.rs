//! The ops' definitions, written plainly, for one channel of one sequence.

/// The inputs at one step.
#[derive(Clone, Copy)]
pub(super) struct Step {
    pub(super) a: f64,
    pub(super) b: f64,
    /// Infinite in the form without `x`.
    pub(super) p: f64,
    pub(super) x: f64,
    pub(super) is_reset: bool,
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

impl Step {
    fn g(&self) -> f64 {
        if self.a >= 0.0 { self.a + 0.5 } else { sigmoid(self.a) }
    }

    fn after_reset(&self, value: f64) -> f64 {
        if self.is_reset { 0.0 } else { value }
    }

    pub(super) fn y(&self, h: f64) -> f64 {
        let s = sigmoid(self.p);
        s * h + (1.0 - s) * self.x
    }
}

/// h before each step and its reset, and then after the last.
pub(super) fn states(steps: &[Step], state: f64) -> Vec<f64> {
    let mut states = vec![state];
    for (t, step) in steps.iter().enumerate() {
        let z = sigmoid(step.b);
        states.push((1.0 - z) * step.after_reset(states[t]) + z * step.g());
    }
    states
}

/// The gradients of a, b, p and x at each step, and that of the state.
pub(super) fn gradients(
    steps: &[Step],
    states: &[f64],
    grad_y: &[f64],
    grad_final_state: f64,
) -> (Vec<[f64; 4]>, f64) {
    let (mut gradients, mut carry) = (vec![[0.0; 4]; steps.len()], grad_final_state);
    for (t, step) in steps.iter().enumerate().rev() {
        let (g, z, s) = (step.g(), sigmoid(step.b), sigmoid(step.p));
        let grad_h = carry + grad_y[t] * s;
        gradients[t] = [
            grad_h * z * if step.a >= 0.0 { 1.0 } else { g * (1.0 - g) },
            grad_h * (g - step.after_reset(states[t])) * z * (1.0 - z),
            grad_y[t] * (states[t + 1] - step.x) * s * (1.0 - s),
            grad_y[t] * (1.0 - s),
        ];
        carry = step.after_reset(grad_h * (1.0 - z));
    }
    (gradients, carry)
}
