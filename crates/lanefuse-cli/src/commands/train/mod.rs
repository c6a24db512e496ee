//! `lanefuse train`

mod flags;
mod progress;
mod signals;

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::builder::NonEmptyStringValueParser;
use indicatif::HumanCount;
use lanefuse::Device;
use lanefuse::internals::device_info;
use lanefuse_model::internals::train::{Place, Settings, Summary, Trainer, in_units, settings_in};
use lanefuse_model::{Generate, Pretrained};

use self::progress::Progress;
use self::signals::Stop;
use crate::console;

const SAMPLE_TOKENS: usize = 200;
const SAMPLE_TEMPERATURE: f32 = 0.7;

#[derive(clap::Args)]
pub struct Train {
    /// The run's folder, for its metrics, its checkpoint and the model
    #[arg(long, value_name = "DIR")]
    out: PathBuf,

    /// Continue the run in DIR with its own settings, or begin it if there is none
    #[arg(long)]
    resume: bool,

    #[command(flatten)]
    flags: flags::Flags,

    /// At the end, print how the model continues this text
    #[arg(long, value_name = "PROMPT", value_parser = NonEmptyStringValueParser::new())]
    sample: Option<String>,
}

impl Train {
    pub fn execute(self) -> Result<()> {
        let Self { out, resume, flags, sample } = self;
        let device = Device::auto()?;
        let resumed = if resume { settings_in(&out)? } else { None };
        let settings = flags.settings(resumed, &device)?;
        let capacity = device_info(&device).memory;
        let place =
            Place { device: &device, capacity, out: &out, resume, prompt: sample.as_deref() };
        let trainer =
            console::with_downloads(|progress| Trainer::start(place, settings.clone(), progress))?;
        let summary = trainer.summary();
        announce(&summary, &settings, &device, resume);

        let stop = Stop::listen()?;
        let mut progress = Progress::new(&settings, summary.first_step);
        let done = trainer.run(|metrics| {
            progress.show(metrics);
            if stop.is_asked() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        let skipped = progress.skipped;
        drop(progress);
        if skipped > 0 {
            let taken = done - summary.first_step;
            console::note(format_args!("note: {skipped} of {taken} steps were skipped"));
        }
        console::note(format_args!("the model after {done} steps is in {}", out.display()));
        if stop.is_asked() {
            console::note("stopped by a signal; --resume continues");
            stop.obey()?;
        }
        let show = |prompt: String| print_sample(&out, &prompt, &settings, &device);
        sample.map_or(Ok(()), show).context("cannot make the sample")
    }
}

fn announce(summary: &Summary, settings: &Settings, device: &Device, resume: bool) {
    let Summary { parameters, tokens, validation_tokens, bytes, first_step } = *summary;
    console::note(format_args!(
        "{} parameters in {} on {}, with {} of tensors",
        HumanCount(parameters as u64),
        settings.precision.dtype(),
        super::describe(device),
        in_units(bytes)
    ));
    let (steps, step_tokens) = (settings.steps, settings.step_tokens());
    console::note(format_args!(
        "{steps} steps of {step_tokens} tokens: {:.2} epochs of {}, with {} held out",
        steps as f64 * step_tokens as f64 / tokens as f64,
        HumanCount(tokens as u64),
        HumanCount(validation_tokens as u64)
    ));
    match first_step {
        0 if resume => console::note("there is no checkpoint yet, so the run begins at step 0"),
        0 => {}
        _ => console::note(format_args!("resuming after {first_step} steps")),
    }
    if cfg!(debug_assertions) {
        console::note("note: this is a debug build; one made with `--release` is faster");
    }
}

/// It reads the files that were written, as `generate` would.
fn print_sample(out: &Path, prompt: &str, settings: &Settings, device: &Device) -> Result<()> {
    let pretrained = Pretrained::open(out)?;
    let ids = pretrained.tokenizer()?.encode(prompt)?;
    // A new model has learned no position beyond a window's.
    let room = if settings.init.is_some() { pretrained.context() } else { settings.seq };
    let length = room.saturating_sub(ids.len()).clamp(1, SAMPLE_TOKENS);
    let options = Generate::new().max_tokens(length).temperature(SAMPLE_TEMPERATURE);
    let generation = options.seed(settings.seed).run(&pretrained.load(device)?, &ids)?;
    console::print(format_args!("{prompt}{}\n", generation.text))
}
