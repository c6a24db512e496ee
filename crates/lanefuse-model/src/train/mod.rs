//! Trains GPT-2 with AdamW. This file is the course of a run; `begin` is what comes before its first
//! step, `engine` is one step on the device, and `gpt2::passes` the model's mathematics.

mod begin;
mod data;
mod engine;
mod gpt2;
mod keeper;
mod memory;
mod random;
mod run;
mod schedule;
mod settings;
mod share;
mod start;
mod state;
mod team;
mod tiktoken;
mod weights;

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::Result;
use tracing::info_span;

pub use self::begin::{Place, resumed_settings};
use self::data::{Batch, Data};
use self::engine::{Engine, Outcome};
use self::keeper::Keeper;
pub use self::memory::in_units;
pub use self::run::Metrics;
use self::run::checkpoint::Position;
use self::schedule::learning_rate;
pub use self::settings::{Precision, Preset, Schedule, Settings};
pub use self::team::{Team, Unanimous};
pub use self::tiktoken::Encoding;

/// Between checkpoints, unless the settings count steps.
const SAVE_INTERVAL: Duration = Duration::from_secs(5 * 60);

/// The sizes of a run.
#[derive(Debug, Clone, Copy)]
pub struct Summary {
    /// Of the model.
    pub parameters: usize,
    /// That are trained on.
    pub tokens: usize,
    /// That are held out.
    pub validation_tokens: usize,
    /// Of all tensors on a rank's device. The ops' scratch comes on top.
    pub bytes: usize,
    /// Of those, the moments and any master weights.
    pub optimiser_bytes: usize,
    /// The steps that were done before.
    pub first_step: u64,
}

/// One rank of a run that is ready for its next step.
pub struct Trainer<'t> {
    settings: Settings,
    summary: Summary,
    data: Data,
    /// The next one, which is read while the device works on the last.
    batch: Batch,
    engine: Engine,
    position: Position,
    keeper: Keeper,
    team: &'t mut Team,
}

impl Trainer<'_> {
    /// The sizes of the run.
    pub fn summary(&self) -> Summary {
        self.summary
    }

    /// Trains to the last step, or until `observe` breaks off on any rank. Either way the checkpoint
    /// and the model are written. The result is the number of steps that the run has then done.
    pub fn run(mut self, observe: impl FnMut(&Metrics) -> ControlFlow<()>) -> Result<u64> {
        self.train(observe).map_err(|error| {
            let whole = self.keeper.saved.map(|step| {
                format!(
                    "; the checkpoint after {step} steps is whole, and --resume continues from it"
                )
            });
            self.team.locate(memory::explain(error, self.summary.bytes), &whole.unwrap_or_default())
        })?;
        Ok(self.position.step)
    }

    fn train(&mut self, mut observe: impl FnMut(&Metrics) -> ControlFlow<()>) -> Result<()> {
        let Settings { steps, validation, validate_every, save_every, .. } = self.settings;
        let mut last_save = Instant::now();
        while self.position.step < steps {
            let mut metrics = self.step()?;
            let done = self.position.step;
            if validation > 0.0 && (done.is_multiple_of(validate_every) || done == steps) {
                metrics.val_loss = Some(self.validate()?);
            }
            // Signals and clocks differ between the ranks, so each has its say.
            let is_due = save_every
                .map_or(last_save.elapsed() > SAVE_INTERVAL, |it| done.is_multiple_of(it));
            let wish = self.keeper.log(&metrics).map(|()| (observe(&metrics).is_break(), is_due));
            let wishes = self.team.gather(wish)?;
            if wishes.iter().any(|&(stops, _)| stops) || done == steps {
                break;
            }
            if wishes.iter().any(|&(_, saves)| saves) {
                self.save()?;
                last_save = Instant::now();
            }
        }
        self.save()
    }

    fn step(&mut self) -> Result<Metrics> {
        let (_span, begun) = (info_span!("step").entered(), Instant::now());
        let Self { settings, engine, position, team, .. } = self;
        let (step, tokens) = (position.step, settings.step_tokens());
        let lr = learning_rate(settings, step) as f32;
        let loss_scale = position.loss_scale.map_or(1.0, |scale| scale.value);

        engine.begin_step(lr, loss_scale)?;
        for pass in 0..settings.accumulate {
            let is_last = pass + 1 == settings.accumulate;
            let ranks = team.communicator.as_mut().filter(|_| is_last);
            engine.add_gradients(&self.batch, pass == 0, ranks)?;
            if is_last {
                position.samples += settings.step_windows() as u64;
            }
            self.batch =
                self.data.training_batch(position.samples, (pass + 1) % settings.accumulate)?;
        }
        let Outcome { loss, grad_norm } = engine.update(team.communicator.as_mut())?;

        let skipped = !grad_norm.is_finite();
        position.step += 1;
        position.updates += u32::from(!skipped);
        position.loss_scale = position.loss_scale.map(|scale| scale.after_step(skipped));
        let seconds = begun.elapsed().as_secs_f32();
        Ok(Metrics {
            step,
            loss,
            grad_norm,
            lr,
            loss_scale,
            skipped,
            tokens: position.samples * settings.seq as u64,
            seconds,
            tokens_per_second: tokens as f32 / seconds,
            val_loss: None,
        })
    }

    fn validate(&mut self) -> Result<f32> {
        let _span = info_span!("validate").entered();
        let losses = self.data.validation_batches().map(|it| Ok(self.engine.total_loss(&it?)?));
        // As bits, since JSON has no NaN.
        let totals = self.team.gather(losses.sum::<Result<f64>>().map(f64::to_bits))?;
        let total: f64 = totals.into_iter().map(f64::from_bits).sum();
        Ok((total / self.data.validation_targets() as f64) as f32)
    }

    fn save(&mut self) -> Result<()> {
        let _span = info_span!("checkpoint").entered();
        self.keeper.save(&mut self.engine.state, &self.position, self.team)
    }
}
