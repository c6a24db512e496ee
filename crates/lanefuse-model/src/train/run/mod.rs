//! A run on disk. Its files are written in this order, so that it can stop between any two:
//!
//! 1. the record, which marks the folder as a run's;
//! 2. the model's config and tokenizer;
//! 3. a line of metrics for each step, which reach the disk before the next checkpoint does;
//! 4. the checkpoint, which is one file;
//! 5. the model's weights, which a resumed run writes again.

pub mod checkpoint;
mod contents;
mod folder;
mod metrics;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::contents::Contents;
pub use self::folder::{Draft, Folder};
pub use self::metrics::{Log, Metrics};
use super::data::Fingerprint;
use super::settings::Settings;
use crate::error::InFile;
use crate::files::{is_present, read_text};

const RECORD: &str = "run.json";
const METRICS: &str = "metrics.jsonl";
const CHECKPOINT: &str = "checkpoint.safetensors";

/// Of the record and the checkpoint. A change that an older reader would misread raises it.
const FORMAT: u64 = 1;

/// What makes a run the one that it is.
#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    format: u64,
    pub settings: Settings,
    data: Fingerprint,
}

impl Record {
    pub fn new(settings: &Settings, data: Fingerprint) -> Self {
        Self { format: FORMAT, settings: settings.clone(), data }
    }

    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(RECORD);
        let read = || {
            let record: Value =
                serde_json::from_str(&read_text(&path)?).context("it is not JSON")?;
            check_format(record["format"].as_u64())?;
            Ok(serde_json::from_value(record)?)
        };
        Ok(is_present(&path).then(|| read().in_file(&path)).transpose()?)
    }

    pub fn write(&self, folder: &Folder) -> Result<()> {
        let text = serde_json::to_string_pretty(self).context("cannot record the settings")?;
        folder.write_text(RECORD, &(text + "\n"))
    }
}

fn check_format(format: Option<u64>) -> Result<()> {
    let format = format.context("it was not written by `lanefuse train`")?;
    ensure!(
        format == FORMAT,
        "it has format {format}, and this lanefuse reads {FORMAT}; update it"
    );
    Ok(())
}
