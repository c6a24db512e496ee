//! One model's part of the cache that huggingface_hub keeps.
//!
//! `refs/main` names a commit, and `snapshots/COMMIT/FILE` links to `blobs/ETAG`.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::Download;
use super::client::Remote;
use crate::files::layout::is_plain_name;
use crate::files::read_text;

const CHUNK_BYTES: usize = 1 << 16;

pub struct Cache {
    pub folder: PathBuf,
    locks: PathBuf,
}

impl Cache {
    pub fn new(root: &Path, model: &str) -> Self {
        let name = format!("models--{}", model.replace('/', "--"));
        Self { folder: root.join(&name), locks: root.join(".locks").join(name) }
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    pub fn main_snapshot(&self) -> Option<PathBuf> {
        let commit = read_text(&self.folder.join("refs/main")).ok()?;
        is_plain_name(commit.trim()).then(|| self.snapshot(commit.trim()))
    }

    pub fn set_main(&self, commit: &str) -> Result<()> {
        let path = self.folder.join("refs/main");
        create(&path)?.write_all(commit.as_bytes()).with_context(|| cannot_write(&path))
    }

    /// The file appears whole or not at all.
    pub fn store(
        &self,
        snapshot: &Path,
        file: &str,
        remote: &Remote,
        progress: &mut dyn FnMut(Download),
    ) -> Result<()> {
        let etag = remote.etag.as_ref().with_context(|| format!("{file} came without an ETag"))?;
        // huggingface_hub takes the same lock. Where the file system has none, we go on without.
        let lock = create(&self.locks.join(format!("{etag}.lock")))?;
        if let Err(fs::TryLockError::WouldBlock) = lock.try_lock() {
            tracing::warn!("waiting for another process that is downloading {file}");
            lock.lock()?;
        }

        let (blob, link) = (self.folder.join("blobs").join(etag), snapshot.join(file));
        if link.exists() {
            return Ok(());
        }
        if !blob.exists() {
            let partial = blob.with_file_name(format!("{etag}.incomplete"));
            receive(remote, file, &partial, progress).inspect_err(|_| {
                // If this fails too, the next attempt overwrites it.
                let _ = fs::remove_file(&partial);
            })?;
            fs::rename(&partial, &blob).with_context(|| cannot_write(&blob))?;
        }
        let linked = fs::create_dir_all(snapshot).and_then(|()| {
            // A link whose blob was deleted may be in the way.
            let _ = fs::remove_file(&link);
            symlink(&Path::new("../../blobs").join(etag), &link)
                .or_else(|_| fs::rename(&blob, &link))
        });
        linked.with_context(|| cannot_write(&link))
    }
}

fn receive(
    remote: &Remote,
    file: &str,
    path: &Path,
    progress: &mut dyn FnMut(Download),
) -> Result<()> {
    let (mut body, total) = remote.open()?;
    let (mut output, mut chunk) = (create(path)?, vec![0; CHUNK_BYTES]);
    let mut download = Download { file, done: 0, total };
    loop {
        progress(download);
        let length = body.read(&mut chunk).with_context(|| {
            format!("the download of {file} broke off after {} bytes", download.done)
        })?;
        if length == 0 {
            break;
        }
        output.write_all(&chunk[..length]).with_context(|| cannot_write(path))?;
        download.done += length as u64;
    }
    let (done, total) = (download.done, total.unwrap_or(download.done));
    ensure!(done == total, "the download of {file} has {done} bytes, but the hub promised {total}");
    output.sync_all().with_context(|| cannot_write(path))
}

fn create(path: &Path) -> Result<File> {
    let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
    folder.and_then(|()| File::create(path)).with_context(|| cannot_write(path))
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

#[cfg(unix)]
fn symlink(target: &Path, link: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target, link)
}

/// Links need a privilege there, so the blob itself moves into the snapshot.
#[cfg(not(unix))]
fn symlink(_: &Path, _: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
