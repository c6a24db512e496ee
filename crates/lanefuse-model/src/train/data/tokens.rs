//! All the files of a data set as one sequence of tokens.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::token_file::TokenFile;
use super::{Encode, text};
use crate::files::open_regular;
use crate::train::random::Key;

/// So many ids of a file are checked at a time.
const SCAN_IDS: usize = 1 << 16;

pub struct Tokens {
    parts: Vec<Part>,
    /// Where each part begins.
    starts: Vec<usize>,
    pub fingerprint: Fingerprint,
}

/// Tells one data set from another.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub tokens: usize,
    hash: u64,
}

enum Part {
    Text(Vec<u32>),
    File(TokenFile),
}

impl Tokens {
    /// Goes through every id once, so that a bad one is found now rather than hours into the run.
    pub fn open(paths: &[PathBuf], encode: Encode, vocabulary: usize) -> Result<Self> {
        let open = |path: &PathBuf| {
            let part = Part::open(path, encode).and_then(|it| Ok((it.scan(vocabulary)?, it)));
            part.with_context(|| format!("cannot use {}", path.display()))
        };
        let mut fingerprint = Fingerprint { tokens: 0, hash: 0 };
        let (mut parts, mut starts) = (Vec::new(), Vec::new());
        for opened in paths.par_iter().map(open).collect::<Vec<_>>() {
            let (hash, part) = opened?;
            starts.push(fingerprint.tokens);
            fingerprint.tokens += part.len();
            fingerprint.hash = Key(fingerprint.hash).at(hash).0;
            parts.push(part);
        }
        Ok(Self { parts, starts, fingerprint })
    }

    pub fn read(&self, mut first: usize, mut ids: &mut [u32]) -> Result<()> {
        while !ids.is_empty() {
            let index = self.starts.partition_point(|&start| start <= first) - 1;
            let (part, within) = (&self.parts[index], first - self.starts[index]);
            let (now, rest) = ids.split_at_mut(ids.len().min(part.len() - within));
            part.read(within, now)?;
            (first, ids) = (first + now.len(), rest);
        }
        Ok(())
    }
}

impl Part {
    fn open(path: &Path, encode: Encode) -> Result<Self> {
        let (file, length) = open_regular(path)?;
        Ok(match TokenFile::recognise(path, &file, length)? {
            Some(tokens) => Self::File(tokens),
            None => Self::Text(text::read(file, length, encode)?),
        })
    }

    fn len(&self) -> usize {
        match self {
            Self::Text(ids) => ids.len(),
            Self::File(file) => file.len,
        }
    }

    fn read(&self, first: usize, ids: &mut [u32]) -> Result<()> {
        match self {
            Self::Text(all) => ids.copy_from_slice(&all[first..][..ids.len()]),
            Self::File(file) => file.read(first, ids)?,
        }
        Ok(())
    }

    /// The hash of its ids, if all are within the vocabulary.
    fn scan(&self, vocabulary: usize) -> Result<u64> {
        let (mut ids, mut hash) = (Vec::new(), 0u64);
        for first in (0..self.len()).step_by(SCAN_IDS) {
            ids.resize(SCAN_IDS.min(self.len() - first), 0);
            self.read(first, &mut ids)?;
            for (index, &id) in (first..).zip(&ids) {
                if id as usize >= vocabulary {
                    bail!(
                        "token {index} has the id {id}, beyond the model's vocabulary of \
                         {vocabulary}; choose the --tokenizer or the --init that it was made for"
                    );
                }
                hash = hash.wrapping_add(Key((index as u64) << 32).at(id.into()).0);
            }
        }
        Ok(hash)
    }
}
