//! What a run is asked to do. Each field is the flag of its name, and messages call it so.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use lanefuse::DType;
use serde::{Deserialize, Serialize};

use super::tiktoken::Encoding;

/// Far beyond any device, and small enough that no product of sizes overflows.
const MAX_STEP_TOKENS: usize = 1 << 30;
/// The optimiser counts its updates in 32 bits.
const MAX_STEPS: u64 = i32::MAX as u64;

/// Flags that a resumed run may change. The data is compared by its tokens, wherever they now lie,
/// and those that divide a step by its windows.
const CHANGEABLE: [&str; 9] = [
    "data",
    "steps",
    "validate-every",
    "save-every",
    "batch",
    "accumulate",
    "ranks",
    "windows",
    "zero",
];

/// All that decides the course of a run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Settings {
    /// Texts or token files, which are read as one sequence of tokens.
    pub data: Vec<PathBuf>,
    /// The model to begin with, as a name on the hub or a folder.
    pub init: Option<PathBuf>,
    /// The sizes of a new model, if there is no `init`.
    pub preset: Option<Preset>,
    /// `None` for the initial model's own.
    pub tokenizer: Option<Encoding>,
    /// Where the run ends.
    pub steps: u64,
    /// The windows in one pass through the model, on each rank.
    pub batch: usize,
    /// The tokens in a window.
    pub seq: usize,
    /// The passes in one step.
    pub accumulate: usize,
    /// The highest learning rate.
    pub lr: f64,
    /// How it goes on after the warm-up.
    pub schedule: Schedule,
    /// The steps over which it rises.
    pub warmup: u64,
    /// Of tensors with two or more axes.
    pub weight_decay: f64,
    /// The largest norm of the gradient, or 0 for any.
    pub clip: f64,
    /// Of the activations and the working copy of the weights.
    pub precision: Precision,
    /// Selects the initial weights, the order of the data and the stochastic rounding.
    pub seed: u64,
    /// Whether windows come in the order of the data.
    pub no_shuffle: bool,
    /// How much of the data's end is held out: a share if below 1, and else a number of tokens.
    pub validation: f64,
    /// The steps between validations.
    pub validate_every: u64,
    /// The steps between checkpoints, or `None` to go by the clock.
    pub save_every: Option<u64>,
    /// The processes. It is no flag: the launcher gives it.
    #[serde(default = "one")]
    pub ranks: usize,
    /// The windows in a step, if they leave room in its passes. It is no flag either: only a run
    /// that has moved to another number of ranks has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub windows: Option<usize>,
    /// 1 if each rank keeps only its share of the optimiser's state, and else 0.
    #[serde(default)]
    pub zero: u8,
}

fn one() -> usize {
    1
}

/// The sizes of a new model, by its parameters with GPT-2's vocabulary.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Preset {
    /// 2 layers of 64.
    #[serde(rename = "tiny")]
    Tiny,
    /// 4 layers of 256.
    #[serde(rename = "16m")]
    M16,
    /// 8 layers of 512.
    #[serde(rename = "51m")]
    M51,
    /// 12 layers of 768, as the published GPT-2.
    #[serde(rename = "124m")]
    M124,
}

/// The course of the learning rate after its warm-up.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Schedule {
    /// It stays.
    Constant,
    /// It falls to a tenth, along half a cosine.
    Cosine,
}

/// The type that a model computes in. Master weights, gradients and moments are always f32.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    /// With no working copy.
    F32,
    /// With a stochastically rounded working copy.
    Bf16,
    /// With dynamic loss scaling.
    F16,
}

impl Precision {
    /// The library's name for it.
    pub fn dtype(self) -> DType {
        match self {
            Self::F32 => DType::F32,
            Self::Bf16 => DType::BF16,
            Self::F16 => DType::F16,
        }
    }
}

impl Settings {
    /// The windows in one step, on all ranks together.
    pub fn step_windows(&self) -> usize {
        self.windows.unwrap_or(self.room())
    }

    fn room(&self) -> usize {
        self.batch.saturating_mul(self.accumulate).saturating_mul(self.ranks)
    }

    /// The same run on so many ranks, with these flags if they are given. Where the ranks change,
    /// a flag that is left out is chosen so that a step keeps its windows, if it can.
    pub fn divided(self, ranks: usize, batch: Option<usize>, accumulate: Option<usize>) -> Self {
        let windows = self.step_windows();
        let (old_batch, old_accumulate) = (self.batch, self.accumulate);
        let other = |given: usize| {
            let together = given.checked_mul(ranks).filter(|&it| it > 0)?;
            (ranks != self.ranks && windows.is_multiple_of(together)).then(|| windows / together)
        };
        let (batch, accumulate) = match (batch, accumulate) {
            (None, None) if ranks != self.ranks => {
                // No larger a batch than before, since that is known to fit.
                let each = windows.div_ceil(ranks);
                let accumulate = each.div_ceil(old_batch.max(1)).max(1);
                let moved = Self { ranks, batch: each.div_ceil(accumulate), accumulate, ..self };
                return Self { windows: Some(windows).filter(|&it| it != moved.room()), ..moved };
            }
            (Some(batch), None) => (batch, other(batch).unwrap_or(old_accumulate)),
            (None, Some(accumulate)) => (other(accumulate).unwrap_or(old_batch), accumulate),
            _ => (batch.unwrap_or(old_batch), accumulate.unwrap_or(old_accumulate)),
        };
        let is_same = (ranks, batch, accumulate) == (self.ranks, old_batch, old_accumulate);
        Self { ranks, batch, accumulate, windows: self.windows.filter(|_| is_same), ..self }
    }

