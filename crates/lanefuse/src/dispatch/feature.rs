//! The numbers that a selector may ask of a problem.

use crate::backend::DeviceInfo;

/// A row in an op's table of features. Tuning files name it, so its meaning must not change.
pub(crate) struct Feature<P> {
    pub(crate) name: &'static str,
    count: Count<P>,
}

enum Count<P> {
    Plain(fn(&P) -> usize),
    PerUnit(fn(&P) -> usize),
    Derived(fn(&P, &DeviceInfo) -> f64),
}

impl<P> Feature<P> {
    pub(crate) const fn new(name: &'static str, count: fn(&P) -> usize) -> Self {
        Self { name, count: Count::Plain(count) }
    }

    /// A count over the device's multiprocessors or threads, so that a tree suits devices of any size.
    pub(crate) const fn per_unit(name: &'static str, count: fn(&P) -> usize) -> Self {
        Self { name, count: Count::PerUnit(count) }
    }

    /// A tree asks of one feature at a time. Where variants trade one size against another, a feature
    /// that weighs the two saves it a staircase of questions.
    pub(crate) const fn derived(name: &'static str, value: fn(&P, &DeviceInfo) -> f64) -> Self {
        Self { name, count: Count::Derived(value) }
    }

    pub(crate) fn value(&self, problem: &P, device: &DeviceInfo) -> f64 {
        match self.count {
            Count::Plain(count) => count(problem) as f64,
            Count::PerUnit(count) => count(problem) as f64 / device.units as f64,
            Count::Derived(value) => value(problem, device),
        }
    }
}
