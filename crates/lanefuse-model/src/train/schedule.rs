//! The two numbers that change from step to step: the learning rate and the loss scale.

use std::f64::consts::PI;

use serde::{Deserialize, Serialize};

use super::settings::{Precision, Schedule, Settings};

/// The share of the learning rate that the cosine ends at.
const FINAL_SHARE: f64 = 0.1;

/// As PyTorch's `GradScaler`.
const FIRST_SCALE: f32 = 65536.0;
const STEPS_BEFORE_GROWTH: u32 = 2000;
/// So that a long series of skipped steps cannot drive the scale to 0, nor of zero gradients to inf.
const SCALES: [f32; 2] = [1.0 / FIRST_SCALE, FIRST_SCALE * FIRST_SCALE];

pub fn learning_rate(settings: &Settings, step: u64) -> f64 {
    let Settings { lr, warmup, steps, schedule, .. } = *settings;
    if step < warmup {
        return lr * (step + 1) as f64 / warmup as f64;
    }
    match schedule {
        Schedule::Constant => lr,
        Schedule::Cosine => {
            let angle = PI * (step - warmup) as f64 / (steps - warmup) as f64;
            lr * (FINAL_SHARE + (1.0 - FINAL_SHARE) * (1.0 + angle.cos()) / 2.0)
        }
    }
}

/// Multiplies the loss, so that small gradients survive in f16.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct LossScale {
    pub value: f32,
    /// Since it last changed.
    good_steps: u32,
}

impl LossScale {
    /// Only f16 needs one.
    pub fn new(precision: Precision) -> Option<Self> {
        (precision == Precision::F16).then_some(Self { value: FIRST_SCALE, good_steps: 0 })
    }

    pub fn after_step(self, has_overflowed: bool) -> Self {
        let factor = match has_overflowed {
            true => 0.5,
            false if self.good_steps >= STEPS_BEFORE_GROWTH - 1 => 2.0,
            false => return Self { good_steps: self.good_steps + 1, ..self },
        };
        Self { value: (self.value * factor).clamp(SCALES[0], SCALES[1]), good_steps: 0 }
    }
}

#[test]
fn the_loss_scale_halves_at_once_and_doubles_slowly() {
    let after = |scale: LossScale, steps, has_overflowed| {
        (0..steps).fold(scale, |scale, _| scale.after_step(has_overflowed))
    };
    let nearly_grown = after(LossScale::new(Precision::F16).unwrap(), 1999, false);
    assert_eq!(nearly_grown.value, 65536.0);
    assert_eq!(after(nearly_grown, 1, false).value, 131072.0);
    assert_eq!(after(after(nearly_grown, 1, true), 1999, false).value, 32768.0);
    assert!(after(nearly_grown, 1000, true).value.recip().is_finite());
    assert_eq!(LossScale::new(Precision::Bf16), None);
}
