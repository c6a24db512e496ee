//! Compiled kernels on disk. Any trouble with the cache costs a compilation, and nothing more.
//!
//! An entry is one file: `MAGIC`, which holds the format's version, a little-endian fingerprint of
//! the key and the image, and the image. Entries appear by renaming, so processes can share a cache.

use std::fs;
use std::path::PathBuf;
use std::sync::Once;

use super::program::MAX_IMAGE_BYTES;
use crate::backend::store::{self, CACHE_VARIABLE, fingerprint};

const MAGIC: &[u8; 16] = b"lanefuse-kern-1\n";

pub(crate) struct DiskCache {
    directory: PathBuf,
}

impl DiskCache {
    pub(crate) fn from_environment() -> Option<Self> {
        store::cache_folder().map(|directory| Self { directory })
    }

    fn path(&self, name: &str, key: u128) -> PathBuf {
        self.directory.join(format!("{name}-{key:032x}.kernel"))
    }

    pub(crate) fn read(&self, name: &str, key: u128) -> Option<Vec<u8>> {
        let path = self.path(name, key);
        let metadata = fs::metadata(&path).ok()?;
        // Reading a pipe or a device in an entry's place could block for ever.
        let plausible = metadata.is_file() && metadata.len() <= MAX_IMAGE_BYTES;
        let entry = if plausible { fs::read(&path).ok()? } else { Vec::new() };
        let image = entry.strip_prefix(MAGIC).and_then(|rest| {
            let (stored, image) = rest.split_first_chunk()?;
            (*stored == checksum(key, image)).then(|| image.to_vec())
        });
        if image.is_none() {
            tracing::warn!("{} is damaged or of another format; compiling again", path.display());
        }
        image
    }

    pub(crate) fn write(&self, name: &str, key: u128, image: &[u8]) {
        static WARNED: Once = Once::new();
        let entry = [&MAGIC[..], &checksum(key, image), image].concat();
        if let Err(error) = store::write_atomically(&self.path(name, key), &entry) {
            WARNED.call_once(|| {
                tracing::warn!(
                    "cannot write the kernel cache in {}: {error}; kernels will be compiled at each \
                     start unless {CACHE_VARIABLE} names a writable folder",
                    self.directory.display()
                );
            });
        }
    }
}

fn checksum(key: u128, image: &[u8]) -> [u8; 16] {
    fingerprint([&key.to_le_bytes(), image]).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cache() -> (tempfile::TempDir, DiskCache) {
        let folder = tempfile::tempdir().unwrap();
        let cache = DiskCache { directory: folder.path().join("new/folder") };
        (folder, cache)
    }

    #[test]
    fn a_stored_entry_of_version_1_opens() {
        let (_folder, cache) = cache();
        fs::create_dir_all(&cache.directory).unwrap();
        fs::write(cache.path("lf_sample", 7), include_bytes!("cache-sample-v1.kernel")).unwrap();
        assert_eq!(cache.read("lf_sample", 7).unwrap(), b"machine code");
    }

    #[test]
    fn every_truncation_and_flipped_byte_is_a_miss() {
        let (_folder, cache) = cache();
        cache.write("k", 1, b"machine code");
        let whole = fs::read(cache.path("k", 1)).unwrap();
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            for damaged in [&whole[..at], &flipped] {
                fs::write(cache.path("k", 1), damaged).unwrap();
                assert_eq!(cache.read("k", 1), None);
            }
        }
        cache.write("k", 1, b"machine code");
        assert_eq!(cache.read("k", 1).unwrap(), b"machine code");
    }

    #[test]
    fn an_entry_under_another_key_is_a_miss() {
        let (_folder, cache) = cache();
        cache.write("k", 1, b"machine code");
        fs::rename(cache.path("k", 1), cache.path("k", 2)).unwrap();
        assert_eq!(cache.read("k", 2), None);
    }

    #[test]
    fn a_cache_that_cannot_be_written_is_left_clean() {
        let (folder, cache) = cache();
        fs::create_dir_all(cache.path("k", 1).join("in the way")).unwrap();
        cache.write("k", 1, b"machine code");
        assert_eq!(cache.read("k", 1), None);
        assert_eq!(fs::read_dir(&cache.directory).unwrap().count(), 1);

        fs::write(folder.path().join("file"), "").unwrap();
        let below_a_file = DiskCache { directory: folder.path().join("file/cache") };
        below_a_file.write("k", 1, b"machine code");
        assert_eq!(below_a_file.read("k", 1), None);
    }

    #[test]
    fn readers_never_see_half_of_a_write() {
        let (_folder, cache) = cache();
        let image = vec![7; 100_000];
        cache.write("k", 1, &image);
        std::thread::scope(|threads| {
            for _ in 0..2 {
                threads.spawn(|| (0..50).for_each(|_| cache.write("k", 1, &image)));
            }
            (0..200).for_each(|_| assert!(cache.read("k", 1).is_some_and(|read| read == image)));
        });
    }
}
