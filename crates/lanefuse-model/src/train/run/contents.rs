//! What a folder holds, and whether a run may go on in it.

use std::fs;
use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::{CHECKPOINT, METRICS, Record};
use crate::files::is_present;
use crate::files::layout::{CONFIG, INDEX, WEIGHTS};
use crate::train::data::Fingerprint;
use crate::train::settings::Settings;
use crate::train::start::COMPANIONS;

pub enum Contents {
    /// No run, or one that ended before its first step and so has nothing to lose.
    Nothing,
    Run {
        record: Box<Record>,
        has_checkpoint: bool,
    },
}

impl Contents {
    /// It is an error if the folder has files that a run would overwrite, unless it may resume them.
    pub fn of(folder: &Path, resumes: bool) -> Result<Self> {
        let place = folder.display();
        ensure!(!folder.as_os_str().is_empty(), "--out is empty; name a folder");
        ensure!(folder.is_dir() || !is_present(folder), "--out {place} is not a folder");
        let has = |name: &str| is_present(&folder.join(name));
        let Some(record) = Record::read(folder)? else {
            if let Some(name) = products().find(|name| has(name)) {
                bail!("{place} holds a {name} that is no part of a run; choose another --out");
            }
            return Ok(Self::Nothing);
        };
        let has_metrics = fs::metadata(folder.join(METRICS)).is_ok_and(|it| it.len() > 0);
        let has_checkpoint = has(CHECKPOINT);
        if !(has_metrics || has_checkpoint || has(WEIGHTS)) {
            return Ok(Self::Nothing);
        }
        ensure!(resumes, "{place} holds another run; add --resume, or choose another --out");
        // Weights are written after the checkpoint, so somebody has removed that.
        ensure!(
            has_checkpoint || !has(WEIGHTS),
            "{place} has a model but no {CHECKPOINT}; begin a new run with it as --init"
        );
        Ok(Self::Run { record: Box::new(record), has_checkpoint })
    }

    pub fn has_checkpoint(&self) -> bool {
        matches!(self, Self::Run { has_checkpoint: true, .. })
    }

    pub fn check_settings(&self, settings: &Settings) -> Result<()> {
        let Self::Run { record, .. } = self else { return Ok(()) };
        settings.check_continues(&record.settings)
    }

    pub fn check_data(&self, data: Fingerprint) -> Result<()> {
        let Self::Run { record, .. } = self else { return Ok(()) };
        ensure!(
            data == record.data,
            "the data, of {} tokens, differs from the files of {} that the run began with; \
             restore them, or begin a new run with this one as its --init",
            data.tokens,
            record.data.tokens
        );
        Ok(())
    }
}

/// All files that a run writes after its record, or that would be taken for its model's.
pub fn products() -> impl Iterator<Item = &'static str> {
    [CHECKPOINT, METRICS, WEIGHTS, INDEX, CONFIG].into_iter().chain(COMPANIONS)
}
