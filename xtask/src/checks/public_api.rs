//! Keeps a listing of the library's public API, so that a change to it shows in review.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};

use crate::shell::{Run, command, root, target_folder, write_atomically};

const LISTING: &str = "crates/lanefuse/public-api.txt";
/// Unstable traits that the compiler implements by itself. They come and go with its version.
const UNSTABLE_TRAITS: [&str; 3] = ["::Freeze ", "::UnsafeUnpin ", "::StructuralPartialEq "];

pub fn update() -> Result<()> {
    write_atomically(&root().join(LISTING), current()?.as_bytes())
}

pub fn compare() -> Result<()> {
    let committed = std::fs::read_to_string(root().join(LISTING)).unwrap_or_default();
    let current = current()?;
    only_in(&committed, &current).for_each(|line| eprintln!("- {line}"));
    only_in(&current, &committed).for_each(|line| eprintln!("+ {line}"));
    ensure!(
        current.lines().eq(committed.lines()),
        "the public API differs from {LISTING}; if that is meant: cargo xtask check api --update"
    );
    Ok(())
}

fn only_in<'a>(listing: &'a str, other: &'a str) -> impl Iterator<Item = &'a str> {
    let other: HashSet<_> = other.lines().collect();
    listing.lines().filter(move |line| !other.contains(line))
}

/// One line for each item, with its signature.
fn current() -> Result<String> {
    // Build scripts watch RUSTC_BOOTSTRAP, so in the usual folder it would rebuild everything.
    let target = target_folder()?.join("public-api");
    command("cargo rustdoc --quiet --package lanefuse -Z unstable-options --output-format json")
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_TARGET_DIR", &target)
        .run()?;
    let api = public_api::Builder::from_rustdoc_json(target.join("doc/lanefuse.json"))
        .omit_blanket_impls(true)
        .build()
        .context("cannot read rustdoc's output: update `public-api` to suit this Rust version")?;
    let lines = api.items().map(|item| format!("{item}\n"));
    Ok(lines.filter(|line| !UNSTABLE_TRAITS.iter().any(|name| line.contains(name))).collect())
}
