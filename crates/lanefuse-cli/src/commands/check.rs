//! `lanefuse check`

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use lanefuse::Device;
use lanefuse::internals::check::{self, Outcome, Planted, Settings};
use lanefuse::internals::{AnyOp, device_info};
use serde_json::{Value, json};

use crate::console;
use crate::names::{OpNames, hyphenated, list};
use crate::table::Column::{Left, Right};
use crate::table::Table;

/// For each variant, in the table. JSON has them all.
const MAX_FAILURES_SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Check {
    #[command(flatten)]
    ops: OpNames,

    /// Only the small cases, as for an emulator or a sanitizer
    #[arg(long)]
    quick: bool,

    /// Only this variant
    #[arg(long, value_name = "NAME")]
    variant: Option<String>,

    /// Only the cases whose name contains this
    #[arg(long, value_name = "TEXT")]
    filter: Option<String>,

    /// Check the check: commit faults on purpose, and show that each is caught
    #[arg(long, conflicts_with_all = ["names", "quick", "variant", "filter"])]
    plant_bugs: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Check {
    pub fn execute(self) -> Result<()> {
        let device = Device::auto()?;
        console::note(format_args!("checking on {}", super::describe(&device)));
        if self.plant_bugs { self.check_the_check(&device) } else { self.check_variants(&device) }
    }

    fn check_variants(self, device: &Device) -> Result<()> {
        let mut ops = self.ops.ops();
        if let Some(name) = &self.variant {
            let names = |op: &&dyn AnyOp| {
                op.variants(Some(device_info(device))).into_iter().map(|it| it.name)
            };
            let known: BTreeSet<_> = ops.iter().flat_map(names).collect();
            ops.retain(|op| names(op).any(|known| known == name));
            ensure!(
                !ops.is_empty(),
                "no variant `{name}` runs on {device}; these do: {}",
                list(known)
            );
        }
        let Self { quick, variant, filter, .. } = self;
        let settings = Settings { quick, variant, filter, bug: None };
        let outcomes =
            console::with_progress(|progress| check::run(device, &ops, &settings, progress))?;
        ensure!(!outcomes.is_empty(), "nothing was checked: no case fits --filter and --variant");

        let failed = outcomes.iter().filter(|outcome| outcome.failure.is_some()).count();
        if self.json {
            console::print_json(&json!({
                "device": super::describe_in_json(device),
                "passed": outcomes.len() - failed,
                "failed": failed,
                "results": outcomes.iter().map(to_json).collect::<Vec<_>>(),
            }))?;
        } else {
            console::print(summary(&outcomes))?;
        }
        ensure!(failed == 0, "{failed} of {} checks failed on {device}", outcomes.len());
        Ok(())
    }

    fn check_the_check(self, device: &Device) -> Result<()> {
        let planted = check::plant_bugs(device)?;
        if self.json {
            let row = |it: &Planted| json!({ "bug": it.bug.name(), "caught": it.caught });
            console::print_json(&json!({
                "device": super::describe_in_json(device),
                "results": planted.iter().map(row).collect::<Vec<_>>(),
            }))?;
        } else {
            let mut table = Table::new(&[Left("planted bug"), Left("caught as")]);
            for Planted { bug, caught } in &planted {
                table.push(&[&bug.name(), &caught.as_deref().unwrap_or("MISSED")]);
            }
            console::print(table)?;
        }
        let missed = planted.iter().filter(|planted| planted.caught.is_none()).count();
        ensure!(missed == 0, "the check missed {missed} planted bugs on {device}");
        Ok(())
    }
}

/// A line for each variant, then the failures.
fn summary(outcomes: &[Outcome]) -> String {
    let mut by_variant = BTreeMap::<_, Vec<_>>::new();
    for outcome in outcomes {
        by_variant.entry((hyphenated(outcome.op), outcome.variant)).or_default().push(outcome);
    }
    let mut table = Table::new(&[Left("op"), Left("variant"), Right("cases"), Left("result")]);
    let mut details = String::new();
    for ((op, variant), outcomes) in by_variant {
        let failures: Vec<_> =
            outcomes.iter().filter_map(|it| Some((&it.case, it.failure.as_ref()?))).collect();
        let result = match failures.len() {
            0 => "ok".into(),
            count => format!("{count} FAILED"),
        };
        table.push(&[&op, &variant, &outcomes.len(), &result]);
        for (case, failure) in failures.into_iter().take(MAX_FAILURES_SHOWN) {
            details += &format!("FAILED {op} {variant} on {case}: {failure}\n");
        }
    }
    format!("{table}{details}")
}

fn to_json(outcome: &Outcome) -> Value {
    json!({
        "op": hyphenated(outcome.op),
        "variant": outcome.variant,
        "case": outcome.case,
        "failure": outcome.failure,
    })
}

#[test]
fn the_summary_counts_and_explains_failures() {
    let outcome = |variant, case: &str, failure: Option<&str>| Outcome {
        op: "my_op",
        case: case.into(),
        variant,
        failure: failure.map(Into::into),
    };
    let outcomes = [
        outcome("fast", "a", None),
        outcome("baseline", "a", None),
        outcome("fast", "b", Some("NaN")),
    ];
    let expected = "\
op     variant   cases  result
my-op  baseline      1  ok
my-op  fast          2  1 FAILED
FAILED my-op fast on b: NaN
";
    assert_eq!(summary(&outcomes), expected);
}
