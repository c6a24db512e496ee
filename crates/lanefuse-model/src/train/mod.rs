//! Trains GPT-2 with AdamW. This file is the course of a run; `engine` is one step on the device,
//! and `gpt2::passes` the model's mathematics.

mod data;
mod engine;
mod gpt2;
mod memory;
mod random;
mod run;
mod schedule;
mod settings;
mod start;
mod state;
mod tiktoken;

use std::ops::ControlFlow;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use lanefuse::Device;
use tracing::info_span;

use self::data::{Batch, Data};
use self::engine::{Engine, Outcome};
use self::memory::Memory;
pub use self::memory::in_units;
pub use self::run::Metrics;
use self::run::checkpoint::{self, Position};
use self::run::{Contents, Folder, Log, Record};
use self::schedule::{LossScale, learning_rate};
pub use self::settings::{Precision, Preset, Schedule, Settings};
use self::start::Start;
use self::state::upload;
pub use self::tiktoken::Encoding;
use crate::Download;

/// Between checkpoints, unless the settings count steps.
const SAVE_INTERVAL: Duration = Duration::from_secs(5 * 60);

/// Where a run takes place.
pub struct Place<'a> {
    /// What computes.
    pub device: &'a Device,
    /// The bytes of its own memory, if it has any.
    pub capacity: Option<usize>,
    /// The run's folder.
    pub out: &'a Path,
    /// Whether a run that is in the folder may be continued.
    pub resume: bool,
    /// What the trained model is to continue. It is checked now, rather than hours later.
    pub prompt: Option<&'a str>,
}

/// The sizes of a run.
#[derive(Debug, Clone, Copy)]
pub struct Summary {
    /// Of the model.
    pub parameters: usize,
    /// That are trained on.
    pub tokens: usize,
    /// That are held out.
    pub validation_tokens: usize,
    /// Of all tensors on the device. The ops' scratch comes on top.
    pub bytes: usize,
    /// The steps that were done before.
    pub first_step: u64,
}

/// A run that is ready for its next step.
pub struct Trainer {
    settings: Settings,
    summary: Summary,
    data: Data,
    /// The next one, which is read while the device works on the last.
    batch: Batch,
    engine: Engine,
    position: Position,
    folder: Folder,
    log: Log,
    /// The step that the checkpoint holds, if there is one.
    saved: Option<u64>,
}

/// The settings of the run in a folder, if it has one. That may have ended before its first step.
pub fn settings_in(out: &Path) -> Result<Option<Settings>> {
    Contents::of(out, true)?;
    Ok(Record::read(out)?.map(|record| record.settings))
}

impl Trainer {
    /// Begins a run, or resumes one. No file of it is changed before all has been checked.
    pub fn start(
        Place { device, capacity, out, resume, prompt }: Place,
        settings: Settings,
        progress: &mut dyn FnMut(Download),
    ) -> Result<Self> {
        // What is quick to check comes before the download and the data.
        let contents = Contents::of(out, resume)?;
        settings.check()?;
        contents.check_settings(&settings)?;
        let start = Start::open(&settings, contents.has_checkpoint().then_some(out), progress)?;
        let sizes = start.sizes;
        if let Some(prompt) = prompt {
            let (tokens, most) =
                (start.encode(prompt).context("cannot use --sample")?.len(), sizes.context - 1);
            ensure!(tokens <= most, "--sample has {tokens} tokens; shorten it to {most}");
        }
        let data = Data::open(&settings, &|text| start.encode(text), sizes.vocabulary)?;
        let memory = Memory { device, capacity, sizes: &sizes, settings: &settings };
        let bytes = memory.needed();

        // Another process may have been at the folder until now.
        let folder = Folder::claim(out)?;
        let contents = Contents::of(out, resume)?;
        contents.check_settings(&settings)?;
        contents.check_data(data.fingerprint())?;

        memory.check()?;
        let engine = Engine::new(device, sizes, &settings);
        let mut engine = engine.map_err(|error| memory::explain(error.into(), bytes))?;
        let position = if contents.has_checkpoint() {
            checkpoint::restore(&folder, &mut engine.state)?
        } else {
            upload(&sizes, &mut engine.state.master, start.weights(settings.seed)?)?;
            let loss_scale = LossScale::new(settings.precision);
            Position { step: 0, updates: 0, samples: 0, loss_scale }
        };
        engine.state.settle(position.updates)?;
        let (first_step, steps) = (position.step, settings.steps);
        ensure!(first_step <= steps, "--steps is {steps}, but the run has done {first_step}");

        Record::new(&settings, data.fingerprint()).write(&folder)?;
        if !contents.has_checkpoint() {
            folder.clear()?;
            start.files()?.iter().try_for_each(|(name, text)| folder.write_text(name, text))?;
        }
        Ok(Self {
            summary: Summary {
                parameters: sizes.list().iter().map(|it| it.range.len()).sum(),
                tokens: data.split,
                validation_tokens: data.fingerprint().tokens - data.split,
                bytes,
                first_step,
            },
            batch: data.training_batch(position.samples)?,
            log: Log::open(&folder, first_step)?,
            saved: contents.has_checkpoint().then_some(first_step),
            settings,
            data,
            engine,
            position,
            folder,
        })
    }

    /// The sizes of the run.
    pub fn summary(&self) -> Summary {
        self.summary
    }

    /// Trains to the last step, or until `observe` breaks off. Either way the checkpoint and the
    /// model are written. The result is the number of steps that the run has then done.
    pub fn run(mut self, observe: impl FnMut(&Metrics) -> ControlFlow<()>) -> Result<u64> {
        self.train(observe).map_err(|error| match self.saved {
            Some(step) => anyhow!(
                "{:#}; the checkpoint after {step} steps is whole, and --resume continues from it",
                memory::explain(error, self.summary.bytes)
            ),
            None => memory::explain(error, self.summary.bytes),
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
            self.log.append(&metrics)?;
            if observe(&metrics).is_break() || done == steps {
                break;
            }
            if save_every.map_or(last_save.elapsed() > SAVE_INTERVAL, |it| done.is_multiple_of(it))
            {
                self.save()?;
                last_save = Instant::now();
            }
        }
        self.save()
    }

    fn step(&mut self) -> Result<Metrics> {
        let (_span, begun) = (info_span!("step").entered(), Instant::now());
        let Self { settings, engine, position, .. } = self;
        let (step, tokens) = (position.step, settings.step_tokens());
        let lr = learning_rate(settings, step) as f32;
        let loss_scale = position.loss_scale.map_or(1.0, |scale| scale.value);

        engine.begin_step(lr, loss_scale)?;
        for pass in 0..settings.accumulate {
            engine.add_gradients(&self.batch, pass == 0)?;
            position.samples += settings.batch as u64;
            self.batch = self.data.training_batch(position.samples)?;
        }
        let Outcome { loss, grad_norm } = engine.update()?;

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
        let mut total = 0.0;
        for batch in self.data.validation_batches() {
            total += self.engine.total_loss(&batch?)?;
        }
        Ok((total / self.data.validation_targets() as f64) as f32)
    }

    fn save(&mut self) -> Result<()> {
        let _span = info_span!("checkpoint").entered();
        if self.saved != Some(self.position.step) {
            self.log.sync()?;
            checkpoint::save(&self.folder, &self.engine.state, &self.position)?;
            self.saved = Some(self.position.step);
        }
        checkpoint::export(&self.folder, &self.engine.state)
    }
}
