//! Whether a run fits its device, by its shapes, and what to change if not.

use std::fs;

use anyhow::{Error, Result, anyhow};
use lanefuse::{BackendKind, Device};

use super::engine::Engine;
use super::gpt2::Sizes;
use super::settings::Settings;

pub struct Memory<'a> {
    pub device: &'a Device,
    /// The device's own, if that is known.
    pub capacity: Option<usize>,
    /// The ranks that share the host's memory.
    pub neighbours: usize,
    pub sizes: &'a Sizes,
    pub settings: &'a Settings,
}

impl Memory<'_> {
    /// The bytes of all the run's tensors.
    pub fn needed(&self) -> usize {
        self.with_batch(self.settings.batch)
    }

    /// A GPU that is nearly full refuses an allocation. The host grants it, swaps, and then kills
    /// the process, so there the margin is enforced.
    pub fn check(&self) -> Result<()> {
        let is_host = self.device.kind() == BackendKind::Cpu;
        let host_share = || Some(host_memory()? / self.neighbours.max(1));
        let Some(total) = (if is_host { host_share() } else { self.capacity }) else {
            return Ok(());
        };
        // The rest is left to the driver, the ops' scratch and other processes.
        let usable = total / 10 * 9;
        let capacity = if is_host { usable } else { total };
        if self.needed() <= capacity {
            return Ok(());
        }
        let fits = |batch: &usize| self.with_batch(*batch) <= usable;
        let Settings { batch, accumulate, ranks, zero, .. } = *self.settings;
        let windows = batch * accumulate;
        let divisors = (1..=windows.isqrt()).filter(|it| windows.is_multiple_of(*it));
        let cure = match divisors.flat_map(|it| [it, windows / it]).filter(fits).max() {
            Some(batch) => {
                format!("--batch {batch} --accumulate {} takes the same steps", windows / batch)
            }
            None => "even --batch 1 is too large: lower --seq, or take a smaller model".into(),
        };
        let or_zero = if ranks > 1 && zero == 0 { "; --zero 1 would also save some" } else { "" };
        let (needed, capacity) = (in_units(self.needed()), in_units(capacity));
        Err(anyhow!(
            "the run needs {needed} of memory, and {} can give {capacity}; {cure}{or_zero}",
            self.device
        ))
    }

    fn with_batch(&self, batch: usize) -> usize {
        Engine::bytes(self.sizes, &Settings { batch, ..self.settings.clone() })
    }
}

/// Adds the cure, if a run that `needed` so many bytes has failed for want of them.
pub fn explain(error: Error, needed: usize) -> Error {
    match error.downcast_ref() {
        Some(lanefuse::Error::OutOfMemory { device, .. }) => anyhow!(
            "the run needs over {} of memory, and {device} has less free; \
             lower --batch and raise --accumulate, or lower --seq",
            in_units(needed)
        ),
        _ => error,
    }
}

/// A size in bytes, for people.
pub fn in_units(bytes: usize) -> String {
    match bytes.div_ceil(1 << 20) {
        mebibytes @ ..1024 => format!("{mebibytes} MiB"),
        mebibytes => format!("{:.2} GiB", mebibytes as f64 / 1024.0),
    }
}

/// What Linux can still give, within the limit of a container.
fn host_memory() -> Option<usize> {
    let info = fs::read_to_string("/proc/meminfo").ok()?;
    let line = info.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
    let kibibytes: usize = line.split_whitespace().next()?.parse().ok()?;
    let limits = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"]
        .into_iter()
        .filter_map(|path| fs::read_to_string(path).ok()?.trim().parse().ok());
    limits.chain([kibibytes << 10]).min()
}
