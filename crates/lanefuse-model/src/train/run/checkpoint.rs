//! The checkpoint and the trained model: safetensors files that are streamed from flat buffers.
//!
//! Both hold each parameter whole and under its name, so neither depends on how a buffer is padded,
//! or on how many devices share it.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use lanefuse::Tensor;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{CHECKPOINT, FORMAT, Folder, check_format};
use crate::checkpoint::Matrix;
use crate::error::InFile;
use crate::files::layout::WEIGHTS;
use crate::files::open_regular;
use crate::files::safetensors::{LENGTH_BYTES, NOTES, read_annotated_header};
use crate::files::stored::{Tensors, add_safetensors};
use crate::train::gpt2::Parameter;
use crate::train::schedule::LossScale;
use crate::train::state::Part;

/// All of a run's state that is no tensor.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Position {
    /// The steps that are done, which is the number of the next.
    pub step: u64,
    /// Those that were not skipped.
    pub updates: u32,
    /// The windows that were read, by all ranks.
    pub samples: u64,
    pub loss_scale: Option<LossScale>,
}

/// What the names of a part's tensors begin with in the checkpoint.
fn prefix(part: Part) -> &'static str {
    match part {
        Part::Master => "weights",
        Part::FirstMoments => "exp_avg",
        Part::SecondMoments => "exp_avg_sq",
    }
}

/// What is to be written: the header, and then each of the parts.
pub struct File {
    pub name: &'static str,
    parts: Vec<(&'static str, Part)>,
    notes: Value,
}

impl File {
    pub fn checkpoint(position: &Position) -> Result<Self> {
        let parts = Part::ALL.map(|part| (prefix(part), part)).into();
        let position = serde_json::to_string(position)?;
        let notes = json!({ "lanefuse_checkpoint": FORMAT.to_string(), "position": position });
        Ok(Self { name: CHECKPOINT, parts, notes })
    }

    /// The master weights, as transformers writes them.
    pub fn model() -> Self {
        let (parts, notes) = (vec![("transformer", Part::Master)], json!({ "format": "pt" }));
        Self { name: WEIGHTS, parts, notes }
    }

    pub fn parts(&self) -> impl Iterator<Item = Part> {
        self.parts.iter().map(|&(_, part)| part)
    }

    pub fn write_header(&self, out: &mut impl Write, parameters: &[Parameter]) -> Result<()> {
        let (mut entries, mut end) = (Map::from_iter([(NOTES.into(), self.notes.clone())]), 0);
        for (prefix, _) in &self.parts {
            for Parameter { name, shape, range, .. } in parameters {
                let offsets = [end, end + range.len() * size_of::<f32>()];
                let entry = json!({ "dtype": "F32", "shape": shape, "data_offsets": offsets });
                entries.insert(format!("{prefix}.{name}"), entry);
                end = offsets[1];
            }
        }
        let mut header = serde_json::to_vec(&entries)?;
        header.resize(header.len().next_multiple_of(LENGTH_BYTES), b' ');
        out.write_all(&(header.len() as u64).to_le_bytes())?;
        Ok(out.write_all(&header)?)
    }
}

pub fn write_part(out: &mut impl Write, parameters: &[Parameter], flat: &Tensor) -> Result<()> {
    for adjacent in parameters.chunk_by(|a, b| a.range.end == b.range.start) {
        let range = adjacent[0].range.start..adjacent[adjacent.len() - 1].range.end;
        flat.view().narrow(0, range)?.read_in_chunks(|bytes| anyhow::Ok(out.write_all(bytes)?))?;
    }
    Ok(())
}

/// A checkpoint whose tensors are taken one by one.
pub struct Reader {
    pub position: Position,
    path: PathBuf,
    tensors: Tensors,
}

impl Reader {
    pub fn open(folder: &Folder) -> Result<Self> {
        let (path, mut tensors) = (folder.path.join(CHECKPOINT), Tensors::new());
        let mut read = || {
            let (file, length) = open_regular(&path)?;
            let (_, notes) = read_annotated_header(file, length)?;
            check_format(notes["lanefuse_checkpoint"].as_str().and_then(|it| it.parse().ok()))?;
            let position = serde_json::from_str(notes["position"].as_str().unwrap_or_default());
            let position = position.context("its position is damaged")?;
            add_safetensors(&path, &mut tensors)?;
            Ok(position)
        };
        Ok(Self { position: read().in_file(&path)?, path, tensors })
    }

    pub fn take(&mut self, part: Part, parameter: &Parameter) -> Result<Vec<f32>> {
        let name = format!("{}.{}", prefix(part), parameter.name);
        let stored = self.tensors.remove(&name).with_context(|| format!("it lacks {name}"));
        let read = |stored| Ok(Matrix::new(stored, &parameter.shape).context(name)?.to_f32()?);
        Ok(stored.and_then(read).in_file(&self.path)?)
    }

    pub fn finish(self) -> Result<()> {
        match self.tensors.len() {
            0 => Ok(()),
            left => {
                Ok(Err(anyhow!("it has {left} tensors that this run has not"))
                    .in_file(&self.path)?)
            }
        }
    }
}
