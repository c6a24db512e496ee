//! `lanefuse bench`

mod compare;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use lanefuse::Device;
use lanefuse::internals::bench::{self, GRID_POINTS, Set, Settings, Shapes};
use lanefuse::internals::device_info;
use serde_json::{Value, json};

use self::compare::Comparison;
use crate::console;
use crate::names::OpNames;
use crate::results::{Results, Shape, Timed};
use crate::table::Column::{Left, Right};
use crate::table::Table;

#[derive(clap::Args)]
pub struct Bench {
    #[command(flatten)]
    ops: OpNames,

    /// Time every variant, on a grid of shapes too, and measure the dispatcher's regret
    #[arg(long)]
    sweep: bool,

    /// Only these kinds of shape
    #[arg(long, value_delimiter = ',', value_name = "KINDS", requires = "sweep")]
    #[arg(value_parser = set_parser())]
    shapes: Vec<Set>,

    #[command(flatten)]
    grid: Grid,

    /// Only the shapes whose label contains this
    #[arg(long, value_name = "TEXT")]
    filter: Option<String>,

    /// Show what has become slower or faster since this output of --json
    #[arg(long, value_name = "OLD.json")]
    compare: Option<PathBuf>,

    /// The change that --compare takes for noise
    #[arg(long, value_name = "PERCENT", default_value_t = 5, requires = "compare")]
    noise: u32,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Grid {
    /// How many shapes each op's grid has
    #[arg(long, value_name = "N", default_value_t = GRID_POINTS as u16)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=10_000))]
    pub grid_points: u16,
}

fn set_parser() -> impl TypedValueParser<Value = Set> {
    let named = |name: String| Set::ALL.into_iter().find(|set| set.name() == name);
    PossibleValuesParser::new(Set::ALL.map(Set::name))
        .map(move |it| named(it).expect("it is listed"))
}

impl Bench {
    pub fn execute(self) -> Result<()> {
        let (device, ops, settings) = (Device::auto()?, self.ops.ops(), self.settings());
        let old = self.compare.as_deref().map(Results::read).transpose()?;
        if let Some(text) = &self.filter {
            let matches =
                ops.iter().any(|op| !Shapes::new(device_info(&device), *op, &settings).is_empty());
            ensure!(matches, "--filter: no shape's label contains `{text}`");
        }
        super::announce_timing(&device);
        let report =
            console::with_progress(|progress| bench::run(&device, &ops, &settings, progress))?;
        let results = Results::new(&device, report);
        let comparison = old.as_ref().map(|old| Comparison::new(old, &results, self.noise));

        if self.json {
            console::print(to_json(&results, comparison.as_ref()))?;
        } else {
            let heading = heading(&device, &results);
            console::print(format_args!("{heading}\n\n{}{}", table(&results), regrets(&results)))?;
            comparison.map_or(Ok(()), |it| console::print(format_args!("\n{it}")))?;
        }
        let wrong = timings(&results).filter(|(_, timed)| timed.failure.is_some()).count();
        ensure!(wrong == 0, "{wrong} results were wrong on {device}, and were not timed");
        Ok(())
    }

    fn settings(&self) -> Settings {
        let sets = match &self.shapes[..] {
            _ if !self.sweep => &[Set::Real][..],
            [] => &Set::ALL,
            named => named,
        };
        let (grid_points, filter) = (self.grid.grid_points.into(), self.filter.clone());
        Settings { sweep: self.sweep, sets: sets.into(), grid_points, filter }
    }
}

fn timings(results: &Results) -> impl Iterator<Item = (&Shape, &Timed)> {
    results.results.iter().flat_map(|shape| shape.variants.iter().map(move |timed| (shape, timed)))
}

fn heading(device: &Device, results: &Results) -> String {
    let Results { read_gb_per_s: read, copy_gb_per_s: copy, launch_us: launch, .. } = *results;
    let mut text =
        format!("{}: reads {read:.1} GB/s, copies {copy:.1} GB/s", super::describe(device));
    text.extend(results.matrix_tflop_per_s.map(|it| format!(", multiplies at {it:.0} TFLOP/s")));
    text.extend((launch > 0.0).then(|| format!(", launches in {} us", digits(launch))));
    text
}

fn table(results: &Results) -> Table {
    let mut table = Table::new(&[
        Left("op"),
        Left("shape"),
        Left("variant"),
        Right("time us"),
        Right("floor us"),
        Right("share"),
        Left(""),
    ]);
    for (shape, Timed { variant, time_us, bound, failure }) in timings(results) {
        let time = time_us.map(digits).unwrap_or_default();
        let share = time_us.map(|time| format!("{:.0}%", 100.0 * shape.floor_us / time));
        let remark = match failure {
            Some(wrong) => format!("WRONG: {wrong}"),
            None if *variant == shape.chosen => format!("chosen; bound by {bound}"),
            None => String::new(),
        };
        let (floor, share) = (digits(shape.floor_us), share.unwrap_or_default());
        table.push(&[&shape.op, &shape.shape, variant, &time, &floor, &share, &remark]);
    }
    table
}

fn regrets(results: &Results) -> String {
    let line = |op| Some(format!("{op}: regret {}\n", results.regret(op)?));
    let lines: String = results.ops().into_iter().filter_map(line).collect();
    if lines.is_empty() { lines } else { format!("\n{lines}") }
}

/// At least three significant digits, from 1 up.
fn digits(time: f64) -> String {
    match time {
        ..10.0 => format!("{time:.2}"),
        ..1000.0 => format!("{time:.1}"),
        _ => format!("{time:.0}"),
    }
}

/// With a line for each item of a list, since a sweep has thousands.
fn to_json(results: &Results, comparison: Option<&Comparison<'_>>) -> String {
    let regret = |op| {
        let regret = results.regret(op)?;
        Some(
            json!({ "op": op, "shapes": regret.shapes, "mean": regret.mean, "worst": regret.worst }),
        )
    };
    let mut all = json!(results);
    all["regret"] = results.ops().into_iter().filter_map(regret).collect();
    if let Some(comparison) = comparison {
        all["changes"] = json!(comparison.changes);
    }
    let field = |(name, value): (&String, &Value)| match value {
        Value::Array(items) if !items.is_empty() => {
            let items: Vec<_> = items.iter().map(Value::to_string).collect();
            format!("  \"{name}\": [\n    {}\n  ]", items.join(",\n    "))
        }
        _ => format!("  \"{name}\": {value}"),
    };
    let fields: Vec<_> = all.as_object().into_iter().flatten().map(field).collect();
    format!("{{\n{}\n}}\n", fields.join(",\n"))
}

#[test]
fn the_table_marks_the_chosen_variant_and_wrong_results() {
    let results = Results::parse(include_str!("../../results-sample-v1.json")).unwrap();
    let expected = "\
op     shape  variant   time us  floor us  share
my-op  f32 4  fast         4.00      3.00    75%  chosen; bound by memory
my-op  f32 4  broken                 3.00         WRONG: NaN
my-op  f32 4  baseline    100.0      3.00     3%
my-op  f32 7  baseline     2.00      0.50    25%  chosen; bound by launch
";
    assert_eq!(table(&results).to_string(), expected);
    let again = Results::parse(&to_json(&results, None)).unwrap();
    assert_eq!(table(&again).to_string(), expected);
}
