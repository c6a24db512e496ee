//! Renders the leaderboard and its chart, and the figures of the page that is served, from the results in `benches/results`.

mod chart;
mod page;

use std::path::PathBuf;

use anyhow::Result;
use lanefuse_board::{Board, entries};

use crate::shell::{root, write_atomically};

pub fn run() -> Result<()> {
    for (path, text) in render()? {
        write_atomically(&path, text.as_bytes())?;
        eprintln!("wrote {}", path.display());
    }
    Ok(())
}

/// Each device's board and the prose about its figures, the fastest first.
fn read_all() -> Result<Vec<(Board, String)>> {
    let read = |folder: PathBuf| {
        let notes = std::fs::read_to_string(folder.join("notes.md")).unwrap_or_default();
        Ok((Board::read(&[folder])?, notes))
    };
    let mut all = entries(&root().join("benches/results"))?
        .into_iter()
        .map(read)
        .collect::<Result<Vec<_>>>()?;
    all.sort_by(|a, b| b.0.bench.read_gb_per_s.total_cmp(&a.0.bench.read_gb_per_s));
    Ok(all)
}

fn render() -> Result<[(PathBuf, String); 3]> {
    let (boards, notes): (Vec<_>, Vec<_>) = read_all()?.into_iter().unzip();
    let summaries = serde_json::to_string(&boards.iter().map(Board::summary).collect::<Vec<_>>())?;
    Ok([
        (root().join("docs/leaderboard.md"), page::render(&boards, &notes)),
        (root().join("docs/leaderboard.svg"), chart::render(&boards)),
        (
            root().join("crates/lanefuse-serve/page/leaderboard.json"),
            summaries.replace("],[", "],\n[") + "\n",
        ),
    ])
}

/// Three significant digits, or all of the whole part.
fn digits(value: f64) -> String {
    match value {
        ..9.995 => format!("{value:.2}"),
        ..99.95 => format!("{value:.1}"),
        _ => format!("{value:.0}"),
    }
}

/// A ratio, with fewer decimals the larger it is.
fn times(ratio: f64) -> String {
    match ratio {
        ..2.0 => format!("{ratio:.2}x"),
        ..100.0 => format!("{ratio:.1}x"),
        _ => format!("{ratio:.0}x"),
    }
}

#[test]
fn the_committed_page_and_chart_are_those_of_the_committed_results() {
    for (path, text) in render().unwrap() {
        let is_current = std::fs::read_to_string(&path).unwrap() == text;
        assert!(is_current, "run `cargo xtask leaderboard` to renew {}", path.display());
    }
}
