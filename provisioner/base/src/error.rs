//! The library's error: a message that names the object, the cause and the fix, and a kind to branch on.

use std::fmt;

/// Why an operation on a workspace failed.
#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// What a caller can do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The input is wrong.
    Invalid,
    /// What it names is not there.
    NotFound,
    /// It takes the operator's rights, and was asked for with an agent's.
    Forbidden,
    /// It clashes with the present state, such as another process that has the workspace awake.
    Conflict,
    /// The input is past a stated limit.
    TooLarge,
    /// A sandbox or a server is not to be had now. A later attempt may work.
    Unavailable,
    /// Anything else, such as a full disk.
    Other,
}

impl Error {
    /// Its kind.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl ErrorKind {
    /// An error of this kind. Within `anyhow` it keeps its kind beneath any context.
    #[doc(hidden)]
    pub fn error(self, message: impl fmt::Display) -> Error {
        Error { kind: self, message: format!("{message:#}") }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        let kind = error.chain().find_map(|cause| cause.downcast_ref::<Self>()).map(Self::kind);
        kind.unwrap_or(ErrorKind::Other).error(error)
    }
}
