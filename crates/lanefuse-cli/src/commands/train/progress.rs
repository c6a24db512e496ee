//! Shows how a run goes: as a bar on a terminal, and else as a line now and then.

use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar};
use lanefuse_model::internals::train::{Metrics, Settings};

use crate::console;

const LINE_INTERVAL: Duration = Duration::from_secs(5);
/// The share of the newest step in the running mean of their times.
const NEWEST_SHARE: f32 = 0.1;

pub struct Progress {
    bar: ProgressBar,
    steps: u64,
    step_tokens: usize,
    /// The steps that this process has taken, and those of them that it skipped.
    taken: u64,
    pub skipped: u64,
    mean_seconds: f32,
    last_line: Instant,
}

impl Progress {
    pub fn new(settings: &Settings, first_step: u64) -> Self {
        Self {
            bar: console::step_bar(first_step, settings.steps),
            steps: settings.steps,
            step_tokens: settings.step_tokens(),
            taken: 0,
            skipped: 0,
            mean_seconds: 0.0,
            last_line: Instant::now(),
        }
    }

    pub fn show(&mut self, metrics: &Metrics) {
        let Metrics { step, loss, seconds, .. } = *metrics;
        let done = step + 1;
        // The first step compiles the kernels, so the mean begins anew with the second.
        let share = NEWEST_SHARE.max(1.0 / self.taken.max(1) as f32);
        self.mean_seconds += share * (seconds - self.mean_seconds);
        self.taken += 1;

        let speed = self.step_tokens as f32 / self.mean_seconds;
        let left = Duration::from_secs_f32(self.mean_seconds * (self.steps - done) as f32);
        let status = format!("loss {loss:.4}, {speed:.0} tokens/s, {:#} left", HumanDuration(left));
        let is_due = self.taken == 1 || self.last_line.elapsed() > LINE_INTERVAL;
        if self.bar.is_hidden() && (is_due || done == self.steps) {
            console::note(format_args!("[{done}/{}] {status}", self.steps));
            self.last_line = Instant::now();
        }
        self.bar.set_message(status);
        self.bar.set_position(done);

        if metrics.skipped {
            self.skipped += 1;
            let at = match metrics.loss_scale {
                1.0 => String::new(),
                scale => format!(" at a loss scale of {scale}"),
            };
            console::note(format_args!("step {step} is skipped: its gradient is not finite{at}"));
        }
        if let Some(val_loss) = metrics.val_loss {
            let steps = self.steps;
            console::note(format_args!("[{done}/{steps}] validation loss {val_loss:.4}"));
        }
    }
}
