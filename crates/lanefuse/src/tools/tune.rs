//! Fits the dispatcher to this machine.

use std::path::{Path, PathBuf};
use std::{fmt, fs};

use super::Progress;
use super::bench::{self, GRID_POINTS, Row, Set, Settings};
use super::fit::{self, Regret};
use crate::backend::store;
use crate::dispatch::selector::{self, Entry, TuningFile, device_key, file};
use crate::error::{Error, Result};
use crate::ops::erased::AnyOp;
use crate::ops::{OPS, find_op};
use crate::tensor::Device;

/// Hours of work. A larger number is a slip.
const MAX_GRID_POINTS: usize = 10_000;

/// Checks and times every variant on a device, and writes the tuning file that the dispatcher then
/// follows there, in this process and in later ones. `lanefuse tune` does the same.
///
/// It takes a few minutes, during which the device should be otherwise idle. The file goes to the
/// folder `LANEFUSE_TUNING_DIR`, or else beside the compiled kernels.
///
/// ```no_run
/// use lanefuse::{Device, Tune};
///
/// let tuned = Tune::new().op("mingru").run(&Device::auto()?)?;
/// println!("{tuned}\nwritten to {}", tuned.path().display());
/// # Ok::<(), lanefuse::Error>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Tune {
    ops: Vec<String>,
    grid_points: usize,
}

/// What [`Tune`] wrote. `Display` gives each op's tree, and how it did on shapes that it never saw.
#[derive(Debug, Clone)]
pub struct Tuned {
    path: PathBuf,
    fitted: Vec<(Entry, Option<Regret>)>,
}

impl Default for Tune {
    fn default() -> Self {
        Self::new()
    }
}

impl Tune {
    /// Tunes all ops.
    pub fn new() -> Self {
        Self { ops: Vec::new(), grid_points: GRID_POINTS }
    }

    /// Tunes only the ops that are named so, such as `softmax_topk`. The others keep what the file has.
    pub fn op(mut self, name: impl Into<String>) -> Self {
        self.ops.push(name.into());
        self
    }

    /// How many shapes each op is timed on, from 1 to 10,000. Fewer are quicker, and fit less closely.
    pub fn grid_points(self, grid_points: usize) -> Self {
        Self { grid_points, ..self }
    }

    /// Tunes. If it fails, the file stays as it was.
    pub fn run(&self, device: &Device) -> Result<Tuned> {
        self.run_with_progress(device, |_| ())
    }

    /// The same, and tells `progress` of each shape before it is timed.
    pub fn run_with_progress(
        &self,
        device: &Device,
        mut progress: impl FnMut(Progress<'_>),
    ) -> Result<Tuned> {
        let (ops, grid_points) = (self.ops()?, self.grid_points);
        if !(1..=MAX_GRID_POINTS).contains(&grid_points) {
            let expected = format!("1 to {MAX_GRID_POINTS}");
            return Err(Error::argument("tune", "grid_points", expected, grid_points));
        }
        let failed = |cause| Error::Tuning { device: device.to_string(), cause };
        let path = writable_path(device).map_err(failed)?;

        // On a CPU the benchmarks would take most of the time, and show what the grid does.
        let is_cpu = device.info().level.is_some();
        let sets = if is_cpu { vec![Set::Grid, Set::Unseen] } else { Set::ALL.into() };
        let settings = Settings { sweep: true, sets, grid_points, filter: None };
        let rows = bench::run(device, &ops, &settings, &mut progress)?.rows;
        let fitted = ops.iter().map(|op| fit_op(device, *op, &rows));
        let fitted = fitted.collect::<Result<Vec<_>, _>>().map_err(failed)?;

        save(device, &path, fitted.iter().map(|(entry, _)| entry.clone())).map_err(failed)?;
        selector::forget();
        Ok(Tuned { path, fitted })
    }

    fn ops(&self) -> Result<Vec<&'static dyn AnyOp>> {
        let named = |name: &String| {
            let known = || OPS.iter().map(|op| op.spec().name).collect::<Vec<_>>().join(", ");
            let unknown = || Error::argument("tune", "op", format!("one of {}", known()), name);
            find_op(&name.replace('-', "_")).map(|op| op.spec().name).ok_or_else(unknown)
        };
        let names = self.ops.iter().map(named).collect::<Result<Vec<_>>>()?;
        Ok(OPS
            .iter()
            .copied()
            .filter(|op| names.is_empty() || names.contains(&op.spec().name))
            .collect())
    }
}

