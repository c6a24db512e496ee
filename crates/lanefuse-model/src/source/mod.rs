//! From what a user names to a model's settings, weights and tokenizer.

pub mod config_json;
pub mod folder;
mod gguf;
mod rope_json;
#[cfg(test)]
mod tests;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::checkpoint::Checkpoint;
use crate::config::Config;
use crate::error::InFile;
use crate::files::is_present;
use crate::hub::{self, Hub};
use crate::{Download, Error, Result, Tokenizer};

/// A name that ends so was meant as a path, though the hub would allow it.
const FILE_EXTENSIONS: [&str; 4] = ["gguf", "safetensors", "json", "bin"];

pub struct Opened {
    pub config: Config,
    pub checkpoint: Checkpoint,
    pub tokenizer: Result<Tokenizer>,
}

pub fn open(model: &Path, progress: &mut dyn FnMut(Download)) -> Result<Opened> {
    match find_folder(model, progress)? {
        Some(found) => folder::open(&found),
        None => gguf::open(model).in_file(model),
    }
}

/// The folder that `model` is, or that the hub's cache has for it. `None` if it is a file.
pub fn find_folder(model: &Path, progress: &mut dyn FnMut(Download)) -> Result<Option<PathBuf>> {
    if model.as_os_str().is_empty() {
        return Err(Error::argument("model", "a name, a folder or a GGUF file", "an empty name"));
    }
    if model.is_dir() {
        return Ok(Some(model.into()));
    }
    let is_missing = model.symlink_metadata().is_err_and(|it| it.kind() == ErrorKind::NotFound);
    match hub_name(model) {
        Some(name) => {
            let check_config = |snapshot: &Path| config_json::read(snapshot).map(drop);
            Hub::from_environment(name)?.fetch(&check_config, progress).map(Some)
        }
        None if is_missing => Err(Error::file(model, "there is no such file or folder")),
        None => Ok(None),
    }
}

/// The hub is not asked for what looks like a mistyped path.
fn hub_name(model: &Path) -> Option<&str> {
    let extension = model.extension().unwrap_or_default();
    let is_path = is_present(model)
        || model.parent().is_some_and(Path::is_dir)
        || FILE_EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known));
    model.to_str().filter(|name| !is_path && hub::is_model_name(name))
}
