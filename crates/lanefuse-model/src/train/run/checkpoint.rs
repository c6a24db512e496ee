//! The checkpoint and the trained model: safetensors files that are streamed from flat buffers.
//!
//! Both hold each parameter whole and under its name, so neither depends on how a buffer is padded,
//! or on how many devices share it.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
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
use crate::train::state::{State, upload};

/// What the names of the checkpoint's tensors begin with.
const MASTER: &str = "weights";
const FIRST_MOMENTS: &str = "exp_avg";
const SECOND_MOMENTS: &str = "exp_avg_sq";

/// All of a run's state that is no tensor.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Position {
    /// The steps that are done, which is the number of the next.
    pub step: u64,
    /// Those that were not skipped.
    pub updates: u32,
    /// The windows that were read.
    pub samples: u64,
    pub loss_scale: Option<LossScale>,
}

pub fn save(folder: &Folder, state: &State, position: &Position) -> Result<()> {
    let buffers = [
        (MASTER, &state.master),
        (FIRST_MOMENTS, &state.first_moments),
        (SECOND_MOMENTS, &state.second_moments),
    ];
    let position = serde_json::to_string(position)?;
    let notes = json!({ "lanefuse_checkpoint": FORMAT.to_string(), "position": position });
    folder.write(CHECKPOINT, |file| write(file, &state.sizes.list(), &buffers, notes))
}

/// Writes the master weights as transformers does.
pub fn export(folder: &Folder, state: &State) -> Result<()> {
    let (buffers, notes) = ([("transformer", &state.master)], json!({ "format": "pt" }));
    folder.write(WEIGHTS, |file| write(file, &state.sizes.list(), &buffers, notes))
}

pub fn restore(folder: &Folder, state: &mut State) -> Result<Position> {
    let path = folder.path.join(CHECKPOINT);
    Ok(read(&path, state).in_file(&path)?)
}

fn write(
    file: &mut impl Write,
    parameters: &[Parameter],
    buffers: &[(&str, &Tensor)],
    notes: Value,
) -> Result<()> {
    let (mut entries, mut end) = (Map::from_iter([(NOTES.into(), notes)]), 0);
    for (prefix, _) in buffers {
        for Parameter { name, shape, range, .. } in parameters {
            let offsets = [end, end + range.len() * size_of::<f32>()];
            let entry = json!({ "dtype": "F32", "shape": shape, "data_offsets": offsets });
            entries.insert(format!("{prefix}.{name}"), entry);
            end = offsets[1];
        }
    }
    let mut header = serde_json::to_vec(&entries)?;
    header.resize(header.len().next_multiple_of(LENGTH_BYTES), b' ');
    file.write_all(&(header.len() as u64).to_le_bytes())?;
    file.write_all(&header)?;

    for (_, buffer) in buffers {
        for adjacent in parameters.chunk_by(|a, b| a.range.end == b.range.start) {
            let range = adjacent[0].range.start..adjacent[adjacent.len() - 1].range.end;
            let part = buffer.view().narrow(0, range)?;
            part.read_in_chunks(|bytes| anyhow::Ok(file.write_all(bytes)?))?;
        }
    }
    Ok(())
}

fn read(path: &Path, state: &mut State) -> Result<Position> {
    let (file, length) = open_regular(path)?;
    let (_, notes) = read_annotated_header(file, length)?;
    check_format(notes["lanefuse_checkpoint"].as_str().and_then(|it| it.parse().ok()))?;
    let position = serde_json::from_str(notes["position"].as_str().unwrap_or_default());
    let position: Position = position.context("its position is damaged")?;

    let mut tensors = Tensors::new();
    add_safetensors(path, &mut tensors)?;
    let sizes = state.sizes;
    let mut load = |prefix: &str, buffer: &mut Tensor| {
        upload(&sizes, buffer, |Parameter { name, shape, .. }| {
            let name = format!("{prefix}.{name}");
            let stored = tensors.remove(&name).with_context(|| format!("it lacks {name}"))?;
            Ok(Matrix::new(stored, shape).context(name)?.to_f32()?)
        })
    };
    load(MASTER, &mut state.master)?;
    load(FIRST_MOMENTS, &mut state.first_moments)?;
    load(SECOND_MOMENTS, &mut state.second_moments)?;
    ensure!(tensors.is_empty(), "it has {} tensors that this run has not", tensors.len());
    Ok(position)
}
