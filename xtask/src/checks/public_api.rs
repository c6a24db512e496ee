//! Keeps a listing of each library's public API, so that a change to it shows in review.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};

use crate::shell::{Run, command, root, target_folder, write_atomically};

const LIBRARIES: [&str; 2] = ["lanefuse", "lanefuse-model"];
/// Unstable traits that the compiler implements by itself. They come and go with its version.
const UNSTABLE_TRAITS: [&str; 3] = ["::Freeze ", "::UnsafeUnpin ", "::StructuralPartialEq "];

pub fn update() -> Result<()> {
    LIBRARIES.into_iter().try_for_each(|library| {
        write_atomically(&root().join(listing(library)), current(library)?.as_bytes())
    })
}

pub fn compare() -> Result<()> {
    LIBRARIES.into_iter().try_for_each(compare_one)
}

fn listing(library: &str) -> String {
    format!("crates/{library}/public-api.txt")
}

fn compare_one(library: &str) -> Result<()> {
    let listing = listing(library);
    let committed = std::fs::read_to_string(root().join(&listing)).unwrap_or_default();
    let current = current(library)?;
    only_in(&committed, &current).for_each(|line| eprintln!("- {line}"));
    only_in(&current, &committed).for_each(|line| eprintln!("+ {line}"));
    ensure!(
        current.lines().eq(committed.lines()),
        "the public API differs from {listing}; if that is meant: cargo xtask check api --update"
    );
    Ok(())
}

fn only_in<'a>(listing: &'a str, other: &'a str) -> impl Iterator<Item = &'a str> {
    let other: HashSet<_> = other.lines().collect();
    listing.lines().filter(move |line| !other.contains(line))
}

/// One line for each item, with its signature.
fn current(library: &str) -> Result<String> {
    // Build scripts watch RUSTC_BOOTSTRAP, so in the usual folder it would rebuild everything.
    let target = target_folder()?.join("public-api");
    command("cargo rustdoc --quiet -Z unstable-options --output-format json --package")
        .arg(library)
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_TARGET_DIR", &target)
        .run()?;
    let json = target.join(format!("doc/{}.json", library.replace('-', "_")));
    let api = public_api::Builder::from_rustdoc_json(json)
        .omit_blanket_impls(true)
        .build()
        .context("cannot read rustdoc's output: update `public-api` to suit this Rust version")?;
    let lines = api.items().map(|item| format!("{item}\n"));
    Ok(lines.filter(|line| !UNSTABLE_TRAITS.iter().any(|name| line.contains(name))).collect())
}
