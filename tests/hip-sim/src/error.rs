//! HIP's error codes, each with the story that a real runtime would not tell.

pub(crate) type Result<T = ()> = std::result::Result<T, Error>;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Code {
    InvalidValue = 1,
    OutOfMemory = 2,
    NoDevice = 100,
    InvalidDevice = 101,
    InvalidImage = 200,
    NoBinaryForGpu = 209,
    InvalidHandle = 400,
    IllegalState = 401,
    NotFound = 500,
    IllegalAddress = 700,
    LaunchFailure = 719,
    NotSupported = 801,
    StreamCaptureUnsupported = 900,
    StreamCaptureInvalidated = 901,
}

#[derive(Clone, Debug)]
pub(crate) struct Error {
    pub code: Code,
    pub message: String,
}

impl Code {
    pub(crate) fn because(self, message: impl ToString) -> Error {
        Error { code: self, message: message.to_string() }
    }
}

/// Returns an error with the given code and formatted message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $code:ident, $($message:tt)+) => {
        if !$condition {
            return Err($crate::error::Code::$code.because(format!($($message)+)));
        }
    };
}
pub(crate) use ensure;
