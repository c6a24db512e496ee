//! `lanefuse devices`

use anyhow::Result;
use lanefuse::internals::{DeviceInfo, survey};
use lanefuse::{BackendKind, Device, Error};
use serde_json::{Value, json};

use crate::console;
use crate::table::Column::Left;
use crate::table::Table;

const GIB: f64 = (1u64 << 30) as f64;

#[derive(clap::Args)]
pub struct Devices {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

struct Entry {
    backend: String,
    selected: bool,
    found: Result<&'static DeviceInfo, String>,
}

impl Devices {
    /// Lists the backends even if the one that was asked for cannot start, and then fails.
    pub fn execute(self) -> Result<()> {
        let selected = Device::auto();
        let entry = |(backend, found): (String, lanefuse::Result<_>)| Entry {
            selected: selected.as_ref().is_ok_and(|device| device.to_string() == backend),
            backend,
            found: found.map_err(obstacle),
        };
        let entries: Vec<_> = survey().into_iter().map(entry).collect();
        if self.json {
            console::print_json(&entries.iter().map(to_json).collect())?;
        } else {
            console::print(table(&entries))?;
        }
        selected?;
        Ok(())
    }
}

fn obstacle(error: Error) -> String {
    match error {
        Error::Unavailable { cause, cure, .. } => format!("{cause}; {cure}"),
        other => other.to_string(),
    }
}

fn table(entries: &[Entry]) -> Table {
    let mut table = Table::new(&[Left("backend"), Left("status"), Left("details")]);
    for Entry { backend, selected, found } in entries {
        match found {
            Ok(info) if *selected => table.push(&[backend, &"selected", &details(info)]),
            Ok(info) => table.push(&[backend, &"available", &details(info)]),
            Err(obstacle) => table.push(&[backend, &"unavailable", obstacle]),
        }
    }
    table
}

fn details(info: &DeviceInfo) -> String {
    let units = if info.kind == BackendKind::Cpu { "threads" } else { "multiprocessors" };
    let memory = info.memory.map(|bytes| format!(", {:.1} GiB", bytes as f64 / GIB));
    format!("{}, {}, {} {units}{}", info.name, info.arch, info.units, memory.unwrap_or_default())
}

fn to_json(entry: &Entry) -> Value {
    let info = entry.found.as_ref().ok();
    json!({
        "backend": entry.backend,
        "available": info.is_some(),
        "selected": entry.selected,
        "name": info.map(|info| &info.name),
        "arch": info.map(|info| &info.arch),
        "units": info.map(|info| info.units),
        "memory_bytes": info.and_then(|info| info.memory),
        "error": entry.found.as_ref().err(),
    })
}
