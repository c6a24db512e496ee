//! A text file as tokens.

use std::fs::File;
use std::io::Read;

use anyhow::{Context, Result, anyhow, ensure};
use rayon::prelude::*;

use super::Encode;
use crate::files::refuse_lfs_pointer;

/// A text and its tokens are held in memory.
const MAX_BYTES: usize = 1 << 30;
/// What one thread tokenizes at a time.
const PIECE_BYTES: usize = 256 << 10;
const LFS_POINTER: &[u8] = b"version https://git-lfs";
const CURE: &str = "--data takes text in UTF-8, or in UTF-16 with a byte order mark, \
                    and llm.c's token files";

pub fn read(mut file: File, length: usize, encode: Encode) -> Result<Vec<u32>> {
    ensure!(
        length <= MAX_BYTES,
        "its {length} bytes are over the limit of {MAX_BYTES} for a text; \
         split it, or make token files of it"
    );
    let mut bytes = vec![0; length];
    file.read_exact(&mut bytes)?;
    if bytes.starts_with(LFS_POINTER) {
        refuse_lfs_pointer(&bytes)?;
    }
    let text = decode(bytes).map_err(|cause| anyhow!("{cause}; {CURE}"))?;
    let encoded: Result<Vec<_>> = pieces(&text, PIECE_BYTES).into_par_iter().map(encode).collect();
    Ok(encoded?.concat())
}

/// Without a byte order mark, and with `\n` for each line break.
pub fn decode(bytes: Vec<u8>) -> Result<String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (units, rest) = bytes.as_chunks();
        let text = char::decode_utf16(units.iter().map(|&it| unit(it))).collect::<Result<_, _>>();
        text.ok().filter(|_| rest.is_empty()).context("its UTF-16 is damaged")
    };
    let text: String = match &bytes[..] {
        [0xff, 0xfe, ..] => utf16(&bytes, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] => utf16(&bytes, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes).map_err(|error| {
            let good = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            anyhow!("line {} is not UTF-8", good.split(|&byte| byte == b'\n').count())
        })?,
    };
    ensure!(!text.contains('\0'), "it has zero bytes, as no text does");
    // Files that were joined have their marks in the middle.
    Ok(text.replace('\u{feff}', "").replace("\r\n", "\n").replace('\r', "\n"))
}

/// Cuts only before a space that ends a word, where no token of a byte-level tokenizer crosses.
pub fn pieces(mut text: &str, least_bytes: usize) -> Vec<&str> {
    let mut pieces = Vec::new();
    while !text.is_empty() {
        let ends_word = |&at: &usize| {
            text.as_bytes()[at] == b' ' && text[..at].ends_with(|it: char| !it.is_whitespace())
        };
        let end = (least_bytes..text.len()).find(ends_word).unwrap_or(text.len());
        pieces.push(&text[..end]);
        text = &text[end..];
    }
    pieces
}
