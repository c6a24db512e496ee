//! The formats of a model's files. Nothing here knows what a transformer is.

pub mod gguf;
pub mod layout;
pub mod safetensors;
pub mod settings;
pub mod sizes;
pub mod stored;

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// For settings, tokenizers and templates. The largest tokenizers have about 35 MB.
pub const MAX_TEXT_BYTES: usize = 128 << 20;
const BYTE_ORDER_MARK: char = '\u{feff}';

/// A file that is not empty and can be read at any position, and its length.
pub fn open_regular(path: &Path) -> Result<(File, usize)> {
    // Asked before opening, since opening a pipe waits for its writer.
    let metadata = fs::metadata(path)?;
    ensure!(!metadata.is_dir(), "it is a directory");
    ensure!(metadata.is_file(), "it is a pipe or a device; save the data to a file first");
    ensure!(metadata.len() > 0, "the file is empty");
    Ok((File::open(path)?, metadata.len() as usize))
}

/// A broken link counts, so that it is reported rather than taken for an absent file.
pub fn is_present(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

pub fn read_text(path: &Path) -> Result<String> {
    let (file, length) = open_regular(path)?;
    ensure!(length <= MAX_TEXT_BYTES, "its {length} bytes are over the limit of {MAX_TEXT_BYTES}");
    let mut bytes = Vec::with_capacity(length);
    file.take(length as u64).read_to_end(&mut bytes)?;
    refuse_lfs_pointer(&bytes)?;
    let mut text = String::from_utf8(bytes).ok().context("it is not UTF-8 text")?;
    if text.starts_with(BYTE_ORDER_MARK) {
        text.remove(0);
    }
    Ok(text)
}

/// What a clone without Git LFS leaves in place of each large file.
pub fn refuse_lfs_pointer(start: &[u8]) -> Result<()> {
    ensure!(!start.starts_with(b"version "), "it is a Git LFS pointer; run `git lfs pull`");
    Ok(())
}