    /// The tokens in one step.
    pub fn step_tokens(&self) -> usize {
        self.step_windows() * self.seq
    }

    pub(super) fn check(&self) -> Result<()> {
        let Self { steps, batch, seq, accumulate, .. } = *self;
        ensure!(!self.data.is_empty(), "there is no run to resume, and a new one needs --data");
        ensure!((1..=MAX_STEPS).contains(&steps), "--steps is {steps}; expected 1 to {MAX_STEPS}");
        for (flag, count) in [
            ("batch", batch as u64),
            ("seq", seq as u64),
            ("accumulate", accumulate as u64),
            ("validate-every", self.validate_every),
            ("save-every", self.save_every.unwrap_or(1)),
        ] {
            ensure!(count > 0, "--{flag} is 0; expected 1 or more");
        }
        ensure!(
            self.room().saturating_mul(seq) <= MAX_STEP_TOKENS,
            "a step may have {MAX_STEP_TOKENS} tokens; lower --batch, --seq or --accumulate"
        );
        let (windows, zero) = (self.step_windows(), self.zero);
        ensure!(
            (1..=self.room()).contains(&windows),
            "a step's {windows} windows do not fit its passes"
        );
        ensure!(zero <= 1, "--zero is {zero}; expected 0 or 1");
        for (flag, value) in [
            ("lr", self.lr),
            ("weight-decay", self.weight_decay),
            ("clip", self.clip),
            ("validation", self.validation),
        ] {
            let is_usable = value >= 0.0 && (value as f32).is_finite();
            ensure!(is_usable, "--{flag} is {value:?}; expected a finite number, 0 or more");
        }
        Ok(())
    }

    /// Refuses what would make a resumed run another one than that which `began`.
    pub(super) fn check_continues(&self, began: &Self) -> Result<()> {
        const CURE: &str = "leave the flag out, or begin a new run with this one as its --init";
        let (now, then) = (serde_json::to_value(self)?, serde_json::to_value(began)?);
        for (flag, value) in now.as_object().into_iter().flatten() {
            match &then[flag] {
                old if old == value || CHANGEABLE.contains(&flag.as_str()) => {}
                old if old.is_null() || old == false => {
                    bail!("the run began without --{flag}; {CURE}")
                }
                old => bail!("--{flag} is {value}, but the run began with {old}; {CURE}"),
            }
        }
        let (now, then) = (self.step_windows(), began.step_windows());
        let ranks = if self.ranks > 1 { " times the ranks" } else { "" };
        ensure!(
            now == then || self.ranks != began.ranks,
            "--batch times --accumulate{ranks} is {now}, but the run began with {then}"
        );
        Ok(())
    }
}

#[cfg(test)]
impl Settings {
    /// One rank with batches of 2 windows of 3.
    pub(super) fn small(data: Vec<PathBuf>) -> Self {
        Self {
            data,
            init: None,
            preset: None,
            tokenizer: None,
            steps: 1,
            batch: 2,
            seq: 3,
            accumulate: 1,
            lr: 0.0,
            schedule: Schedule::Constant,
            warmup: 0,
            weight_decay: 0.0,
            clip: 0.0,
            precision: Precision::F32,
            seed: 0,
            no_shuffle: true,
            validation: 0.0,
            validate_every: 1,
            save_every: None,
            ranks: 1,
            windows: None,
            zero: 0,
        }
    }
}

#[test]
fn a_run_that_moves_keeps_its_step_unless_the_flags_forbid_it() {
    let began = Settings { ranks: 8, batch: 16, accumulate: 4, ..Settings::small(Vec::new()) };
    for (ranks, batch, accumulate, wanted) in [
        (8, None, None, [16, 4, 512]),
        (4, None, None, [16, 8, 512]),
        (64, None, None, [8, 1, 512]),
        (3, None, None, [16, 11, 512]),
        (1000, None, None, [1, 1, 512]),
        (4, Some(8), None, [8, 16, 512]),
        (4, None, Some(2), [64, 2, 512]),
        (3, Some(16), None, [16, 4, 192]),
        (4, Some(16), Some(4), [16, 4, 256]),
    ] {
        let moved = began.clone().divided(ranks, batch, accumulate);
        assert_eq!([moved.batch, moved.accumulate, moved.step_windows()], wanted);
        assert_eq!(moved.clone().divided(ranks, batch, accumulate), moved);
        moved.check_continues(&began).unwrap();
    }
}
