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
        self.draft(name, |file| Ok(file.write_all(text.as_bytes())?))?.commit()
    }

    /// Writes a file's next contents beside it.
    pub fn draft(
        &self,
        name: &str,
        fill: impl FnOnce(&mut File) -> Result<()>,
    ) -> Result<Draft<'_>> {
        let draft = Draft { folder: &self.path, path: self.path.join(name) };
        let write = || -> Result<()> {
            let mut file = File::create(self.path.join(PARTIAL))?;
            fill(&mut file)?;
            Ok(file.sync_all()?)
        };
        write().with_context(|| draft.complaint()).map(|()| draft)
    }

    fn remove(&self, name: &str) -> Result<()> {
        let path = self.path.join(name);
        match fs::remove_file(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome.with_context(|| format!("cannot remove {}", path.display())),
        }
    }
}

/// A file that is whole on the disk, and not yet in its place. Dropping it removes it.
pub struct Draft<'a> {
    folder: &'a Path,
    path: PathBuf,
}

impl Draft<'_> {
    /// Whenever the process or the machine stops, the file is either the old one or the new.
    pub fn commit(self) -> Result<()> {
        fs::rename(self.folder.join(PARTIAL), &self.path).with_context(|| self.complaint())?;
        // This makes the renaming last. Not every file system can do it, or needs to.
        let _: io::Result<()> = File::open(self.folder).and_then(|folder| folder.sync_all());
        Ok(())
    }

    fn complaint(&self) -> String {
        format!("cannot write {}", self.path.display())
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.folder.join(PARTIAL));
    }
}
