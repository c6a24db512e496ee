//! Tuning files: a tree for each op, as text. The shipped selectors have the same form.
//!
//! ```text
//! lanefuse-tuning 1
//! device NVIDIA H200, sm_90, 132 units
//!
//! op add kernels 0123456789abcdef
//!   use vectors
//!
//! end
//! ```
//!
//! `#` starts a comment. `kernels` is a fingerprint of what the tree was fitted to.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use super::Tree;
use crate::backend::{DeviceInfo, store};

pub(crate) const FOLDER_VARIABLE: &str = "LANEFUSE_TUNING_DIR";
const MAGIC: &str = "lanefuse-tuning";
const VERSION: &str = "1";
const MAX_BYTES: u64 = 1 << 20;

/// The contents of a tuning file.
#[derive(Debug, Clone, PartialEq)]
pub struct TuningFile {
    /// What it was fitted on.
    pub device: String,
    /// At most one for each op.
    pub entries: Vec<Entry>,
}

/// One op's tree.
#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    /// In snake case.
    pub op: String,
    /// The fingerprint of the op's kernels at the time, unless the tree was written by hand.
    pub kernels: Option<String>,
    /// The selector.
    pub tree: Tree,
}

/// All about a device that its timings depend on. Equal cards share a file.
pub fn device_key(device: &DeviceInfo) -> String {
    let arch = device.level.map_or(&*device.arch, |level| level.name());
    let name = device.name.replace('#', " ");
    format!(
        "{}, {arch}, {} units",
        name.split_whitespace().collect::<Vec<_>>().join(" "),
        device.units
    )
}

/// Where a device's file is or would be, if the environment names any folder.
pub(crate) fn path(device: &DeviceInfo) -> Option<PathBuf> {
    let folder = store::named_folder(FOLDER_VARIABLE).or_else(store::cache_folder)?;
    let key = device_key(device).to_ascii_lowercase();
    let words = key.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    Some(folder.join(words.collect::<Vec<_>>().join("-") + ".tuning"))
}

impl TuningFile {
    /// `None` if there is no file. The error says why the one that is there cannot be used.
    pub(crate) fn read(path: &Path, device: &DeviceInfo) -> Result<Option<Self>, String> {
        use io::ErrorKind::{NotADirectory, NotFound};
        let bytes = match fs::metadata(path) {
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => return Ok(None),
            // Reading a pipe or a device could block for ever.
            Ok(found) if !found.is_file() => return Err("it is not a plain file".into()),
            Ok(found) if found.len() > MAX_BYTES => return Err("it is over 1 MiB".into()),
            _ => fs::read(path).map_err(|error| error.to_string())?,
        };
        let file = Self::parse(&store::decode_text(&bytes))?;
        match file.device == device_key(device) {
            true => Ok(Some(file)),
            false => Err(format!("it was made on another device, {:?}", file.device)),
        }
    }

    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let number = Cell::new(0);
        let mut lines = (text.lines().inspect(|_| number.set(number.get() + 1)))
            .map(|line| line.split('#').next().unwrap_or_default().trim())
            .filter(|line| !line.is_empty());
        match lines.next().and_then(|line| line.strip_prefix(MAGIC)).map(str::trim) {
            Some(VERSION) => {}
            Some(other) => return Err(format!("its format is {other:?}, and ours {VERSION}")),
            None => return Err(format!("it does not start with `{MAGIC}`")),
        }
        Self::parse_body(&mut lines).map_err(|expected| {
            format!("it is damaged: expected {expected} at line {}", number.get())
        })
    }

    fn parse_body<'a>(lines: &mut impl Iterator<Item = &'a str>) -> Result<Self, &'static str> {
        let device =
            lines.next().and_then(|line| line.strip_prefix("device ")).ok_or("`device`")?;
        let mut file = Self { device: device.trim().into(), entries: Vec::new() };
        loop {
            let words: Vec<_> = lines.next().unwrap_or_default().split_whitespace().collect();
            let (op, kernels) = match words[..] {
                ["end"] => return lines.next().map_or(Ok(file), |_| Err("nothing after `end`")),
                ["op", op] => (op, None),
                ["op", op, "kernels", kernels] => (op, Some(kernels.into())),
                _ => return Err("`op NAME` or `end`"),
            };
            let op = op.replace('-', "_");
            if file.entry(&op).is_some() {
                return Err("each op once");
            }
            file.entries.push(Entry { op, kernels, tree: Tree::parse(lines)? });
        }
    }

    pub(crate) fn entry(&self, op: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.op == op)
    }

    /// Adds an entry, or replaces its op's.
    pub(crate) fn insert(&mut self, entry: Entry) {
        match self.entries.iter_mut().find(|old| old.op == entry.op) {
            Some(old) => *old = entry,
            None => self.entries.push(entry),
        }
    }
}

impl fmt::Display for TuningFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{MAGIC} {VERSION}\ndevice {}\n", self.device)?;
        for Entry { op, kernels, tree } in &self.entries {
            let kernels = kernels.as_ref().map(|it| format!(" kernels {it}")).unwrap_or_default();
            writeln!(f, "op {op}{kernels}\n{tree}")?;
        }
        writeln!(f, "end")
    }
}
