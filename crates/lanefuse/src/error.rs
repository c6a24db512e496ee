//! The one error type.

/// The result of anything in lanefuse that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. Each message names the cause, and the cure where there is one.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A tensor or an option does not fit the op or method that it was given to.
    #[error("{op}: `{argument}`: expected {expected}, got {given}")]
    #[non_exhaustive]
    Argument {
        /// The op or method.
        op: &'static str,
        /// The tensor, option or parameter.
        argument: &'static str,
        /// What would have been accepted.
        expected: String,
        /// What was given.
        given: String,
    },

    /// A variant was forced that the op does not have.
    #[error("{op} has no variant `{variant}`; it has {}{}", known.join(", "), blame(forced_by))]
    #[non_exhaustive]
    UnknownVariant {
        /// The op.
        op: &'static str,
        /// The name that was asked for.
        variant: String,
        /// The op's variants.
        known: Vec<&'static str>,
        /// The environment variable that forced it, unless the caller did.
        forced_by: Option<&'static str>,
    },

    /// A variant was forced that cannot run this problem, or cannot run on this device.
    #[error("{op}: variant `{variant}` cannot run this: {reason}{}", blame(forced_by))]
    #[non_exhaustive]
    VariantRejected {
        /// The op.
        op: &'static str,
        /// The forced variant.
        variant: &'static str,
        /// What the variant needs.
        reason: String,
        /// The environment variable that forced it, unless the caller did.
        forced_by: Option<&'static str>,
    },

    /// The backend that was asked for is unknown, or cannot start.
    #[error("cannot use backend `{backend}`: {cause}; {cure}")]
    #[non_exhaustive]
    Unavailable {
        /// The backend, as it was asked for.
        backend: String,
        /// Why it cannot start.
        cause: String,
        /// What to install or change.
        cure: String,
    },

    /// The device has too little free memory. It stays usable.
    #[error("{device} is out of memory for {bytes} more bytes; free tensors or use smaller ones")]
    #[non_exhaustive]
    OutOfMemory {
        /// The device, such as `cuda:0`.
        device: String,
        /// The size of the allocation that failed.
        bytes: usize,
    },

    /// Something was done during graph capture that a graph cannot hold.
    #[error("cannot {action} during graph capture; {cure}")]
    #[non_exhaustive]
    Capture {
        /// What was tried.
        action: &'static str,
        /// What to do instead.
        cure: &'static str,
    },

    /// The ranks cannot meet, or one of them no longer answers. The communicator is of no more use.
    #[error("rank {rank} of {ranks} cannot go on: {cause}")]
    #[non_exhaustive]
    Communication {
        /// This process's number.
        rank: usize,
        /// How many processes there are.
        ranks: usize,
        /// What it waited for, or what the library reported.
        cause: String,
    },

    /// Tuning failed, and wrote nothing.
    #[error("cannot tune {device}: {cause}")]
    #[non_exhaustive]
    Tuning {
        /// The device, such as `cuda:0`.
        device: String,
        /// A folder that cannot be written, or a variant whose result is wrong.
        cause: String,
    },

    /// The vendor's compiler refused a kernel.
    #[error("{compiler} cannot compile {kernel} for {arch}: {log}")]
    #[non_exhaustive]
    Compile {
        /// The compiler and its version.
        compiler: String,
        /// The kernel's entry point.
        kernel: String,
        /// The GPU's architecture.
        arch: String,
        /// What the compiler said.
        log: String,
    },

    /// The vendor's driver reported a failure. On a GPU it may come from earlier work.
    #[error("{call} failed with code {code}: {message}")]
    #[non_exhaustive]
    Driver {
        /// The driver's function.
        call: &'static str,
        /// The vendor's error code.
        code: i32,
        /// The vendor's description of it.
        message: String,
    },
}

fn blame(variable: &Option<&str>) -> String {
    variable.map(|variable| format!("; {variable} forces it")).unwrap_or_default()
}

impl Error {
    #[cold]
    pub(crate) fn argument(
        op: &'static str,
        argument: &'static str,
        expected: impl ToString,
        given: impl ToString,
    ) -> Self {
        Self::Argument { op, argument, expected: expected.to_string(), given: given.to_string() }
    }
}
