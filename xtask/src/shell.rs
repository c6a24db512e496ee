//! Running other programs, and writing files.

use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

/// The root of the checkout.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

/// A command that runs in the root of the checkout. `line` is split at spaces.
pub fn command(line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words).current_dir(root());
    command
}

pub fn is_on_path(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|folder| folder.join(program).is_file())
}

/// Ways to run a command, for which any status but success is an error.
pub trait Run {
    /// Shows the command and its output.
    fn run(&mut self) -> Result<()>;
    /// Returns what the command prints.
    fn read_bytes(&mut self) -> Result<Vec<u8>>;

    fn read(&mut self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.read_bytes()?).into_owned())
    }
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        eprintln!("$ {}", describe(self));
        let status = self.status().with_context(|| cannot_start(self))?;
        ensure!(status.success(), "`{}` failed ({status})", describe(self));
        Ok(())
    }

    fn read_bytes(&mut self) -> Result<Vec<u8>> {
        let output = self.stderr(Stdio::inherit()).output().with_context(|| cannot_start(self))?;
        ensure!(output.status.success(), "`{}` failed ({})", describe(self), output.status);
        Ok(output.stdout)
    }
}

fn describe(command: &Command) -> String {
    let variables = (command.get_envs())
        .filter_map(|(name, value)| Some(format!("{}={value:?}", name.display(), value = value?)));
    let words = [command.get_program()].into_iter().chain(command.get_args());
    variables.chain(words.map(OsStr::to_string_lossy).map(Into::into)).collect::<Vec<_>>().join(" ")
}

fn cannot_start(command: &Command) -> String {
    let program = command.get_program().display();
    format!("cannot start {program} (docs/contributing.md lists what to install)")
}

/// What cargo says of the workspace's own packages.
pub fn cargo_metadata() -> Result<serde_json::Value> {
    Ok(serde_json::from_str(&command("cargo metadata --no-deps --format-version 1").read()?)?)
}

/// Where cargo builds.
pub fn target_folder() -> Result<PathBuf> {
    Ok(cargo_metadata()?["target_directory"].as_str().context("cargo names no target")?.into())
}

/// Replaces a file in one step, so that an interrupted task leaves the old one.
pub fn write_atomically(path: &Path, contents: &[u8]) -> Result<()> {
    let write = || -> Result<()> {
        let mut draft = draft_of(path)?;
        draft.write_all(contents)?;
        draft.persist(path)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// For finding out before long work, rather than after it.
pub fn ensure_writable(path: &Path) -> Result<()> {
    draft_of(path).map(drop).with_context(|| format!("cannot write {}", path.display()))
}

fn draft_of(path: &Path) -> Result<NamedTempFile> {
    ensure!(path.is_file() || !path.exists(), "it is not a file");
    let folder = std::path::absolute(path)?.with_file_name("");
    // Created as any other file is: a temporary file's own permissions would be too narrow.
    Ok(tempfile::Builder::new().make_in(folder, |draft| std::fs::File::create_new(draft))?)
}
