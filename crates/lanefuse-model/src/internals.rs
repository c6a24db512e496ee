//! What the command line shares with this crate. It can change in any release.

pub use crate::files::{open_regular, safetensors, sizes};

/// The trainer.
#[cfg(feature = "train")]
pub mod train {
    pub use crate::train::*;
}
