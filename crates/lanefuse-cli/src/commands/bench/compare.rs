//! `lanefuse bench --compare`: what a caller would notice, which is the chosen variant's time.

use std::collections::HashMap;
use std::fmt;

use serde::Serialize;

use super::digits;
use crate::console;
use crate::results::{Results, Shape};
use crate::table::Column::{Left, Right};
use crate::table::Table;

pub struct Comparison<'a> {
    /// Those beyond the noise, worst first.
    pub changes: Vec<Change<'a>>,
    /// The shapes that both runs timed, and that the new one has.
    compared: usize,
    shapes: usize,
    noise: u32,
}

#[derive(Serialize)]
pub struct Change<'a> {
    op: &'a str,
    shape: &'a str,
    old_variant: &'a str,
    variant: &'a str,
    old_time_us: f64,
    time_us: f64,
    is_regression: bool,
}

impl<'a> Change<'a> {
    fn new(old: &'a Shape, new: &'a Shape) -> Option<Self> {
        let (old_time_us, time_us) =
            (old.chosen_time().filter(|&it| it > 0.0)?, new.chosen_time()?);
        Some(Self {
            op: &new.op,
            shape: &new.shape,
            old_variant: &old.chosen,
            variant: &new.chosen,
            old_time_us,
            time_us,
            is_regression: time_us > old_time_us,
        })
    }

    fn percent(&self) -> f64 {
        100.0 * (self.time_us / self.old_time_us - 1.0)
    }
}

impl<'a> Comparison<'a> {
    pub fn new(old: &'a Results, new: &'a Results, noise: u32) -> Self {
        if old.device.key != new.device.key {
            console::note(format_args!("note: the old times are from {:?}", old.device.key));
        }
        let before: HashMap<_, _> =
            old.results.iter().map(|it| ((&it.op, &it.shape), it)).collect();
        let change = |it: &'a Shape| Change::new(before.get(&(&it.op, &it.shape))?, it);
        let mut changes: Vec<_> = new.results.iter().filter_map(change).collect();
        let compared = changes.len();
        changes.retain(|change| change.percent().abs() > noise.into());
        changes.sort_by(|a, b| b.percent().total_cmp(&a.percent()));
        Self { changes, compared, shapes: new.results.len(), noise }
    }
}

impl fmt::Display for Comparison<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { changes, compared, shapes, noise } = self;
        let mut table = Table::new(&[
            Left("op"),
            Left("shape"),
            Left("variant"),
            Right("old us"),
            Right("new us"),
            Right("change"),
            Left(""),
        ]);
        for change @ Change { op, shape, old_variant, variant, .. } in changes {
            let variant = match old_variant == variant {
                true => variant.to_string(),
                false => format!("{} -> {variant}", old_variant.escape_debug()),
            };
            let (old, new) = (digits(change.old_time_us), digits(change.time_us));
            let verdict = if change.is_regression { "REGRESSION" } else { "faster" };
            let percent = format!("{:+.0}%", change.percent());
            table.push(&[op, shape, &variant, &old, &new, &percent, &verdict]);
        }
        if !changes.is_empty() {
            writeln!(f, "{table}")?;
        }
        let slower = changes.iter().filter(|change| change.is_regression).count();
        let faster = changes.len() - slower;
        write!(f, "{compared} of {shapes} shapes have an old time: ")?;
        writeln!(f, "{slower} slower and {faster} faster by more than {noise}%")
    }
}
