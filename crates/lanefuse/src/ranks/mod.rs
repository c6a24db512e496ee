//! Several processes with a device each: how they are started, how they meet, and their collectives.

mod communicator;
mod launch;
mod launcher;
mod meeting;

pub use communicator::{Collectives, Communicator};
pub use launch::Launch;
