//! `lanefuse tune`

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use lanefuse::Device;
use lanefuse::internals::fit::{self, Regret};
use lanefuse::internals::{AnyOp, Entry, TuningFile, device_info};

use super::bench::Grid;
use crate::console;
use crate::names::{OpNames, hyphenated};
use crate::results::{Results, Shape};

#[derive(clap::Args)]
pub struct Tune {
    #[command(flatten)]
    ops: OpNames,

    #[command(flatten)]
    grid: Grid,

    /// Time nothing: print the trees that choose on this device, and where they come from
    #[arg(long, conflicts_with_all = ["from", "grid_points"])]
    show: bool,

    /// Time nothing: print the tuning file that fits this output of `bench --sweep --json`
    #[arg(long, value_name = "SWEEP.json", conflicts_with = "grid_points")]
    from: Option<PathBuf>,
}

impl Tune {
    pub fn execute(self) -> Result<()> {
        let ops = self.ops.ops();
        match self.from {
            Some(path) => fit_sweep(&path, &ops),
            None if self.show => show(&Device::auto()?, &ops),
            None => tune(&Device::auto()?, &ops, self.grid.grid_points.into()),
        }
    }
}

fn tune(device: &Device, ops: &[&dyn AnyOp], grid_points: usize) -> Result<()> {
    let tune = lanefuse::Tune::new().grid_points(grid_points);
    let tune = ops.iter().fold(tune, |tune, op| tune.op(op.spec().name));
    super::announce_timing(device);
    let tuned = console::with_progress(|progress| tune.run_with_progress(device, progress))?;
    console::print(&tuned)?;
    console::note(format_args!("wrote {}", tuned.path().display()));
    Ok(())
}

fn show(device: &Device, ops: &[&dyn AnyOp]) -> Result<()> {
    console::note(format_args!("selectors for {}", super::describe(device)));
    let section = |op: &&dyn AnyOp| {
        let (tree, origin) = op.selector(device_info(device));
        format!("{}: {origin}\n{tree}", op.spec().name)
    };
    console::print(ops.iter().map(section).collect::<Vec<_>>().join("\n"))
}

fn fit_sweep(path: &Path, ops: &[&dyn AnyOp]) -> Result<()> {
    let (sweep, path) = (Results::read(path)?, path.display());
    let mut entries = Vec::new();
    for name in ops.iter().map(|op| op.spec().name) {
        let op = hyphenated(name);
        let samples = |are_unseen| sweep.shapes_of(&op, are_unseen).map(Shape::sample);
        if sweep.shapes_of(&op, false).any(|shape| shape.set == "grid") {
            let tree = fit::fit(&samples(false).collect::<Vec<_>>());
            let tree = tree.map_err(|why| anyhow!("cannot fit {op} in {path}: {why}"))?;
            if let Some(regret) = Regret::of(samples(true).filter_map(|it| it.regret_under(&tree)))
            {
                console::note(format_args!("{op}: regret {regret}"));
            }
            entries.push(Entry { op: name.into(), kernels: None, tree });
        }
    }
    ensure!(!entries.is_empty(), "{path} has no grid for these ops; `bench --sweep` times one");
    console::print(TuningFile { device: sweep.device.key, entries })
}
