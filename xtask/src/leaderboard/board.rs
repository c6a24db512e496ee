//! One device's results, joined with its peers'.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// As `lanefuse bench --sweep --json` prints it.
#[derive(Deserialize)]
pub struct Bench {
    pub device: Device,
    pub read_gb_per_s: f64,
    pub copy_gb_per_s: f64,
    pub launch_us: f64,
    results: Vec<Shape>,
    pub regret: Vec<Regret>,
}

impl Bench {
    /// With a later run's results for the ops that it has. Each shape keeps its own run's floor.
    fn updated(mut self, later: Self) -> Self {
        let is_kept = |op: &str| later.results.iter().all(|it| it.op != op);
        self.results.retain(|it| is_kept(&it.op));
        self.regret.retain(|it| is_kept(&it.op));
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
struct Shape {
    op: String,
    shape: String,
    set: String,
    floor_us: f64,
    chosen: String,
    variants: Vec<Timed>,
}

/// A wrong result has no time, and so cannot be read.
#[derive(Deserialize, Clone)]
pub struct Timed {
    pub variant: String,
    pub time_us: f64,
    pub bound: String,
}

/// As `benches/peers/run.py --json` writes it.
#[derive(Deserialize)]
struct PeerRun {
    results: Vec<PeerRow>,
}

#[derive(Deserialize)]
struct PeerRow {
    op: String,
    shape: String,
    name: String,
    time_us: Option<f64>,
    ours: bool,
}

pub struct Peer {
    pub name: String,
    pub time_us: f64,
    /// Its time over that of the variant that we choose.
    pub gain: f64,
}

/// An op, or a forward op and its backward together, on one shape.
pub struct Row {
    pub shape: String,
    pub floor_us: f64,
    pub baseline_us: f64,
    pub best: Timed,
    pub chosen: Timed,
    pub peer: Option<Peer>,
}

pub struct Board {
    pub bench: Bench,
    /// Prose about this device's figures.
    pub notes: String,
    /// By op.
    pub sections: BTreeMap<String, Vec<Row>>,
}

impl Board {
    /// One for each folder, the fastest device first.
    pub fn read_all(results: &Path) -> Result<Vec<Self>> {
        let mut boards =
            entries(results)?.iter().map(|it| Self::read(it)).collect::<Result<Vec<_>>>()?;
        boards.sort_by(|a, b| b.bench.read_gb_per_s.total_cmp(&a.bench.read_gb_per_s));
        Ok(boards)
    }

    fn read(folder: &Path) -> Result<Self> {
        let files = entries(folder)?;
        let named = |start: &'static str| {
            let is_named = move |name: &OsStr| name.to_string_lossy().starts_with(start);
            files.iter().filter(move |path| path.file_name().is_some_and(is_named))
        };
        let runs = named("bench").map(|path| read_json(path)).collect::<Result<Vec<Bench>>>()?;
        let bench = runs.into_iter().reduce(Bench::updated);
        let bench = bench.with_context(|| format!("{} has no bench*.json", folder.display()))?;
        let mut sections = BTreeMap::<_, Vec<_>>::new();
        for shape in bench.results.iter().filter(|shape| shape.set == "real") {
            let row =
                Row::new(shape).with_context(|| format!("{} lacks a variant", shape.shape))?;
            sections.entry(shape.op.clone()).or_default().push(row);
        }
        let pairs = sections.iter().filter_map(|(op, forward)| {
            let (name, backward) = sections.get_key_value(&format!("{op}-backward"))?;
            let both = |it: &Row| {
                backward.iter().find(|other| other.shape == it.shape).map(|other| it.and(other))
            };
            let rows: Vec<_> = forward.iter().filter_map(both).collect();
            (!rows.is_empty()).then(|| (format!("{op}+{name}"), rows))
        });
        sections.extend(pairs.collect::<Vec<_>>());

        // Where two runs have a shape, the one whose file sorts later counts.
        for path in named("peers") {
            add_peers(&mut sections, &read_json(path)?);
        }
        let notes = fs::read_to_string(folder.join("notes.md")).unwrap_or_default();
        Ok(Self { bench, notes, sections })
    }
}

/// A gain is within one run, if that run timed us too.
fn add_peers(sections: &mut BTreeMap<String, Vec<Row>>, run: &PeerRun) {
    let mut fastest = HashMap::<_, (&str, f64)>::new();
    for (row, time_us) in run.results.iter().filter_map(|row| Some((row, row.time_us?))) {
        let best = fastest.entry((&row.op, &row.shape, row.ours)).or_insert((&row.name, time_us));
        *best = if time_us < best.1 { (&row.name, time_us) } else { *best };
    }
    for (op, rows) in sections {
        for row in rows {
            if let Some(&(name, time_us)) = fastest.get(&(op, &row.shape, false)) {
                let ours =
                    fastest.get(&(op, &row.shape, true)).map_or(row.chosen.time_us, |it| it.1);
                row.peer = Some(Peer { name: name.into(), time_us, gain: time_us / ours });
            }
        }
    }
}

impl Row {
    fn new(Shape { shape, floor_us, chosen, variants, .. }: &Shape) -> Option<Self> {
        let named = |name: &str| variants.iter().find(|it| it.variant == name);
        let (chosen, fastest) =
            (named(chosen)?, variants.iter().min_by(|a, b| a.time_us.total_cmp(&b.time_us))?);
        /// Closer than this, two variants have the same time.
        const TIE: f64 = 1.01;
        let best = if chosen.time_us <= TIE * fastest.time_us { chosen } else { fastest };
        Some(Self {
            shape: shape.clone(),
            floor_us: *floor_us,
            baseline_us: named("baseline")?.time_us,
            best: best.clone(),
            chosen: chosen.clone(),
            peer: None,
        })
    }

    fn and(&self, backward: &Self) -> Self {
        let sum = |a: &Timed, b: &Timed| Timed {
            variant: format!("{} + {}", a.variant, b.variant),
            time_us: a.time_us + b.time_us,
            bound: if a.time_us > b.time_us { a } else { b }.bound.clone(),
        };
        Self {
            shape: self.shape.clone(),
            floor_us: self.floor_us + backward.floor_us,
            baseline_us: self.baseline_us + backward.baseline_us,
            best: sum(&self.best, &backward.best),
            chosen: sum(&self.chosen, &backward.chosen),
            peer: None,
        }
    }
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let listed =
        fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))?;
    let mut paths = listed.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let read = || anyhow::Ok(serde_json::from_slice(&fs::read(path)?)?);
    read().with_context(|| format!("cannot read {}", path.display()))
}
