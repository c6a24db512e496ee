//! Cuts text into the words within which tokens may merge, as each family of tokenizers does.

use regex::Regex;

/// The families' own patterns, less the alternatives `\s+(?!\S)|\s+` that end them all.
const GPT2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+";
const LLAMA3: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+";
const QWEN2: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Family {
    Gpt2,
    /// GPT-2's, after each digit is set apart.
    StarCoder,
    Llama3,
    Qwen2,
}

/// By the values of `tokenizer.ggml.pre`.
pub const FAMILIES: [(&str, Family); 9] = [
    ("gpt-2", Family::Gpt2),
    ("smollm", Family::StarCoder),
    ("starcoder", Family::StarCoder),
    ("refact", Family::StarCoder),
    ("llama-bpe", Family::Llama3),
    ("llama3", Family::Llama3),
    ("llama-v3", Family::Llama3),
    ("qwen2", Family::Qwen2),
    ("deepseek-r1-qwen", Family::Qwen2),
];

pub struct Splitter {
    word: Regex,
    sets_digits_apart: bool,
}

impl Splitter {
    pub fn new(family: Family) -> Self {
        let pattern = match family {
            Family::Gpt2 | Family::StarCoder => GPT2,
            Family::Llama3 => LLAMA3,
            Family::Qwen2 => QWEN2,
        };
        let word = Regex::new(&format!("^(?:{pattern})")).expect("the patterns are valid");
        Self { word, sets_digits_apart: family == Family::StarCoder }
    }

    pub fn for_each_word(&self, text: &str, mut visit: impl FnMut(&str)) {
        let is_apart = |letter: char| self.sets_digits_apart && letter.is_numeric();
        for run in text.split_inclusive(is_apart) {
            let (mut rest, digit) = run.split_at(run.strip_suffix(is_apart).unwrap_or(run).len());
            while !rest.is_empty() {
                let length = self.word.find(rest).map_or_else(|| blank_length(rest), |it| it.end());
                visit(&rest[..length]);
                rest = &rest[length..];
            }
            if !digit.is_empty() {
                visit(digit);
            }
        }
    }
}

/// `\s+(?!\S)|\s+`: a run of whitespace leaves its last character to the word that follows.
fn blank_length(text: &str) -> usize {
    let mut last = 0;
    for (index, letter) in text.char_indices().skip(1) {
        if !letter.is_whitespace() {
            return if last > 0 { last } else { index };
        }
        last = index;
    }
    text.len()
}
