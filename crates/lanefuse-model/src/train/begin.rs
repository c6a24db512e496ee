//! From settings to a run that is ready for its next step, with all ranks in agreement.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use lanefuse::Device;
use serde_json::{Map, Value, json};

use super::data::Data;
use super::engine::Engine;
use super::keeper::{self, Files, Keeper};
use super::memory::{self, Memory};
use super::run::checkpoint::Position;
use super::run::{Contents, Folder, Log, Record};
use super::schedule::LossScale;
use super::settings::Settings;
use super::start::Start;
use super::state::{Part, State};
use super::team::Team;
use super::{Summary, Trainer};
use crate::Download;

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

/// The settings of the run that rank 0 would resume. That may have ended before its first step.
pub fn resumed_settings(out: &Path, resume: bool, team: &mut Team) -> Result<Option<Settings>> {
    team.hear_leader(|| {
        if !resume {
            return Ok(None);
        }
        Contents::of(out, true)?;
        Ok(Record::read(out)?.map(|record| record.settings))
    })
}

impl<'t> Trainer<'t> {
    /// Begins a run, or resumes one. No file of it is changed before all has been checked.
    pub fn start(
        place: Place,
        settings: Settings,
        team: &'t mut Team,
        progress: &mut dyn FnMut(Download),
    ) -> Result<Self> {
        // What is quick to check comes before the download and the data.
        team.expect_same(request_facts(&place, &settings)?)?;
        let mut open = || open_model(&place, &settings, progress);
        // Rank 0 goes first, so that the others find its download.
        let leaders = team.leads().then(&mut open).transpose();
        let leaders = team.agree(leaders)?;
        let start = team.agree(leaders.map_or_else(open, Ok))?;
        let sizes = start.sizes;
        let data = Data::open(&settings, team.rank(), &|it| start.encode(it), sizes.vocabulary);
        let data = team.agree(data)?;
        let facts =
            [("the model", json!(format!("{sizes:?}"))), ("--data", json!(data.fingerprint()))];
        team.expect_same(facts.map(|(name, value)| (name.into(), value)).into_iter().collect())?;

        let mut folder = None;
        let has_checkpoint = team.hear_leader(|| {
            // Another process may have been at the folder until now.
            folder = Some(Folder::claim(place.out)?);
            let contents = Contents::of(place.out, place.resume)?;
            contents.check_settings(&settings)?;
            contents.check_data(data.fingerprint())?;
            Ok(contents.has_checkpoint())
        })?;

        let Place { device, capacity, .. } = place;
        let (neighbours, rank) = (team.neighbours, team.rank());
        let memory = Memory { device, capacity, neighbours, sizes: &sizes, settings: &settings };
        let bytes = memory.needed();
        team.agree(memory.check())?;
        let engine = Engine::new(device, sizes, &settings, rank);
        let mut engine =
            team.agree(engine.map_err(|error| memory::explain(error.into(), bytes)))?;
        let position = if has_checkpoint {
            keeper::restore(folder.as_ref(), &mut engine.state, team)?
        } else {
            initialise(&start, &settings, &mut engine.state, team)?
        };

        let (first_step, steps) = (position.step, settings.steps);
        let files = folder.map(|folder| {
            ensure!(first_step <= steps, "--steps is {steps}, but the run has done {first_step}");
            Record::new(&settings, data.fingerprint()).write(&folder)?;
            if !has_checkpoint {
                folder.clear()?;
                start.files()?.iter().try_for_each(|(name, text)| folder.write_text(name, text))?;
            }
            Ok(Files { log: Log::open(&folder, first_step)?, folder })
        });
        let files = team.agree(files.transpose())?;
        Ok(Self {
            summary: Summary {
                parameters: sizes.list().iter().map(|it| it.range.len()).sum(),
                tokens: data.split,
                validation_tokens: data.fingerprint().tokens - data.split,
                bytes,
                optimiser_bytes: State::optimiser_bytes(&sizes, &settings),
                first_step,
            },
            batch: data.training_batch(position.samples, 0)?,
            keeper: Keeper { files, saved: has_checkpoint.then_some(first_step) },
            settings,
            data,
            engine,
            position,
            team,
        })
    }
}

/// The data may lie elsewhere on each machine, and is compared by its tokens.
fn request_facts(place: &Place, settings: &Settings) -> Result<Map<String, Value>> {
    let flags: Map<_, _> = serde_json::from_value(serde_json::to_value(settings)?)?;
    let flags = flags.into_iter().filter(|(flag, _)| flag != "data");
    let first = [
        ("lanefuse's version", env!("CARGO_PKG_VERSION").into()),
        ("--resume", place.resume.into()),
    ];
    let first = first.into_iter().map(|(name, value)| (name.to_owned(), value));
    Ok(first.chain(flags.map(|(flag, value)| (format!("--{flag}"), value))).collect())
}

fn open_model(
    &Place { out, resume, prompt, .. }: &Place,
    settings: &Settings,
    progress: &mut dyn FnMut(Download),
) -> Result<Start> {
    let contents = Contents::of(out, resume)?;
    settings.check()?;
    contents.check_settings(settings)?;
    let start = Start::open(settings, contents.has_checkpoint().then_some(out), progress)?;
    if let Some(prompt) = prompt {
        let tokens = start.encode(prompt).context("cannot use --sample")?.len();
        let most = start.sizes.context - 1;
        ensure!(tokens <= most, "--sample has {tokens} tokens; shorten it to {most}");
    }
    Ok(start)
}

/// Rank 0 makes or reads the first weights, and the others copy them.
fn initialise(
    start: &Start,
    settings: &Settings,
    state: &mut State,
    team: &mut Team,
) -> Result<Position> {
    team.hear_leader(|| state.upload(start.weights(settings.seed)?))?;
    state.adopt(Part::Master, 0, team.communicator.as_mut())?;
    Ok(Position { step: 0, updates: 0, samples: 0, loss_scale: LossScale::new(settings.precision) })
}
