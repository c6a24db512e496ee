//! Which shapes are timed.
//!
//! Half of a sweep's grid is spread evenly. The other half goes, in two rounds, to where a tree that
//! is fitted so far is in doubt: a threshold is only as exact as the shapes beside it are close.

use std::collections::HashSet;

use super::Row;
use crate::backend::DeviceInfo;
use crate::ops::common::testing::{Case, Point, Rng};
use crate::ops::erased::AnyOp;
use crate::tools::fit::fit_finely;

/// The points of a sweep's grid for each op, unless it is told otherwise.
pub const GRID_POINTS: usize = 600;
const REFINEMENTS: usize = 2;
/// There is an unseen shape for every so many points.
const GRID_POINTS_PER_UNSEEN: usize = 6;

/// A kind of shape.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Set {
    /// The op's benchmarks, as in real models.
    Real,
    /// Those that no kernel was made for: odd widths, misaligned views, extreme sizes.
    Awkward,
    /// Spread over all that the op may meet. Selectors are fitted to these and the ones above.
    Grid,
    /// Drawn at random, to judge selectors by.
    Unseen,
}

impl Set {
    /// In the order in which they are run.
    pub const ALL: [Self; 4] = [Self::Real, Self::Awkward, Self::Grid, Self::Unseen];

    /// In lower case.
    pub fn name(self) -> &'static str {
        ["real", "awkward", "grid", "unseen"][self as usize]
    }
}

/// What to time.
#[derive(Debug, Clone)]
pub struct Settings {
    /// Every variant, rather than the baseline and the chosen one.
    pub sweep: bool,
    /// The kinds of shape.
    pub sets: Vec<Set>,
    /// For each op.
    pub grid_points: usize,
    /// Only the shapes whose label contains this.
    pub filter: Option<String>,
}

/// A shape to time.
pub(super) struct Shape {
    pub(super) set: Set,
    pub(super) case: Case,
    point: Option<Point>,
}

/// One op's shapes, in rounds.
pub struct Shapes<'a> {
    pub(super) op: &'a dyn AnyOp,
    settings: &'a Settings,
    /// Those that are handed out, and so have rows, and then those of the next round.
    all: Vec<Shape>,
    /// No label stands twice, so no unseen shape was seen.
    labels: HashSet<String>,
    rounds_left: usize,
}

impl<'a> Shapes<'a> {
    /// Those of the first round, which owe nothing to timings.
    pub fn new(device: &DeviceInfo, op: &'a dyn AnyOp, settings: &'a Settings) -> Self {
        let rounds_left = if settings.sets.contains(&Set::Grid) { REFINEMENTS } else { 0 };
        let mut shapes =
            Self { op, settings, all: Vec::new(), labels: HashSet::new(), rounds_left };
        for case in op.benchmarks(device) {
            shapes.add(Shape { set: Set::Real, case, point: None });
        }
        for case in op.awkward_benchmarks(device) {
            shapes.add(Shape { set: Set::Awkward, case, point: None });
        }
        for at in 0..settings.grid_points - REFINEMENTS * shapes.per_round() {
            shapes.add_point(Set::Grid, Point::on_grid(at, device));
        }
        for at in 0..settings.grid_points.div_ceil(GRID_POINTS_PER_UNSEEN) {
            shapes.add_point(Set::Unseen, Point::at_random(at, device));
        }
        shapes
    }

    /// Whether the settings leave nothing to time.
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// The most that there will be.
    pub(super) fn most(&self) -> usize {
        self.all.len() + self.rounds_left * self.per_round()
    }

    /// Those that have no row yet. `rows` has one for each that was given before.
    pub(super) fn next_round(&mut self, rows: &[Row]) -> &[Shape] {
        if rows.len() == self.all.len() && self.rounds_left > 0 {
            self.rounds_left -= 1;
            self.refine(rows);
        }
        &self.all[rows.len()..]
    }

    /// Takes back one that will get no row.
    pub(super) fn discard(&mut self, at: usize) {
        self.all.remove(at);
    }

    fn refine(&mut self, rows: &[Row]) {
        let seen = self.all.iter().zip(rows).filter(|(shape, _)| shape.set != Set::Unseen);
        let (points, samples): (Vec<_>, Vec<_>) =
            seen.map(|(it, row)| (it.point, row.sample())).unzip();
        let Ok(tree) = fit_finely(&samples) else { return };
        let contested = points.iter().zip(&samples).filter(|(_, it)| it.is_contested(&tree));
        let contested: Vec<_> = contested.filter_map(|(point, _)| *point).collect();
        let mut rng = Rng::new(rows.len() as u64);
        for _ in 0..if contested.is_empty() { 0 } else { self.per_round() } {
            self.add_point(Set::Grid, rng.pick(&contested).nearby(&mut rng));
        }
    }

    fn per_round(&self) -> usize {
        self.settings.grid_points / 2 / REFINEMENTS
    }

    fn add_point(&mut self, set: Set, point: Point) {
        self.add(Shape { set, case: self.op.grid_case(point), point: Some(point) });
    }

    fn add(&mut self, shape: Shape) {
        let (Settings { sets, filter, .. }, label) = (self.settings, &shape.case.name);
        let is_wanted =
            sets.contains(&shape.set) && filter.as_ref().is_none_or(|it| label.contains(it));
        if self.labels.insert(label.clone()) && is_wanted {
            self.all.push(shape);
        }
    }
}
