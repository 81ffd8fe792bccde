//! The retry policy for all vendors.

use std::time::{Duration, SystemTime};

use anyhow::{Error, Result};
use http::HeaderMap;
use napbox_sandbox::backend::obstacle;
use tokio::time::sleep;

pub const BAD_REQUEST: u16 = 400;
pub const NOT_FOUND: u16 = 404;
pub const CONFLICT: u16 = 409;

pub const ATTEMPTS: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_secs(2);
/// A longer wait means that a quota is used up, which the caller should be told.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
    /// The vendor's name for the cause.
    pub code: Option<String>,
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailureKind {
    /// It was never sent.
    Unreachable,
    /// It may have been carried out.
    Unanswered,
    Status(u16),
}

fn kind_of(error: &Error) -> Option<FailureKind> {
    error.downcast_ref::<Failure>().map(|failure| failure.kind)
}

pub fn has_status(error: &Error, status: u16) -> bool {
    kind_of(error) == Some(FailureKind::Status(status))
}

pub fn has_code(error: &Error, code: &str) -> bool {
    error.downcast_ref::<Failure>().is_some_and(|failure| failure.code.as_deref() == Some(code))
}

/// Whether the request certainly had no effect, and may have one later.
fn had_no_effect(error: &Error) -> bool {
    matches!(kind_of(error), Some(FailureKind::Unreachable | FailureKind::Status(429)))
}

pub fn is_outcome_unknown(error: &Error) -> bool {
    matches!(kind_of(error), Some(FailureKind::Unanswered | FailureKind::Status(408 | 500 | 502..=504)))
}

pub fn is_transient(error: &Error) -> bool {
    had_no_effect(error) || is_outcome_unknown(error)
}

/// For an error that is about to be waited out. Silence says less than an earlier refusal, so it does not replace one.
pub fn note_refusal(error: &Error) {
    if kind_of(error) != Some(FailureKind::Unanswered) {
        obstacle::note(format!("{error:#}"));
    }
}

/// Turns a failure with this status into `None`.
pub fn ignore_status<T>(status: u16, outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if has_status(&error, status) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Unless `is_repeatable`, a request is retried only if it had no effect.
pub async fn with_retries<T, F: Future<Output = Result<T>>>(is_repeatable: bool, attempt: impl Fn() -> F) -> Result<T> {
    let mut backoff = Backoff::for_failures();
    for _ in 1..ATTEMPTS {
        match attempt().await {
            Err(error) if had_no_effect(&error) || (is_repeatable && is_outcome_unknown(&error)) => {
                note_refusal(&error);
                match error.downcast_ref::<Failure>().and_then(|failure| failure.retry_after) {
                    Some(asked) if asked > MAX_RETRY_AFTER => return Err(error),
                    asked => sleep(asked.unwrap_or_default()).await,
                }
                tracing::debug!("trying again: {error:#}");
                backoff.pause().await;
            }
            outcome => return outcome,
        }
    }
    attempt().await
}

/// Daytona adds the limit's name to the header's, as in `Retry-After-sandbox-create`.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let wait = |text: &str| match text.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => {
            SystemTime::from(chrono::DateTime::parse_from_rfc2822(text).ok()?).duration_since(SystemTime::now()).ok()
        }
    };
    let asked = headers.iter().filter(|(name, _)| name.as_str().starts_with("retry-after"));
    asked.filter_map(|(_, value)| wait(value.to_str().ok()?)).max()
}

/// Exponential backoff, with jitter so that many sandboxes do not retry in step.
pub struct Backoff(Duration);

impl Backoff {
    pub fn for_polling() -> Self {
        Self(FIRST_PAUSE)
    }

    pub fn for_failures() -> Self {
        Self(4 * FIRST_PAUSE)
    }

    pub async fn pause(&mut self) {
        let jitter = f64::from(getrandom::u32().unwrap_or_default()) / f64::from(u32::MAX);
        sleep(self.0.mul_f64(0.5 + jitter / 2.0)).await;
        self.0 = MAX_PAUSE.min(2 * self.0);
    }
}
