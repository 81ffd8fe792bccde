//! The library's error: a message that names the object, the cause and the fix, and a kind to branch on.

use std::{fmt, io};

/// Why an operation on a workspace failed.
#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    io_kind: Option<io::ErrorKind>,
}

/// What a caller can do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The input is wrong.
    Invalid,
    /// The named object does not exist.
    NotFound,
    /// The operation needs the operator's rights, but the caller has an agent's.
    Forbidden,
    /// The operation conflicts with the current state, such as another process that has the workspace awake.
    Conflict,
    /// The input exceeds a documented limit.
    TooLarge,
    /// A sandbox or a server is unavailable. A retry may work.
    Unavailable,
    /// Anything else, such as a full disk.
    Other,
}

impl Error {
    /// Returns the kind to branch on.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// For an operation on a workspace's file, how the same would fail on a local one, if it would.
    pub fn io_kind(&self) -> Option<io::ErrorKind> {
        self.io_kind
    }

    #[doc(hidden)]
    pub fn like(self, io_kind: impl Into<Option<io::ErrorKind>>) -> Self {
        Self { io_kind: io_kind.into(), ..self }
    }
}

impl ErrorKind {
    /// Creates an error of this kind. The kind survives being wrapped in `anyhow` context.
    #[doc(hidden)]
    pub fn error(self, message: impl fmt::Display) -> Error {
        Error { kind: self, message: format!("{message:#}"), io_kind: None }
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
        let known = error.chain().find_map(|cause| cause.downcast_ref::<Self>());
        known.map_or(ErrorKind::Other, Self::kind).error(&error).like(known.and_then(Self::io_kind))
    }
}
