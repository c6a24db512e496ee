//! `lanefuse train`

mod flags;
mod progress;
mod ranks;
mod signals;

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::builder::NonEmptyStringValueParser;
use indicatif::HumanCount;
use lanefuse::Device;
use lanefuse::internals::device_info;
use lanefuse_model::internals::train::{
    Place, Settings, Summary, Team, Trainer, in_units, resumed_settings,
};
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

    /// Under mpirun, srun or torchrun: how long a rank waits for the others before it gives up
    #[arg(long, value_name = "SECONDS", default_value_t = 300, value_parser = clap::value_parser!(u64).range(1..))]
    timeout: u64,
}

impl Train {
    pub fn execute(self) -> Result<()> {
        let (device, mut team) = ranks::join(&self.out, Duration::from_secs(self.timeout))?;
        let (out, sample, leads) = (self.out.clone(), self.sample.clone(), team.leads());
        let trained = self.train(&device, &mut team);
        let (settings, stop) = ranks::leave(team, trained)?;
        if stop.is_asked() {
            stop.obey()?;
        }
        let show = |prompt: String| print_sample(&out, &prompt, &settings, &device);
        sample.filter(|_| leads).map_or(Ok(()), show).context("cannot make the sample")
    }

    fn train(self, device: &Device, team: &mut Team) -> Result<(Settings, Stop)> {
        let Self { out, resume, flags, sample, .. } = self;
        let resumed = resumed_settings(&out, resume, team)?;
        let settings = flags.settings(resumed.clone(), device, team.ranks());
        let settings = team.agree(settings)?;
        let (leads, capacity) = (team.leads(), device_info(device).memory);
        let place = Place { device, capacity, out: &out, resume, prompt: sample.as_deref() };
        let trainer = console::with_downloads(|progress| {
            Trainer::start(place, settings.clone(), team, progress)
        })?;
        let summary = trainer.summary();
        if leads {
            announce(&summary, &settings, device);
            announce_resuming(summary.first_step, &settings, resumed.as_ref(), resume);
        }

        let stop = Stop::listen()?;
        let mut progress = leads.then(|| Progress::new(&settings, summary.first_step));
        let done = trainer.run(|metrics| {
            progress.iter_mut().for_each(|progress| progress.show(metrics));
            if stop.is_asked() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        if let Some(skipped) = progress.map(|progress| progress.skipped) {
            if skipped > 0 {
                let taken = done - summary.first_step;
                console::note(format_args!("note: {skipped} of {taken} steps were skipped"));
            }
            console::note(format_args!("the model after {done} steps is in {}", out.display()));
            if stop.is_asked() || done < settings.steps {
                console::note("stopped by a signal; --resume continues");
            }
        }
        Ok((settings, stop))
    }
}

fn announce(summary: &Summary, settings: &Settings, device: &Device) {
    let Summary { parameters, tokens, validation_tokens, bytes, optimiser_bytes, .. } = *summary;
    let each = match settings.ranks {
        1 => String::new(),
        ranks => format!(" on each of {ranks} ranks"),
    };
    console::note(format_args!(
        "{} parameters in {} on {}, with {} of tensors{each}, {} of them the optimiser's",
        HumanCount(parameters as u64),
        settings.precision.dtype(),
        super::describe(device),
        in_units(bytes),
        in_units(optimiser_bytes)
    ));
    let (steps, step_tokens) = (settings.steps, settings.step_tokens());
    console::note(format_args!(
        "{steps} steps of {step_tokens} tokens: {:.2} epochs of {}, with {} held out",
        steps as f64 * step_tokens as f64 / tokens as f64,
        HumanCount(tokens as u64),
        HumanCount(validation_tokens as u64)
    ));
    if cfg!(debug_assertions) {
        console::note("note: this is a debug build; one made with `--release` is faster");
    }
}

fn announce_resuming(first_step: u64, now: &Settings, before: Option<&Settings>, resume: bool) {
    match first_step {
        0 if resume => console::note("there is no checkpoint yet, so the run begins at step 0"),
        0 => {}
        _ => console::note(format_args!("resuming after {first_step} steps")),
    }
    let Some(before) = before.filter(|it| first_step > 0 && it.ranks != now.ranks) else { return };
    let (Settings { batch, accumulate, .. }, windows) = (now, now.step_windows());
    let change = match before.step_windows() {
        old if old == windows => "as before".into(),
        old => format!("where it had {old}; leave both flags out to keep a run's step"),
    };
    console::note(format_args!(
        "note: the ranks were {}; with --batch {batch} --accumulate {accumulate}, a step has \
         {windows} windows, {change}",
        before.ranks
    ));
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
