//! The flags that make a run's settings. One that is left out is as in the resumed run, or else
//! has its default.

use std::path::{self, PathBuf};

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use lanefuse::{BackendKind, Device};
use lanefuse_model::internals::train::{Encoding, Precision, Preset, Schedule, Settings};
use serde::de::DeserializeOwned;

const DEFAULT_STEPS: u64 = 1000;
const LONGEST_DEFAULT_WARMUP: u64 = 1000;

#[derive(clap::Args)]
pub struct Flags {
    /// Text files, or llm.c's token files
    #[arg(long, value_name = "FILE", num_args = 1.., required_unless_present = "resume")]
    data: Vec<PathBuf>,

    /// Begin with this GPT-2 model: a Hugging Face name, or a folder in that layout
    #[arg(long, value_name = "M", conflicts_with = "preset")]
    init: Option<PathBuf>,

    /// The sizes of a new model [default: tiny]
    #[arg(long, ignore_case = true, value_parser = one_of::<Preset>(&["tiny", "16m", "51m", "124m"]))]
    preset: Option<Preset>,

    /// How a text becomes tokens [default: the initial model's own, or gpt2]
    #[arg(long, ignore_case = true, value_parser = one_of::<Encoding>(&["gpt2", "o200k_base"]))]
    tokenizer: Option<Encoding>,

    /// The steps of the whole run [default: 1000]
    #[arg(long, value_name = "N")]
    steps: Option<u64>,

    /// The windows in one pass through the model, on each rank [default: 4]
    #[arg(long, value_name = "B")]
    batch: Option<usize>,

    /// The tokens in a window [default: 64]
    #[arg(long, value_name = "T")]
    seq: Option<usize>,

    /// The passes whose gradients make one step [default: 1]
    #[arg(long, value_name = "A")]
    accumulate: Option<usize>,

    /// The highest learning rate [default: 2e-3 to 6e-4 by the preset; 1e-4 with --init]
    #[arg(long, allow_negative_numbers = true)]
    lr: Option<f64>,

    /// How it goes on after the warm-up; the cosine ends at a tenth [default: cosine]
    #[arg(long, ignore_case = true, value_parser = one_of::<Schedule>(&["constant", "cosine"]))]
    schedule: Option<Schedule>,

    /// The steps over which it rises [default: 0 if constant, else a tenth of all, up to 1000]
    #[arg(long, value_name = "N")]
    warmup: Option<u64>,

    /// AdamW's decay of tensors with two or more axes [default: 0.1]
    #[arg(long, value_name = "W", allow_negative_numbers = true)]
    weight_decay: Option<f64>,

    /// The largest norm of the gradient; 0 clips nothing [default: 1]
    #[arg(long, value_name = "NORM", allow_negative_numbers = true)]
    clip: Option<f64>,

    /// The type to compute in [default: bf16 on a GPU, f32 on the CPU]
    #[arg(long, ignore_case = true, value_parser = one_of::<Precision>(&["f32", "bf16", "f16"]))]
    precision: Option<Precision>,

    /// Selects the initial weights, the order of the data and the rounding [default: 0]
    #[arg(long, value_name = "S")]
    seed: Option<u64>,

    /// Take the windows in the order of the data
    #[arg(long)]
    no_shuffle: bool,

    /// Hold out the data's end: a share such as 0.05, or a number of tokens [default: 0]
    #[arg(long, value_name = "V", allow_negative_numbers = true)]
    validation: Option<f64>,

    /// The steps between validations [default: 100]
    #[arg(long, value_name = "N")]
    validate_every: Option<u64>,

    /// The steps between checkpoints [default: as many as take five minutes]
    #[arg(long, value_name = "N")]
    save_every: Option<u64>,

    /// 1 leaves each rank only its share of the optimiser's state [default: 0]
    #[arg(long, value_name = "STAGE", value_parser = clap::value_parser!(u8).range(0..=1))]
    zero: Option<u8>,
}

/// Parses the names that a run's record has for the values of `T`.
fn one_of<T>(names: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: DeserializeOwned + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(names).try_map(|it| serde_json::from_value(it.to_lowercase().into()))
}

impl Flags {
    pub fn settings(
        self,
        resumed: Option<Settings>,
        device: &Device,
        ranks: usize,
    ) -> Result<Settings> {
        let base = resumed.unwrap_or_else(|| self.defaults(device, ranks));
        let base = base.divided(ranks, self.batch, self.accumulate);
        // A run can then be resumed from any folder.
        let data = self.data.iter().map(path::absolute).collect::<Result<Vec<_>, _>>()?;
        let init = self.init.map(|typed| match path::absolute(&typed) {
            Ok(folder) if folder.is_dir() || Some(&folder) == base.init.as_ref() => {
                folder.components().collect()
            }
            _ => typed,
        });
        Ok(Settings {
            data: if data.is_empty() { base.data } else { data },
            init: init.or(base.init),
            preset: self.preset.or(base.preset),
            tokenizer: self.tokenizer.or(base.tokenizer),
            steps: self.steps.unwrap_or(base.steps),
            seq: self.seq.unwrap_or(base.seq),
            lr: self.lr.unwrap_or(base.lr),
            schedule: self.schedule.unwrap_or(base.schedule),
            warmup: self.warmup.unwrap_or(base.warmup),
            weight_decay: self.weight_decay.unwrap_or(base.weight_decay),
            clip: self.clip.unwrap_or(base.clip),
            precision: self.precision.unwrap_or(base.precision),
            seed: self.seed.unwrap_or(base.seed),
            no_shuffle: self.no_shuffle || base.no_shuffle,
            validation: self.validation.unwrap_or(base.validation),
            validate_every: self.validate_every.unwrap_or(base.validate_every),
            save_every: self.save_every.or(base.save_every),
            zero: self.zero.unwrap_or(base.zero),
            ..base
        })
    }

    /// Some depend on the flags that are given.
    fn defaults(&self, device: &Device, ranks: usize) -> Settings {
        let preset = self.init.is_none().then(|| self.preset.unwrap_or(Preset::Tiny));
        let is_cpu = device.kind() == BackendKind::Cpu;
        Settings {
            data: Vec::new(),
            init: None,
            preset,
            tokenizer: preset.map(|_| Encoding::Gpt2),
            steps: DEFAULT_STEPS,
            batch: 4,
            seq: 64,
            accumulate: 1,
            lr: match preset {
                Some(Preset::Tiny) => 2e-3,
                Some(Preset::M16) => 1.5e-3,
                Some(Preset::M51) => 1e-3,
                Some(Preset::M124) => 6e-4,
                None => 1e-4,
            },
            schedule: Schedule::Cosine,
            warmup: match self.schedule {
                Some(Schedule::Constant) => 0,
                _ => LONGEST_DEFAULT_WARMUP.min(self.steps.unwrap_or(DEFAULT_STEPS) / 10),
            },
            weight_decay: 0.1,
            clip: 1.0,
            precision: if is_cpu { Precision::F32 } else { Precision::Bf16 },
            seed: 0,
            no_shuffle: false,
            validation: 0.0,
            validate_every: 100,
            save_every: None,
            ranks,
            windows: None,
            zero: 0,
        }
    }
}
