//! Writes a safetensors file so that it appears whole or not at all.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use lanefuse::DType;
use safetensors::tensor::{Metadata, TensorInfo};
use tempfile::Builder;

use super::types;

/// A named, row-major tensor to write.
pub struct Output<'a> {
    pub name: &'a str,
    pub dtype: DType,
    pub shape: &'a [usize],
    pub bytes: &'a [u8],
}

pub fn write_safetensors(path: &Path, tensors: &[Output]) -> Result<()> {
    replace(path, |file| encode(file, tensors))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Writes beside `path` and renames, so that a mapped input at the same path stays intact.
fn replace(path: &Path, write: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let existing = fs::metadata(path).ok();
    if let Some(existing) = &existing {
        ensure!(!existing.is_dir(), "it is a directory");
        if path == Path::new("/dev/null") {
            return Ok(());
        }
        ensure!(existing.is_file(), "it is a pipe or a device; name a file");
    }
    // Through a symbolic link, it is the target that is replaced.
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let folder = path.parent().context("it has no folder")?;
    ensure!(folder.is_dir(), "the folder {} does not exist", folder.display());

    // `File::create_new` gives the usual permissions, where a temporary file would be private.
    let mut temporary =
        Builder::new().prefix(".lanefuse-").make_in(folder, |path| File::create_new(path))?;
    if let Some(existing) = existing {
        temporary.as_file().set_permissions(existing.permissions())?;
    }
    write(temporary.as_file_mut())?;
    temporary.persist(&path).map_err(|failure| failure.error)?;
    Ok(())
}

fn encode(file: &mut File, tensors: &[Output]) -> Result<()> {
    // With the widest types first and a padded header, every tensor is aligned.
    let mut tensors: Vec<_> = tensors.iter().collect();
    tensors.sort_by_key(|tensor| std::cmp::Reverse(tensor.dtype.size()));

    let mut end = 0;
    let infos = tensors.iter().map(|tensor| {
        let start = end;
        end += tensor.bytes.len();
        let (dtype, shape) = (types::stored(tensor.dtype)?, tensor.shape.to_vec());
        Ok((tensor.name.to_owned(), TensorInfo { dtype, shape, data_offsets: (start, end) }))
    });
    let mut header = serde_json::to_vec(&Metadata::new(None, infos.collect::<Result<_>>()?)?)?;
    header.resize(header.len().next_multiple_of(size_of::<u64>()), b' ');

    file.write_all(&(header.len() as u64).to_le_bytes())?;
    file.write_all(&header)?;
    for tensor in tensors {
        file.write_all(tensor.bytes)?;
    }
    Ok(())
}
