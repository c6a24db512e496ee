//! What `bench --json` writes, and `bench --compare` and `tune --from` read back.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use lanefuse::Device;
use lanefuse::internals::bench::{Report, Row, Set, Timing};
use lanefuse::internals::fit::{Regret, Sample};
use lanefuse::internals::{decode_text, device_info, device_key};
use serde::{Deserialize, Serialize};

use crate::names::hyphenated;

const FORMAT: u32 = 1;
const MAX_BYTES: u64 = 256 << 20;
const MICROSECONDS: f64 = 1e6;
const GIGABYTE: f64 = 1e9;

#[derive(Serialize, Deserialize)]
pub struct Results {
    format: u32,
    pub device: Hardware,
    pub read_gb_per_s: f64,
    pub copy_gb_per_s: f64,
    pub launch_us: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub matrix_tflop_per_s: Option<f64>,
    pub results: Vec<Shape>,
}

#[derive(Serialize, Deserialize, PartialEq)]
pub struct Hardware {
    backend: String,
    name: String,
    /// As in a tuning file.
    pub key: String,
}

#[derive(Serialize, Deserialize)]
pub struct Shape {
    pub op: String,
    pub shape: String,
    pub set: String,
    features: BTreeMap<String, f64>,
    bytes: usize,
    pub floor_us: f64,
    pub chosen: String,
    pub variants: Vec<Timed>,
}

#[derive(Serialize, Deserialize)]
pub struct Timed {
    pub variant: String,
    pub time_us: Option<f64>,
    pub bound: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

/// Five digits are more than any timing has.
fn rounded(value: f64) -> f64 {
    format!("{value:.4e}").parse().unwrap_or(value)
}

impl Results {
    pub fn new(device: &Device, Report { ceilings, rows }: Report) -> Self {
        let key = device_key(device_info(device));
        Self {
            format: FORMAT,
            device: Hardware { backend: device.to_string(), name: device.name().into(), key },
            read_gb_per_s: rounded(ceilings.read / GIGABYTE),
            copy_gb_per_s: rounded(ceilings.copy / GIGABYTE),
            launch_us: rounded(ceilings.launch * MICROSECONDS),
            matrix_tflop_per_s: ceilings.matrix.map(|rate| rounded(rate / 1e12)),
            results: rows.into_iter().map(Shape::new).collect(),
        }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let found = fs::metadata(path)?;
            ensure!(found.is_file(), "it is not a plain file");
            ensure!(found.len() <= MAX_BYTES, "it is over 256 MiB");
            Self::parse(&decode_text(&fs::read(path)?))
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        const FOREIGN: &str = "it is not what `lanefuse bench --json` prints";
        let Version { format } = serde_json::from_str(text).context(FOREIGN)?;
        ensure!(format == FORMAT, "its format is {format}, and ours {FORMAT}");
        serde_json::from_str(text).context(FOREIGN)
    }

    /// In the order of their first shapes.
    pub fn ops(&self) -> Vec<&str> {
        let mut ops = Vec::new();
        for shape in &self.results {
            ops.extend((!ops.contains(&&*shape.op)).then_some(&*shape.op));
        }
        ops
    }

    /// The shapes of an op that selectors are judged by, or else those that they are fitted to.
    pub fn shapes_of(&self, op: &str, are_unseen: bool) -> impl Iterator<Item = &Shape> {
        let is_wanted = move |it: &Shape| (it.set == Set::Unseen.name()) == are_unseen;
        self.results.iter().filter(move |it| it.op == op && is_wanted(it))
    }

    /// The dispatcher's.
    pub fn regret(&self, op: &str) -> Option<Regret> {
        Regret::of(self.shapes_of(op, true).filter_map(|it| it.sample().regret(&it.chosen)))
    }
}

impl Shape {
    fn new(Row { op, shape, set, features, bytes, floor, chosen, timings }: Row) -> Self {
        let timed = |Timing { variant, seconds, bound }| Timed {
            variant: variant.into(),
            time_us: seconds.as_ref().ok().map(|seconds| rounded(seconds * MICROSECONDS)),
            bound: bound.into(),
            failure: seconds.err(),
        };
        Self {
            op: hyphenated(op),
            shape,
            set: set.name().into(),
            features: features.into_iter().map(|(name, it)| (name.into(), rounded(it))).collect(),
            bytes,
            floor_us: rounded(floor * MICROSECONDS),
            chosen: chosen.into(),
            variants: timings.into_iter().map(timed).collect(),
        }
    }

    pub fn chosen_time(&self) -> Option<f64> {
        self.variants.iter().find(|it| it.variant == self.chosen)?.time_us
    }

    pub fn sample(&self) -> Sample {
        let times = self.variants.iter().filter_map(|it| Some((it.variant.clone(), it.time_us?)));
        Sample {
            features: self.features.clone().into_iter().collect(),
            times: times.collect(),
            is_real: self.set == Set::Real.name(),
        }
    }
}

#[test]
fn results_of_version_1_open() {
    let results = Results::parse(include_str!("results-sample-v1.json")).unwrap();
    assert_eq!(results.ops(), ["my-op"]);
    assert_eq!(results.results[0].chosen_time(), Some(4.0));
    assert_eq!(results.regret("my-op"), Some(Regret { shapes: 1, mean: 1.0, worst: 1.0 }));
}
