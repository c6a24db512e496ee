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
    OnDevice(fn(&P, &DeviceInfo) -> usize),
}

impl<P> Feature<P> {
    pub(crate) const fn new(name: &'static str, count: fn(&P) -> usize) -> Self {
        Self { name, count: Count::Plain(count) }
    }

    /// A count over the device's multiprocessors or threads, so that a tree suits devices of any size.
    pub(crate) const fn per_unit(name: &'static str, count: fn(&P) -> usize) -> Self {
        Self { name, count: Count::PerUnit(count) }
    }

    pub(crate) const fn on_device(name: &'static str, count: fn(&P, &DeviceInfo) -> usize) -> Self {
        Self { name, count: Count::OnDevice(count) }
    }

    pub(crate) fn value(&self, problem: &P, device: &DeviceInfo) -> f64 {
        match self.count {
            Count::Plain(count) => count(problem) as f64,
            Count::PerUnit(count) => count(problem) as f64 / device.units as f64,
            Count::OnDevice(count) => count(problem, device) as f64,
        }
    }
}
