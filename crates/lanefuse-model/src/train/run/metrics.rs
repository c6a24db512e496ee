//! metrics.jsonl: one JSON object a step.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{Folder, METRICS};

/// What one step measured. In the file, a number that is not finite is null.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Metrics {
    /// From 0.
    pub step: u64,
    /// The mean over the step's tokens, before the update.
    pub loss: f32,
    /// Before clipping, and without the loss scale.
    pub grad_norm: f32,
    /// The learning rate of the update.
    pub lr: f32,
    /// 1 unless the precision is f16.
    pub loss_scale: f32,
    /// Whether the update was left out, since the gradient was not finite.
    pub skipped: bool,
    /// Trained on so far, with this step's.
    pub tokens: u64,
    /// Without validation and checkpoints.
    pub seconds: f32,
    /// This step's tokens over its seconds.
    pub tokens_per_second: f32,
    /// The mean over the held-out tokens, after the update.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub val_loss: Option<f32>,
}

pub struct Log {
    path: PathBuf,
    file: File,
}

impl Log {
    /// Drops the lines from `next_step` on, which a run that was killed wrote after its checkpoint.
    pub fn open(folder: &Folder, next_step: u64) -> Result<Self> {
        let path = folder.path.join(METRICS);
        let open = || -> io::Result<File> {
            let file = File::options().create(true).read(true).append(true).open(&path)?;
            file.set_len(length_before(&file, next_step)?)?;
            Ok(file)
        };
        let file = open().with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { path, file })
    }

    pub fn append(&mut self, metrics: &Metrics) -> Result<()> {
        let line = serde_json::to_string(metrics)? + "\n";
        let written = self.file.write_all(line.as_bytes());
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }

    pub fn sync(&self) -> Result<()> {
        self.file.sync_data().with_context(|| format!("cannot write {}", self.path.display()))
    }
}

/// Where the last whole line of an earlier step ends.
fn length_before(file: &File, next_step: u64) -> io::Result<u64> {
    #[derive(Deserialize)]
    struct Line {
        step: u64,
    }

    let (mut reader, mut line) = (BufReader::new(file), Vec::new());
    let (mut end, mut length) = (0, 0);
    while reader.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
        end += line.len() as u64;
        if serde_json::from_slice(&line).is_ok_and(|Line { step }| step < next_step) {
            length = end;
        }
        line.clear();
    }
    Ok(length)
}
