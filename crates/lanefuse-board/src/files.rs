//! The files that timings come in.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use lanefuse::internals::decode_text;
use serde::Deserialize;

const FORMAT: u32 = 1;
const MAX_BYTES: u64 = 256 << 20;

/// As `lanefuse bench --json` prints it.
#[derive(Deserialize)]
pub struct Bench {
    pub device: Device,
    pub read_gb_per_s: f64,
    pub copy_gb_per_s: f64,
    pub launch_us: f64,
    pub(crate) results: Vec<Shape>,
    #[serde(default)]
    pub regret: Vec<Regret>,
}

impl Bench {
    /// With a later run's results for the ops and kinds of shape that it has. Each shape keeps its
    /// own run's floor.
    pub(crate) fn updated(mut self, later: Self) -> Self {
        self.results
            .retain(|old| later.results.iter().all(|it| (&it.op, &it.set) != (&old.op, &old.set)));
        self.regret
            .retain(|old| later.results.iter().all(|it| it.op != old.op || it.set == "awkward"));
        self.results.extend(later.results);
        self.regret.extend(later.regret);
        self.regret.sort_by(|a, b| a.op.cmp(&b.op));
        self
    }
}

#[derive(Deserialize)]
pub struct Device {
    pub name: String,
    pub key: String,
}

#[derive(Deserialize)]
pub struct Regret {
    pub op: String,
    pub shapes: usize,
    pub mean: f64,
    pub worst: f64,
}

#[derive(Deserialize)]
pub struct Shape {
    pub op: String,
    pub shape: String,
    pub set: String,
    pub floor_us: f64,
    pub chosen: String,
    pub variants: Vec<Variant>,
}

#[derive(Deserialize)]
pub struct Variant {
    pub variant: String,
    /// A wrong result has none.
    pub time_us: Option<f64>,
    pub bound: String,
}

/// As `benches/peers/run.py --json` writes it.
#[derive(Deserialize)]
pub struct PeerRun {
    pub results: Vec<PeerRow>,
}

#[derive(Deserialize)]
pub struct PeerRow {
    pub op: String,
    pub shape: String,
    pub name: String,
    pub time_us: Option<f64>,
    pub ours: bool,
}

pub enum Run {
    Ours(Bench),
    Peers(PeerRun),
}

impl Run {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || Self::parse(&read_text(path)?);
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            format: Option<u32>,
        }
        const FOREIGN: &str = "it is from neither `lanefuse bench --json` nor the peers' script";
        let Version { format: Some(format) } = serde_json::from_str(text).context(FOREIGN)? else {
            return serde_json::from_str(text).map(Self::Peers).context(FOREIGN);
        };
        ensure!(format == FORMAT, "its format is {format}, and ours {FORMAT}");
        serde_json::from_str(text).map(Self::Ours).context(FOREIGN)
    }
}

/// A plain file of up to 256 MiB, in any of the encodings that editors and shells write.
pub fn read_text(path: &Path) -> Result<String> {
    let found = fs::metadata(path)?;
    ensure!(found.is_file(), "it is not a plain file");
    ensure!(found.len() <= MAX_BYTES, "it is over {} MiB", MAX_BYTES >> 20);
    Ok(decode_text(&fs::read(path)?))
}

/// In the order of their names.
pub fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let listed =
        fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))?;
    let mut paths = listed.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}
