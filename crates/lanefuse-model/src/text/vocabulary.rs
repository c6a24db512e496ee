//! The bytes of every token, in one block: a string for each would take several times the memory.

/// How a token comes about.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// A byte, or what merges make. It is spelled in GPT-2's alphabet.
    Merged,
    /// It stands for its own text wherever that appears.
    Added,
    /// It only pads the vocabulary.
    Unused,
}

#[derive(Default)]
pub struct Vocabulary {
    bytes: Vec<u8>,
    ends: Vec<u32>,
    /// Both in the order of their bytes, once [`sorted`](Self::sorted).
    merged: Vec<u32>,
    added: Vec<u32>,
}

impl Vocabulary {
    pub fn push(&mut self, text: &str, kind: Kind) {
        let token = self.ends.len() as u32;
        match (kind, unspell(text)) {
            (Kind::Unused, _) => {}
            (Kind::Merged, Some(bytes)) => {
                self.bytes.extend(bytes);
                self.merged.push(token);
            }
            (Kind::Merged, None) => self.bytes.extend(text.bytes()),
            (Kind::Added, _) => {
                self.bytes.extend(text.bytes());
                self.added.push(token);
            }
        }
        self.ends.push(self.bytes.len() as u32);
    }

    pub fn sorted(mut self) -> Self {
        let sorted = |tokens: &[u32]| {
            let mut tokens = tokens.to_vec();
            tokens.sort_unstable_by_key(|&token| (self.bytes_of(token), token));
            tokens
        };
        (self.merged, self.added) = (sorted(&self.merged), sorted(&self.added));
        self
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Empty for an id beyond the vocabulary.
    pub fn bytes_of(&self, token: u32) -> &[u8] {
        let Some(&end) = self.ends.get(token as usize) else { return &[] };
        let start = token.checked_sub(1).map_or(0, |before| self.ends[before as usize]);
        &self.bytes[start as usize..end as usize]
    }

    pub fn find_merged(&self, bytes: &[u8]) -> Option<u32> {
        let index = self.merged.binary_search_by_key(&bytes, |&token| self.bytes_of(token));
        Some(self.merged[index.ok()?])
    }

    /// The longest added token that `text` begins with.
    pub fn added_at(&self, text: &str) -> Option<u32> {
        let (mut candidates, mut longest) = (&self.added[..], None);
        for (index, byte) in text.bytes().enumerate() {
            let byte_of = |token: &u32| self.bytes_of(*token).get(index).copied();
            candidates = &candidates[candidates.partition_point(|it| byte_of(it) < Some(byte))..];
            candidates = &candidates[..candidates.partition_point(|it| byte_of(it) == Some(byte))];
            let Some(&shortest) = candidates.first() else { break };
            if self.bytes_of(shortest).len() == index + 1 {
                longest = Some(shortest);
            }
        }
        longest
    }
}

/// GPT-2's alphabet spells a printable byte as itself, and the other 68 in order from U+0100 on.
pub fn unspell(text: &str) -> Option<Vec<u8>> {
    let byte = |letter: char| match u32::from(letter) {
        code @ (0x21..=0x7e | 0xa1..=0xac | 0xae..=0xff) => Some(code as u8),
        code @ 0x100..=0x120 => Some((code - 0x100) as u8),
        code @ 0x121..=0x142 => Some((code - 0x121 + 0x7f) as u8),
        0x143 => Some(0xad),
        _ => None,
    };
    text.chars().map(byte).collect()
}
