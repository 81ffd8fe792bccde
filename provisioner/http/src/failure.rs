//! Why a request failed, as the REST API says it.

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, StatusCode};
use napbox_base::{Error, ErrorKind};
use schemars::JsonSchema;
use serde::Serialize;

use crate::Refusal;

/// The body of every answer that is not a success.
#[derive(Serialize, JsonSchema)]
pub struct Failure {
    error: Cause,
    #[serde(skip)]
    status: StatusCode,
    #[serde(skip)]
    challenge: Option<&'static str>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct Cause {
    /// What failed, why, and what to do.
    message: String,
}

impl Failure {
    pub fn new(status: StatusCode, why: impl ToString) -> Self {
        Self { error: Cause { message: why.to_string() }, status, challenge: None }
    }

    pub fn invalid(why: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, why)
    }

    pub fn unauthorized(challenge: &'static str, why: impl ToString) -> Self {
        Self { challenge: Some(challenge), ..Self::new(StatusCode::UNAUTHORIZED, why) }
    }

    /// As a JSON-RPC error.
    pub fn into_mcp_response(self) -> Response {
        (self.headers(), Refusal::new(self.status, self.error.message)).into_response()
    }

    fn headers(&self) -> HeaderMap {
        let retry = (self.status == StatusCode::SERVICE_UNAVAILABLE).then_some((RETRY_AFTER, "1"));
        let headers = retry.into_iter().chain(self.challenge.map(|challenge| (WWW_AUTHENTICATE, challenge)));
        headers.map(|(name, value)| (name, HeaderValue::from_static(value))).collect()
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Invalid => StatusCode::BAD_REQUEST,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Forbidden => StatusCode::FORBIDDEN,
            ErrorKind::Conflict => StatusCode::CONFLICT,
            ErrorKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => {
                tracing::error!("{error}");
                StatusCode::INTERNAL_SERVER_ERROR
            }
        };
        Self::new(status, error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, self.headers(), Json(self)).into_response()
    }
}
