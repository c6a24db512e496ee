//! One device's benchmark results, joined with its peers': what the leaderboard and the page of
//! `lanefuse serve` show. It serves those alone, and can change in any release.
#![allow(missing_docs)]

mod files;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

pub use crate::files::{Bench, Regret, entries, read_text};
use crate::files::{PeerRun, Run, Shape};

#[derive(Clone)]
pub struct Timed {
    pub variant: String,
    pub time_us: f64,
    pub bound: String,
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

/// By op.
pub type Sections = BTreeMap<String, Vec<Row>>;

pub struct Board {
    pub bench: Bench,
    /// The shapes of real models, and those that no kernel was made for.
    pub sections: Sections,
    pub awkward: Sections,
}

impl Board {
    /// From files of either kind, and from the JSON files in folders. Where two have an op, or for
    /// peers a shape, the later counts.
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let (mut ours, mut peers) = (Vec::<Bench>::new(), Vec::new());
        for path in files_in(paths)? {
            match Run::read(&path)? {
                Run::Peers(run) => peers.push(run),
                Run::Ours(run) => {
                    let (name, first) =
                        (&run.device.name, &ours.first().unwrap_or(&run).device.name);
                    ensure!(
                        name == first,
                        "{} is from {name}, and the files before it from {first}",
                        path.display()
                    );
                    ours.push(run);
                }
            }
        }
        let bench = ours.into_iter().reduce(Bench::updated);
        let bench =
            bench.context("there is no output of `lanefuse bench --json` among the files")?;
        let [mut sections, awkward] = ["real", "awkward"].map(|set| sections_of(&bench, set));
        let pairs = sections.iter().filter_map(|(op, forward)| {
            let (name, backward) = sections.get_key_value(&format!("{op}-backward"))?;
            let both = |it: &Row| {
                backward.iter().find(|other| other.shape == it.shape).map(|other| it.and(other))
            };
            let rows: Vec<_> = forward.iter().filter_map(both).collect();
            (!rows.is_empty()).then(|| (format!("{op}+{name}"), rows))
        });
        sections.extend(pairs.collect::<Vec<_>>());
        peers.iter().for_each(|run| add_peers(&mut sections, run));
        Ok(Self { bench, sections, awkward })
    }

    /// What a chart needs: for each op, a list of its shapes.
    pub fn summary(&self) -> Value {
        let mut ops = BTreeMap::<_, Vec<_>>::new();
        for (op, rows) in self.sections.iter().chain(&self.awkward) {
            ops.entry(op).or_default().extend(rows);
        }
        json!({ "device": self.bench.device.name, "ops": ops })
    }
}

fn files_in(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        if path.is_dir() {
            files.extend(
                entries(path)?.into_iter().filter(|it| it.extension() == Some("json".as_ref())),
            );
        } else {
            files.push(path.clone());
        }
    }
    Ok(files)
}

/// A shape whose chosen variant or baseline gave a wrong result has no row.
fn sections_of(bench: &Bench, set: &str) -> Sections {
    let mut sections = Sections::new();
    for shape in bench.results.iter().filter(|shape| shape.set == set) {
        if let Some(row) = Row::new(shape) {
            sections.entry(shape.op.clone()).or_default().push(row);
        }
    }
    sections
}

/// A gain is within one run, if that run timed us too.
fn add_peers(sections: &mut Sections, run: &PeerRun) {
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
        let timed = |it: &files::Variant| {
            Some(Timed {
                variant: it.variant.clone(),
                time_us: it.time_us?,
                bound: it.bound.clone(),
            })
        };
        let variants: Vec<_> = variants.iter().filter_map(timed).collect();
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

/// The shape, the chosen variant, its time, the floor, and the peer with its time and our gain. Four
/// digits are all that a chart shows.
impl Serialize for Row {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let short = |value: f64| format!("{value:.3e}").parse().unwrap_or(value);
        let peer = |it: &Peer| (it.name.clone(), short(it.time_us), short(it.gain));
        let Self { shape, floor_us, chosen, .. } = self;
        (
            shape,
            &chosen.variant,
            short(chosen.time_us),
            short(*floor_us),
            self.peer.as_ref().map(peer),
        )
            .serialize(serializer)
    }
}
