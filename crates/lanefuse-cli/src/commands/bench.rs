//! `lanefuse bench`

use anyhow::{Result, ensure};
use lanefuse::Device;
use lanefuse::internals::bench::{self, Report, Row, Settings, Timing};
use lanefuse::internals::ceilings::Ceilings;
use lanefuse::internals::{AnyOp, device_info};
use serde_json::{Value, json};

use crate::console;
use crate::names::{OpNames, hyphenated};
use crate::table::Column::{Left, Right};
use crate::table::Table;

const MICROSECONDS: f64 = 1e6;
const GIGABYTE: f64 = 1e9;

#[derive(clap::Args)]
pub struct Bench {
    #[command(flatten)]
    ops: OpNames,

    /// Time every variant
    #[arg(long)]
    sweep: bool,

    /// Only the shapes whose label contains this
    #[arg(long, value_name = "TEXT")]
    filter: Option<String>,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Bench {
    pub fn execute(self) -> Result<()> {
        let (device, ops) = (Device::auto()?, self.ops.ops());
        if let Some(text) = &self.filter {
            let shapes = |op: &&dyn AnyOp| op.benchmarks(device_info(&device));
            let matches = ops.iter().flat_map(shapes).any(|shape| shape.name.contains(text));
            ensure!(matches, "--filter: no shape's label contains `{text}`");
        }
        console::note(format_args!("timing on {}", super::describe(&device)));
        if cfg!(debug_assertions) {
            console::note("note: this is a debug build; time one made with `--release`");
        }
        let settings = Settings { sweep: self.sweep, filter: self.filter };
        let report =
            console::with_progress(|progress| bench::run(&device, &ops, &settings, progress))?;

        if self.json {
            console::print_json(&to_json(&device, &report))?;
        } else {
            console::print(format_args!(
                "{}\n\n{}",
                heading(&device, report.ceilings),
                table(&report)
            ))?;
        }
        let wrong = timings(&report).filter(|(_, timing)| timing.seconds.is_err()).count();
        ensure!(wrong == 0, "{wrong} results were wrong on {device}, and were not timed");
        Ok(())
    }
}

fn timings(report: &Report) -> impl Iterator<Item = (&Row, &Timing)> {
    report.rows.iter().flat_map(|row| row.timings.iter().map(move |timing| (row, timing)))
}

fn heading(device: &Device, Ceilings { read, copy, launch }: Ceilings) -> String {
    let (device, read, copy) = (super::describe(device), read / GIGABYTE, copy / GIGABYTE);
    let memory = format!("{device}: reads {read:.1} GB/s, copies {copy:.1} GB/s");
    if launch > 0.0 { format!("{memory}, launches in {} us", microseconds(launch)) } else { memory }
}

fn table(report: &Report) -> Table {
    let mut table = Table::new(&[
        Left("op"),
        Left("shape"),
        Left("variant"),
        Right("time us"),
        Right("floor us"),
        Right("share"),
        Left(""),
    ]);
    for (row, Timing { variant, seconds }) in timings(report) {
        let (time, share) = match seconds {
            Ok(seconds) => (microseconds(*seconds), format!("{:.0}%", 100.0 * row.floor / seconds)),
            Err(_) => Default::default(),
        };
        let remark = match seconds {
            Err(wrong) => format!("WRONG: {wrong}"),
            Ok(_) if *variant != row.chosen => String::new(),
            Ok(_) if row.bound == "memory" => "chosen".into(),
            Ok(_) => format!("chosen; {}-bound", row.bound),
        };
        let (op, floor) = (hyphenated(row.op), microseconds(row.floor));
        table.push(&[&op, &row.shape, variant, &time, &floor, &share, &remark]);
    }
    table
}

/// At least three significant digits, from 1 us up.
fn microseconds(seconds: f64) -> String {
    match seconds * MICROSECONDS {
        time @ ..10.0 => format!("{time:.2}"),
        time @ ..1000.0 => format!("{time:.1}"),
        time => format!("{time:.0}"),
    }
}

fn to_json(device: &Device, report: &Report) -> Value {
    let result = |(row, timing): (&Row, &Timing)| {
        let seconds = timing.seconds.as_ref().ok();
        json!({
            "op": hyphenated(row.op),
            "shape": row.shape,
            "variant": timing.variant,
            "chosen": timing.variant == row.chosen,
            "time_us": seconds.map(|seconds| seconds * MICROSECONDS),
            "floor_us": row.floor * MICROSECONDS,
            "share": seconds.map(|seconds| row.floor / seconds),
            "bound": row.bound,
            "bytes": row.bytes,
            "failure": timing.seconds.as_ref().err(),
        })
    };
    json!({
        "device": super::describe_in_json(device),
        "read_gb_per_s": report.ceilings.read / GIGABYTE,
        "copy_gb_per_s": report.ceilings.copy / GIGABYTE,
        "launch_us": report.ceilings.launch * MICROSECONDS,
        "results": timings(report).map(result).collect::<Vec<_>>(),
    })
}

#[test]
fn the_table_marks_the_chosen_variant_and_wrong_results() {
    let timings = vec![
        Timing { variant: "fast", seconds: Ok(4e-6) },
        Timing { variant: "broken", seconds: Err("NaN".into()) },
        Timing { variant: "baseline", seconds: Ok(1e-4) },
    ];
    let (op, shape) = ("my_op", "f32 4".into());
    let row = Row { op, shape, bytes: 16, floor: 3e-6, bound: "memory", chosen: "fast", timings };
    let report =
        Report { ceilings: Ceilings { read: 1.0, copy: 1.0, launch: 0.0 }, rows: vec![row] };
    let expected = "\
op     shape  variant   time us  floor us  share
my-op  f32 4  fast         4.00      3.00    75%  chosen
my-op  f32 4  broken                 3.00         WRONG: NaN
my-op  f32 4  baseline    100.0      3.00     3%
";
    assert_eq!(table(&report).to_string(), expected);
}
