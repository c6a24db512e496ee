//! Results on standard output; notes, the library's events and progress on standard error.

use std::fmt::{self, Display};
use std::io::{self, ErrorKind, Write};
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, mem};

use anyhow::{Context, Result, anyhow};
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use lanefuse::Progress;
use lanefuse_model::Download;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::prelude::*;

use crate::names::hyphenated;

const LOG_VARIABLE: &str = "LANEFUSE_LOG";

/// Owns the progress bar, so that a line can be printed above it.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Prints a result. A reader that has left, as `head` does, is no error.
pub fn print(text: impl Display) -> Result<()> {
    offer(text).map(drop)
}

/// The same, and tells whether the reader is still there.
pub fn offer(text: impl Display) -> Result<bool> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.to_string().as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        outcome => outcome.map(|()| true).context("cannot write to standard output"),
    }
}

pub fn print_json(value: &serde_json::Value) -> Result<()> {
    print(format_args!("{value:#}\n"))
}

/// Prints a line that is not a result.
pub fn note(line: impl Display) {
    // If standard error is gone, there is nowhere to say so.
    let _ = Stderr.write_all(format!("{line}\n").as_bytes());
}

pub fn report(error: &anyhow::Error) {
    if !error.is::<Reported>() {
        note(format_args!("error: {error:#}"));
    }
}

/// An error that the user has been told of already.
#[derive(Debug)]
pub struct Reported;

impl Display for Reported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("see above")
    }
}

impl std::error::Error for Reported {}

/// Shows the library's warnings, and more for each `-v` or as `LANEFUSE_LOG` says.
pub fn show_events(verbosity: u8) -> Result<()> {
    let level = match (verbosity, env::var(LOG_VARIABLE).unwrap_or_default().trim()) {
        (0, "") => LevelFilter::WARN,
        (0, name) => name.parse().map_err(|_| {
            anyhow!("{LOG_VARIABLE} is `{name}`; it takes off, error, warn, info, debug or trace")
        })?,
        (1, _) => LevelFilter::DEBUG,
        _ => LevelFilter::TRACE,
    };
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(|| Stderr)
        .with_target(false)
        .without_time()
        .log_internal_errors(false)
        .with_filter(level);
    let subscriber = tracing_subscriber::registry().with(lines);
    #[cfg(feature = "nvtx")]
    let subscriber = subscriber.with(crate::nvtx::ranges());
    subscriber.init();
    Ok(())
}

/// Runs a job that reports its progress: as a bar on a terminal, and else as a line for each op.
pub fn with_progress<T>(job: impl FnOnce(&mut dyn FnMut(Progress)) -> T) -> T {
    let style = ProgressStyle::with_template("{elapsed:>3} [{bar:24}] {pos}/{len} {wide_msg}")
        .expect("the template is valid")
        .progress_chars("=> ");
    let bar = BARS.add(ProgressBar::new(0).with_style(style).with_message("preparing"));
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(250));
    }
    let mut last_op = "";
    let result = job(&mut |Progress { done, total, op, case, .. }| {
        tracing::debug!(op, case, "next case");
        if bar.is_hidden() && mem::replace(&mut last_op, op) != op {
            note(format_args!("[{done}/{total}] {}", hyphenated(op)));
        }
        bar.set_length(total as u64);
        bar.set_position(done as u64);
        bar.set_message(format!("{} {case}", hyphenated(op)));
    });
    bar.finish_and_clear();
    result
}

/// Runs a job that may download files: each as a bar on a terminal, and else as a line.
pub fn with_downloads<T>(job: impl FnOnce(&mut dyn FnMut(Download)) -> T) -> T {
    let template = "[{bar:24}] {bytes}/{total_bytes} {bytes_per_sec} {wide_msg}";
    let style = ProgressStyle::with_template(template)
        .expect("the template is valid")
        .progress_chars("=> ");
    let mut bar = None;
    let result = job(&mut |Download { file, done, total, .. }| {
        let bar =
            bar.get_or_insert_with(|| BARS.add(ProgressBar::new(0).with_style(style.clone())));
        if done == 0 {
            if bar.is_hidden() {
                note(format_args!("downloading {file}"));
            }
            bar.reset();
            bar.set_message(file.to_owned());
        }
        bar.set_length(total.unwrap_or(done));
        bar.set_position(done);
    });
    bar.inspect(ProgressBar::finish_and_clear);
    result
}

/// A bar for the steps of a run, of which `done` are behind it. It is hidden unless on a terminal.
pub fn step_bar(done: u64, total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("[{bar:24}] {pos}/{len} {wide_msg}")
        .expect("the template is valid")
        .progress_chars("=> ");
    let bar = ProgressBar::new(total).with_style(style).with_finish(ProgressFinish::AndClear);
    BARS.add(bar.with_position(done))
}

/// Standard error, with the progress bar moved out of the way.
struct Stderr;

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        BARS.suspend(|| io::stderr().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
