//! Turns tokens into text as they come.

use std::char::REPLACEMENT_CHARACTER;

use crate::{Result, Tokenizer};

/// A token may end within a character, and its text may depend on the token before it. So new
/// tokens are decoded behind those of the last piece, and wait while their text ends in U+FFFD.
pub struct TextStream<'a> {
    tokenizer: Option<&'a Tokenizer>,
    text: String,
    /// The tokens of the last piece, and then those that wait.
    window: Vec<u32>,
    waiting: usize,
}

impl<'a> TextStream<'a> {
    pub fn new(tokenizer: Option<&'a Tokenizer>) -> Self {
        Self { tokenizer, text: String::new(), window: Vec::new(), waiting: 0 }
    }

    /// The text that this token completes, which may be none.
    pub fn push(&mut self, token: u32) -> Result<&str> {
        self.window.push(token);
        self.waiting += 1;
        self.take(|piece| !piece.is_empty() && !piece.ends_with(REPLACEMENT_CHARACTER))
    }

    /// The text of the tokens that still wait.
    pub fn flush(&mut self) -> Result<&str> {
        self.take(|_| true)
    }

    pub fn into_text(self) -> String {
        self.text
    }

    fn take(&mut self, is_ready: fn(&str) -> bool) -> Result<&str> {
        let Some(tokenizer) = self.tokenizer else { return Ok("") };
        let (start, settled) = (self.text.len(), self.window.len() - self.waiting);
        let before = tokenizer.decode(&self.window[..settled])?;
        let piece = match tokenizer.decode(&self.window)?.strip_prefix(&before) {
            Some(piece) => piece.to_owned(),
            // The tokenizer revised text that has gone out.
            None => tokenizer.decode(&self.window[settled..])?,
        };
        if is_ready(&piece) {
            self.text += &piece;
            self.window.drain(..settled);
            self.waiting = 0;
        }
        Ok(&self.text[start..])
    }
}