/// Tries the folder first, rather than after minutes of timing.
fn writable_path(device: &Device) -> Result<PathBuf, String> {
    let no_folder = || format!("there is no home folder; set {}", file::FOLDER_VARIABLE);
    let path = file::path(device.info()).ok_or_else(no_folder)?;
    let probe = path.with_extension("probe");
    store::write_atomically(&probe, b"\n").map_err(|error| cannot_write(&path, error))?;
    _ = fs::remove_file(probe);
    Ok(path)
}

fn cannot_write(path: &Path, error: std::io::Error) -> String {
    let variable = file::FOLDER_VARIABLE;
    format!("cannot write {}: {error}; name a writable folder in {variable}", path.display())
}

fn fit_op(
    device: &Device,
    op: &dyn AnyOp,
    rows: &[Row],
) -> Result<(Entry, Option<Regret>), String> {
    let name = op.spec().name;
    let rows = || rows.iter().filter(|row| row.op == name);
    for (shape, timing) in rows().flat_map(|row| row.timings.iter().map(|it| (&row.shape, it))) {
        if let Err(wrong) = &timing.seconds {
            return Err(format!("{name}'s `{}` is wrong on {shape}: {wrong}", timing.variant));
        }
    }
    let samples = |are_unseen: bool| {
        let rows = rows().filter(|row| (row.set == Set::Unseen) == are_unseen);
        rows.map(Row::sample).collect::<Vec<_>>()
    };
    let tree = fit::fit(&samples(false)).map_err(|why| format!("{name}: {why}"))?;
    let regret = Regret::of(samples(true).iter().filter_map(|it| it.regret_under(&tree)));
    Ok((Entry { op: name.into(), kernels: Some(op.kernels_key(device.info())), tree }, regret))
}

/// Keeps the other ops' entries. A file with anything that would be lost is kept under another name.
fn save(device: &Device, path: &Path, entries: impl Iterator<Item = Entry>) -> Result<(), String> {
    let old = TuningFile::read(path, device.info());
    let has_comments = || fs::read(path).is_ok_and(|bytes| bytes.contains(&b'#'));
    let mut names = (1..).map(|serial| path.with_extension(format!("set-aside-{serial}")));
    let aside = names.find(|it| fs::symlink_metadata(it).is_err()).expect("the names never end");
    match &old {
        Err(why) => {
            tracing::warn!("moving the old tuning file to {}: {why}", aside.display());
            fs::rename(path, &aside)
        }
        Ok(_) if has_comments() => {
            tracing::warn!("the old tuning file's comments stay in {}", aside.display());
            fs::copy(path, &aside).map(drop)
        }
        Ok(_) => Ok(()),
    }
    .map_err(|error| cannot_write(&aside, error))?;
    let old = old.ok().flatten();
    let mut file =
        old.unwrap_or(TuningFile { device: device_key(device.info()), entries: Vec::new() });
    entries.for_each(|entry| file.insert(entry));
    store::write_atomically(path, file.to_string().as_bytes()).map_err(|it| cannot_write(path, it))
}

impl Tuned {
    /// The tuning file.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl fmt::Display for Tuned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, (Entry { op, tree, .. }, regret)) in self.fitted.iter().enumerate() {
            let regret = regret.map(|it| format!(": regret {it}")).unwrap_or_default();
            write!(f, "{}{op}{regret}\n{tree}", if at > 0 { "\n" } else { "" })?;
        }
        Ok(())
    }
}
