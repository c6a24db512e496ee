//! The `lanefuse` binary, run as a user runs it.

mod bad_input;
mod fixtures;
mod generate;
mod reports;
mod run;
#[cfg(feature = "serve")]
mod serve;
mod support;
mod train;
mod tuning;
