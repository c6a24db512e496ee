//! The one error type.

use std::path::{Path, PathBuf};

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. Each message names the cause, and the cure where there is one.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A model's file is missing or damaged, or holds something that is not supported.
    #[error("cannot use {}: {cause}", path.display())]
    #[non_exhaustive]
    File {
        /// The file or folder.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },

    /// A model is neither on this machine nor to be had from the hub.
    #[error("{name} is no local file or folder, and cannot be had from the hub: {cause}")]
    #[non_exhaustive]
    Hub {
        /// The model, as it was asked for.
        name: String,
        /// What the network, the hub or the cache answered.
        cause: String,
    },

    /// A prompt or an option does not fit the model.
    #[error("`{argument}`: expected {expected}, got {given}")]
    #[non_exhaustive]
    Argument {
        /// The parameter or option.
        argument: &'static str,
        /// What would have been accepted.
        expected: String,
        /// What was given.
        given: String,
    },

    /// The logits were NaN or infinite, so that no token could be drawn.
    #[error(
        "the logits after position {position} are not finite: the weights are damaged, or the activations' type is too narrow for this model"
    )]
    #[non_exhaustive]
    NotFinite {
        /// Of the last token that went in, from 0.
        position: usize,
    },

    /// The device or an op failed.
    #[error(transparent)]
    Device(#[from] lanefuse::Error),
}

impl Error {
    pub(crate) fn file(path: &Path, cause: impl ToString) -> Self {
        Self::File { path: path.into(), cause: cause.to_string() }
    }

    pub(crate) fn argument(
        argument: &'static str,
        expected: impl ToString,
        given: impl ToString,
    ) -> Self {
        Self::Argument { argument, expected: expected.to_string(), given: given.to_string() }
    }
}

/// The readers build their messages with `anyhow`. This puts the file's name to one.
pub(crate) trait InFile<T> {
    fn in_file(self, path: &Path) -> Result<T>;
}

impl<T> InFile<T> for anyhow::Result<T> {
    fn in_file(self, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::file(path, format_args!("{cause:#}")))
    }
}
