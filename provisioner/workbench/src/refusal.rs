//! Failures with a code that programs can rely on.

use serde::Serialize;

use crate::objects::merged;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    InvalidArgument,
    NotFound,
    AlreadyExists,
    Symlink,
    QuotaExceeded,
    /// The operator's posture forbids it.
    Posture,
    Busy,
    /// The fence, a runtime or an installer is missing or does not start.
    Unavailable,
    InstallFailed,
    LockMismatch,
    InvalidManifest,
    TestsFailed,
    Other,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    code: Code,
    message: String,
    /// Further fields for the result.
    details: serde_json::Value,
}

impl Code {
    pub fn error(self, message: impl Into<String>) -> anyhow::Error {
        self.error_with(message, serde_json::Value::Null)
    }

    pub fn error_with(self, message: impl Into<String>, details: serde_json::Value) -> anyhow::Error {
        Refusal { code: self, message: message.into(), details }.into()
    }

    pub fn of(error: &anyhow::Error) -> Self {
        error.downcast_ref::<Refusal>().map_or(Self::Other, |refusal| refusal.code)
    }
}

pub fn structured(error: &anyhow::Error) -> serde_json::Value {
    let result = serde_json::json!({ "ok": false, "code": Code::of(error), "error": format!("{error:#}") });
    merged(result, error.downcast_ref::<Refusal>().map(|refusal| refusal.details.clone()).unwrap_or_default())
}

/// Turns [`Code::NotFound`] into `None`.
pub fn optional<T>(outcome: anyhow::Result<T>) -> anyhow::Result<Option<T>> {
    match outcome {
        Err(error) if Code::of(&error) == Code::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Returns a [`Refusal`] with this code and formatted message.
macro_rules! refuse {
    ($code:ident, $($message:tt)+) => {
        return Err($crate::refusal::Code::$code.error(format!($($message)+)))
    };
}
pub(crate) use refuse;
