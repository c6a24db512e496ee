//! What the unit tests share: the tiny models, and copies of them to damage.

use std::fmt::Debug;
use std::fs;
use std::path::{Path, PathBuf};

use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;
use tempfile::TempDir;

use crate::{Pretrained, Result};

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

pub fn open(name: &str) -> Pretrained {
    Pretrained::open(fixture(name)).unwrap()
}

/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED` turn the property tests into a longer fuzz run.
pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

#[track_caller]
pub fn assert_refused(outcome: Result<impl Debug>, cause: &str) {
    let message = outcome.expect_err(cause).to_string();
    assert!(message.contains(cause), "{message:?} should say {cause:?}");
}

/// A copy of a tiny model's folder.
pub struct Folder(TempDir);

impl Folder {
    pub fn of(model: &str) -> Self {
        let folder = TempDir::new().unwrap();
        for entry in fs::read_dir(fixture(model)).unwrap().map(Result::unwrap) {
            fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
        }
        Self(folder)
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    pub fn with(self, file: &str, content: impl AsRef<[u8]>) -> Self {
        fs::write(self.path(file), content).unwrap();
        self
    }

    pub fn without(self, file: &str) -> Self {
        fs::remove_file(self.path(file)).unwrap();
        self
    }

    pub fn edited(self, file: &str, edit: impl FnOnce(Vec<u8>) -> Vec<u8>) -> Self {
        let content = edit(fs::read(self.path(file)).unwrap());
        self.with(file, content)
    }

    /// Replaces some of a JSON file's keys.
    pub fn setting(self, file: &str, changes: Value) -> Self {
        self.edited(file, |content| {
            let mut settings: serde_json::Map<_, _> = serde_json::from_slice(&content).unwrap();
            settings.extend(changes.as_object().unwrap().clone());
            serde_json::to_vec(&settings).unwrap()
        })
    }

    pub fn open(&self) -> Result<Pretrained> {
        Pretrained::open(self.0.path())
    }
}

/// The bytes of a GGUF file.
#[derive(Clone)]
pub struct Gguf(pub Vec<u8>);

impl Gguf {
    pub fn of(model: &str) -> Self {
        Self(fs::read(fixture(&format!("{model}.gguf"))).unwrap())
    }

    pub fn text(text: &str) -> Vec<u8> {
        [&text.len().to_le_bytes(), text.as_bytes()].concat()
    }

    /// Where the first string that is `text` ends.
    pub fn after(&self, text: &str) -> usize {
        let text = Self::text(text);
        self.0.windows(text.len()).position(|window| window == text).unwrap() + text.len()
    }

    /// Overwrites bytes, from `skip` after the string `text` on.
    pub fn patched(mut self, text: &str, skip: usize, bytes: &[u8]) -> Self {
        let start = self.after(text) + skip;
        self.0[start..][..bytes.len()].copy_from_slice(bytes);
        self
    }

    /// Replaces a string by one of the same length.
    pub fn renamed(mut self, old: &str, new: &str) -> Self {
        let end = self.after(old);
        self.0[end - old.len()..end].copy_from_slice(new.as_bytes());
        self
    }

    /// Adds a key, and another that keeps the data aligned.
    pub fn with(mut self, key: &str, kind: u32, value: &[u8]) -> Self {
        let mut added = [&Self::text(key), &kind.to_le_bytes()[..], value].concat();
        added.extend([Self::text(&format!("pad.{key}")), 8u32.to_le_bytes().into()].concat());
        added.extend(Self::text(&" ".repeat(64 - (added.len() + 8) % 64)));
        self.0[16] += 2;
        self.0.splice(24..24, added);
        self
    }

    pub fn open(&self) -> Result<Pretrained> {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("Model.GGUF");
        fs::write(&path, &self.0).unwrap();
        Pretrained::open(path)
    }
}
