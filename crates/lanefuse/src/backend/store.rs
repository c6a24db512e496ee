//! What is kept on disk between runs: where it goes, how it is keyed, and how it is written.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

pub(crate) const CACHE_VARIABLE: &str = "LANEFUSE_CACHE_DIR";

/// The folder that an environment variable names, unless it is unset or empty.
pub(crate) fn named_folder(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).filter(|it| !it.is_empty()).map(PathBuf::from)
}

/// `None` if neither `LANEFUSE_CACHE_DIR` nor a home says where it should be.
pub(crate) fn cache_folder() -> Option<PathBuf> {
    let user_cache =
        || named_folder("XDG_CACHE_HOME").or(Some(std::env::home_dir()?.join(".cache")));
    named_folder(CACHE_VARIABLE).or(user_cache().map(|it| it.join("lanefuse")))
}

/// The file appears by renaming, so readers see all of it or none. Its folder is made if need be.
pub(crate) fn write_atomically(path: &Path, bytes: &[u8]) -> io::Result<()> {
    static DRAFTS: AtomicU64 = AtomicU64::new(0);
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    // Containers that share a folder can share process ids too, hence the clock.
    let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
    let serial = DRAFTS.fetch_add(1, Ordering::Relaxed);
    let draft = path.with_extension(format!("{}-{serial}-{now}.draft", std::process::id()));
    let written = fs::File::create_new(&draft)?.write_all(bytes);
    written.and_then(|()| fs::rename(&draft, path)).inspect_err(|_| _ = fs::remove_file(&draft))
}

/// 128-bit FNV-1a of some parts and their lengths. It detects accidents, not forgery.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Fingerprint(pub(crate) u128);

impl Fingerprint {
    pub(crate) const EMPTY: Self = Self(0x6c62_272e_07bb_0142_62b8_2175_6295_c58d);

    pub(crate) const fn and(self, part: &[u8]) -> Self {
        self.absorb(&(part.len() as u64).to_le_bytes()).absorb(part)
    }

    const fn absorb(mut self, mut bytes: &[u8]) -> Self {
        const PRIME: u128 = (1 << 88) + 0x13b;
        while let [byte, rest @ ..] = bytes {
            (self.0, bytes) = ((self.0 ^ *byte as u128).wrapping_mul(PRIME), rest);
        }
        self
    }
}

pub(crate) fn fingerprint(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> u128 {
    parts.into_iter().fold(Fingerprint::EMPTY, |so_far, part| so_far.and(part.as_ref())).0
}

/// The text, in any encoding that an editor or a shell may have saved it in.
pub fn decode_text(bytes: &[u8]) -> String {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(
            &bytes.as_chunks().0.iter().map(|&it| unit(it)).collect::<Vec<_>>(),
        )
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into(),
    }
}
