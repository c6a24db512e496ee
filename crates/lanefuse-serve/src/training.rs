//! A training run's curves, from the file that it keeps writing.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

const METRICS: &str = "metrics.jsonl";
/// About a chart's width in pixels.
const MAX_POINTS: usize = 1000;

pub struct Run {
    pub folder: PathBuf,
    /// The last curves, and the file's stamp then.
    known: Mutex<Option<(Stamp, Value)>>,
}

/// A file's length, and when it was changed.
type Stamp = (u64, Option<SystemTime>);

/// A number that is not finite is null.
#[derive(Deserialize)]
struct Step {
    step: u64,
    loss: Option<f64>,
    val_loss: Option<f64>,
    grad_norm: Option<f64>,
    tokens_per_second: Option<f64>,
    #[serde(default)]
    skipped: bool,
}

impl Run {
    /// The run need not have begun.
    pub fn new(folder: PathBuf) -> Result<Self> {
        ensure!(
            folder.is_dir() || !folder.exists(),
            "--run takes a run's folder, and {} is none",
            folder.display()
        );
        Ok(Self { folder, known: Mutex::default() })
    }

    pub fn curves(&self) -> Result<Value> {
        let path = self.folder.join(METRICS);
        let unreadable = || format!("cannot read {}", path.display());
        let stamp = match path.metadata() {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(curves("")),
            found => found.map(|it| (it.len(), it.modified().ok())).with_context(unreadable)?,
        };
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, curves)) = known.as_ref().filter(|it| it.0 == stamp) {
            return Ok(curves.clone());
        }
        // A run that resumes rewrites its last lines, so all are read again.
        let curves = curves(&lanefuse_board::read_text(&path).with_context(unreadable)?);
        Ok(known.insert((stamp, curves)).1.clone())
    }
}

fn curves(text: &str) -> Value {
    let (mut steps, mut damaged) = (Vec::<Step>::new(), 0);
    for line in text.split_inclusive('\n').filter(|it| !it.trim().is_empty()) {
        match serde_json::from_str(line) {
            Ok(step) => steps.push(step),
            // The last line may be half written.
            Err(_) => damaged += usize::from(line.ends_with('\n')),
        }
    }
    let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
    // A spike is what one looks for there.
    let largest = |values: &[f64]| values.iter().copied().fold(f64::MIN, f64::max);
    json!({
        "steps": steps.len(),
        "span": steps.first().zip(steps.last()).map(|(first, last)| [first.step, last.step]),
        "damaged_lines": damaged,
        "not_finite": tally(&steps, |it| it.loss.is_none() || it.grad_norm.is_none()),
        "skipped": tally(&steps, |it| it.skipped),
        "loss": curve(&steps, |it| it.loss, mean),
        "val_loss": curve(&steps, |it| it.val_loss, mean),
        "grad_norm": curve(&steps, |it| it.grad_norm, largest),
        "tokens_per_second": curve(&steps, |it| it.tokens_per_second, mean),
    })
}

/// How many steps have a fault that no curve shows, and the latest of them.
fn tally(steps: &[Step], has_fault: fn(&Step) -> bool) -> Value {
    let faulty = steps.iter().filter(|it| has_fault(it)).map(|it| it.step);
    json!({ "count": faulty.clone().count(), "latest": faulty.max() })
}

/// Steps with their values. In a long run, a point stands for several up to its step.
fn curve(
    steps: &[Step],
    value: fn(&Step) -> Option<f64>,
    merge: fn(&[f64]) -> f64,
) -> Vec<(u64, f64)> {
    let (steps, values): (Vec<_>, Vec<_>) =
        steps.iter().filter_map(|it| Some((it.step, value(it)?))).unzip();
    let width = steps.len().div_ceil(MAX_POINTS).max(1);
    let points = steps.chunks(width).zip(values.chunks(width));
    points.map(|(steps, values)| (steps[steps.len() - 1], merge(values))).collect()
}

#[test]
fn a_long_run_keeps_its_spikes_and_its_end() {
    let line = |step| {
        format!(
            "{{\"step\":{step},\"loss\":2,\"grad_norm\":{}}}\r\n",
            if step == 77 { 9 } else { 1 }
        )
    };
    let curves = curves(&((0..5001).map(line).collect::<String>() + "oops\n\n{\"step\":5001,\"lo"));
    assert_eq!((&curves["steps"], &curves["damaged_lines"]), (&json!(5001), &json!(1)));
    let [losses, norms] = ["loss", "grad_norm"].map(|it| curves[it].as_array().unwrap());
    assert!(losses.len() <= MAX_POINTS && losses.last() == Some(&json!([5000, 2.0])));
    assert_eq!(norms.iter().filter(|it| it[1] == 9.0).count(), 1);
    assert_eq!(curves["val_loss"], json!([]));
}
