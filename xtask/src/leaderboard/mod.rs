//! Renders the leaderboard and its chart from the results in `benches/results`.

mod board;
mod chart;
mod page;

use std::path::PathBuf;

use anyhow::Result;

use self::board::Board;
use crate::shell::{root, write_atomically};

pub fn run() -> Result<()> {
    for (path, text) in render()? {
        write_atomically(&path, text.as_bytes())?;
        eprintln!("wrote {}", path.display());
    }
    Ok(())
}

fn render() -> Result<[(PathBuf, String); 2]> {
    let (boards, docs) = (Board::read_all(&root().join("benches/results"))?, root().join("docs"));
    Ok([
        (docs.join("leaderboard.md"), page::render(&boards)),
        (docs.join("leaderboard.svg"), chart::render(&boards)),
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
