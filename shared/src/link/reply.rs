//! The answer to an operation.

use serde::{Deserialize, Serialize};

pub type Reply<T> = Result<T, Failure>;

/// An operation that the gateway could not carry out, in words that name the object, the cause and the fix.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub message: String,
}

impl Failure {
    pub fn because(error: impl std::fmt::Display) -> Self {
        Self { message: format!("{error:#}") }
    }
}
