//! llm.c's token files: a header of 256 little-endian words, and then the ids. They stay on disk.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::files::sizes::check_data_length;

const HEADER_BYTES: usize = 1024;

struct Format {
    magic: u32,
    version: u32,
    id_bytes: usize,
}

/// What llm.c writes for GPT-2, and for Llama 3.
const FORMATS: [Format; 2] = [
    Format { magic: 20240520, version: 1, id_bytes: 2 },
    Format { magic: 20240801, version: 7, id_bytes: 4 },
];

pub struct TokenFile {
    /// It is opened for each read, since a data set may have more files than a process may open.
    path: PathBuf,
    id_bytes: usize,
    pub len: usize,
}

impl TokenFile {
    /// `None` if it is another kind of file. `file` is left at its start.
    pub fn recognise(path: &Path, mut file: &File, length: usize) -> Result<Option<Self>> {
        let mut start = [[0; 4]; 3];
        file.read_exact(&mut start.as_flattened_mut()[..length.min(12)])?;
        file.rewind()?;
        let [magic, version, len] = start.map(u32::from_le_bytes);
        let Some(format) = FORMATS.iter().find(|it| it.magic == magic) else { return Ok(None) };
        let data_bytes = length.checked_sub(HEADER_BYTES).context("it is truncated")?;
        let known = format.version;
        ensure!(version == known, "it is a token file of version {version}; expected {known}");
        check_data_length(len as usize * format.id_bytes, data_bytes)?;
        Ok(Some(Self { path: path.into(), id_bytes: format.id_bytes, len: len as usize }))
    }

    pub fn read(&self, first: usize, ids: &mut [u32]) -> Result<()> {
        let mut bytes = vec![0; ids.len() * self.id_bytes];
        let read = File::open(&self.path).and_then(|mut file| {
            file.seek(SeekFrom::Start((HEADER_BYTES + first * self.id_bytes) as u64))?;
            file.read_exact(&mut bytes)
        });
        read.with_context(|| format!("cannot read token {first} of {}", self.path.display()))?;
        if self.id_bytes == 2 {
            let stored = bytes.as_chunks().0.iter().map(|&it| u16::from_le_bytes(it));
            ids.iter_mut().zip(stored).for_each(|(id, stored)| *id = stored.into());
        } else {
            let stored = bytes.as_chunks().0.iter().map(|&it| u32::from_le_bytes(it));
            ids.iter_mut().zip(stored).for_each(|(id, stored)| *id = stored);
        }
        Ok(())
    }
}
