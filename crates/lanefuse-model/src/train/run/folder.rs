//! A run's hold on its folder, and how it replaces the files there.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::contents::products;

const LOCK: &str = ".lock";
/// Each file is written under this name first. The lock makes one name enough.
const PARTIAL: &str = ".partial";

/// A folder that only this process writes, as long as this lives.
pub struct Folder {
    pub path: PathBuf,
    _lock: File,
}

impl Folder {
    pub fn claim(path: &Path) -> Result<Self> {
        let place = path.display();
        let lock = fs::create_dir_all(path).and_then(|()| File::create(path.join(LOCK)));
        let lock = lock.with_context(|| format!("cannot write to {place}"))?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                bail!("another run is using {place}; stop it, or choose another --out")
            }
            // Some clusters' file systems have no locks.
            Err(TryLockError::Error(cause)) => tracing::warn!("cannot lock {place}: {cause}"),
        }
        let folder = Self { path: path.into(), _lock: lock };
        folder.remove(PARTIAL)?;
        Ok(folder)
    }

    /// Removes what a run that saved nothing has left.
    pub fn clear(&self) -> Result<()> {
        products().try_for_each(|name| self.remove(name))
    }

    pub fn write_text(&self, name: &str, text: &str) -> Result<()> {
        self.write(name, |file| Ok(file.write_all(text.as_bytes())?))
    }

    /// Whenever the process or the machine stops, the file is either the old one or the new.
    pub fn write(&self, name: &str, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
        let (partial, path) = (self.path.join(PARTIAL), self.path.join(name));
        let replace = || -> Result<()> {
            let mut file = File::create(&partial)?;
            fill(&mut file)?;
            file.sync_all()?;
            Ok(fs::rename(&partial, &path)?)
        };
        let replaced = replace().inspect_err(|_| drop(fs::remove_file(&partial)));
        // This makes the renaming last. Not every file system can do it, or needs to.
        let _: io::Result<()> = File::open(&self.path).and_then(|folder| folder.sync_all());
        replaced.with_context(|| format!("cannot write {}", path.display()))
    }

    fn remove(&self, name: &str) -> Result<()> {
        let path = self.path.join(name);
        match fs::remove_file(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome.with_context(|| format!("cannot remove {}", path.display())),
        }
    }
}
