//! From files to batches. The tokens are cut into windows, and a run's sample `n` is a window that
//! depends on the seed and `n` alone: not on the batch or the ranks, nor on what was read before.

#[cfg(test)]
mod tests;
mod text;
mod token_file;
mod tokens;

use std::ops::Range;

use anyhow::{Result, ensure};
use lanefuse::shard_range;

pub use self::tokens::Fingerprint;
use self::tokens::Tokens;
use super::random::Key;
use super::settings::Settings;

/// The target that `CrossEntropy` passes over by default.
const NO_TARGET: i32 = -100;

/// Turns text into tokens, and adds none of its own.
pub type Encode<'a> = &'a (dyn Fn(&str) -> Result<Vec<u32>> + Sync);

pub struct Data {
    tokens: Tokens,
    batch: usize,
    seq: usize,
    rank: usize,
    ranks: usize,
    /// Those of a step's samples that this rank takes.
    own: Range<usize>,
    /// `None` for the order of the data.
    order: Option<Key>,
    /// The tokens that are trained on. The rest are held out.
    pub split: usize,
}

/// `[2, batch, seq]`: the windows' tokens, and then the token that follows each.
pub struct Batch(pub Vec<i32>);

impl Data {
    pub fn open(
        settings: &Settings,
        rank: usize,
        encode: Encode,
        vocabulary: usize,
    ) -> Result<Self> {
        let Settings { batch, seq, validation, ranks, .. } = *settings;
        let tokens = Tokens::open(&settings.data, encode, vocabulary)?;
        let total = tokens.fingerprint.tokens;
        let held_out = if validation < 1.0 { validation * total as f64 } else { validation };
        let split = total.saturating_sub(held_out as usize);

        let needed = settings.step_tokens() + 1;
        ensure!(
            total >= needed,
            "too little data: it has {total} tokens, and one step needs {needed}; \
             give more --data, or lower --batch, --seq or --accumulate"
        );
        ensure!(
            split >= needed,
            "too little data: {split} of its {total} tokens are left for training, and one step \
             needs {needed}; lower --validation, --batch, --seq or --accumulate"
        );
        ensure!(
            validation == 0.0 || total - split >= 2,
            "--validation {validation} holds out fewer than 2 of the {total} tokens; raise it"
        );
        let order = (!settings.no_shuffle).then(|| Key::of_order(settings.seed));
        let own = shard_range(settings.step_windows(), rank, ranks);
        Ok(Self { tokens, batch, seq, rank, ranks, own, order, split })
    }

    pub fn fingerprint(&self) -> Fingerprint {
        self.tokens.fingerprint
    }

    /// The windows in one epoch.
    fn windows(&self) -> u64 {
        ((self.split - 1) / self.seq) as u64
    }

    /// This rank's samples for a `pass` of the step that begins with the run's sample `first`.
    pub fn training_batch(&self, first: u64, pass: usize) -> Result<Batch> {
        let windows = self.windows();
        let samples = self.own.clone().skip(pass * self.batch).map(|it| first + it as u64);
        let starts = samples.map(|sample| {
            let (epoch, place) = (sample / windows, sample % windows);
            let window = self.order.map_or(place, |key| key.at(epoch).permute(place, windows));
            window as usize * self.seq
        });
        self.gather(starts.take(self.batch))
    }

    /// The held-out tokens that are predicted: all but the first.
    pub fn validation_targets(&self) -> usize {
        (self.fingerprint().tokens - self.split).saturating_sub(1)
    }

    /// The ranks take them in turn.
    pub fn validation_batches(&self) -> impl Iterator<Item = Result<Batch>> {
        let end = self.split + self.validation_targets();
        let batch = move |first| self.gather((first..end).step_by(self.seq).take(self.batch));
        let firsts = (self.split..end).step_by(self.batch * self.seq);
        firsts.skip(self.rank).step_by(self.ranks).map(batch)
    }

    /// Where the windows or the data run out, the batch has no targets.
    fn gather(&self, starts: impl Iterator<Item = usize>) -> Result<Batch> {
        let count = self.batch * self.seq;
        let mut batch = vec![0; count];
        batch.resize(2 * count, NO_TARGET);
        let (inputs, targets) = batch.split_at_mut(count);
        let mut window = Vec::new();
        for (row, start) in starts.enumerate() {
            window.resize((self.seq + 1).min(self.fingerprint().tokens - start), 0);
            self.tokens.read(start, &mut window)?;
            for (at, pair) in (row * self.seq..).zip(window.windows(2)) {
                (inputs[at], targets[at]) = (pair[0] as i32, pair[1] as i32);
            }
        }
        Ok(Batch(batch))
    }
}
