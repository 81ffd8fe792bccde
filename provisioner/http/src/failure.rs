//! Why a request failed, as the REST API says it.

use std::io;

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
    code: Code,
    /// What failed, why, and what to do.
    message: String,
    /// For a file, how the same would fail on a local one.
    #[serde(skip_serializing_if = "Option::is_none")]
    errno: Option<Errno>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
#[schemars(inline)]
enum Errno {
    Enoent,
    Eacces,
    Eisdir,
    Enotdir,
    Erofs,
    Enospc,
}

impl Errno {
    fn of(kind: io::ErrorKind) -> Option<Self> {
        Some(match kind {
            io::ErrorKind::NotFound => Self::Enoent,
            io::ErrorKind::PermissionDenied => Self::Eacces,
            io::ErrorKind::IsADirectory => Self::Eisdir,
            // The latter is from making a folder where a file is.
            io::ErrorKind::NotADirectory | io::ErrorKind::AlreadyExists => Self::Enotdir,
            io::ErrorKind::ReadOnlyFilesystem => Self::Erofs,
            io::ErrorKind::StorageFull => Self::Enospc,
            _ => return None,
        })
    }
}

/// What a program can branch on.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum Code {
    Invalid,
    Unauthorized,
    Forbidden,
    NotFound,
    MethodNotAllowed,
    Timeout,
    Conflict,
    TooLarge,
    UnsupportedMediaType,
    Internal,
    Unavailable,
}

impl Code {
    fn of(status: StatusCode) -> Self {
        match status {
            StatusCode::BAD_REQUEST => Self::Invalid,
            StatusCode::UNAUTHORIZED => Self::Unauthorized,
            StatusCode::FORBIDDEN => Self::Forbidden,
            StatusCode::NOT_FOUND => Self::NotFound,
            StatusCode::METHOD_NOT_ALLOWED => Self::MethodNotAllowed,
            StatusCode::REQUEST_TIMEOUT => Self::Timeout,
            StatusCode::CONFLICT => Self::Conflict,
            StatusCode::PAYLOAD_TOO_LARGE => Self::TooLarge,
            StatusCode::UNSUPPORTED_MEDIA_TYPE => Self::UnsupportedMediaType,
            StatusCode::SERVICE_UNAVAILABLE => Self::Unavailable,
            _ => Self::Internal,
        }
    }
}

impl Failure {
    pub fn new(status: StatusCode, why: impl ToString) -> Self {
        Self { error: Cause { code: Code::of(status), message: why.to_string(), errno: None }, status, challenge: None }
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

    /// In the form that the client of `path` reads, for a failure that comes before any route.
    pub fn into_response_at(self, path: &str) -> Response {
        let is_rest = ["/v1", "/dashboard", "/screens", "/healthz", "/readyz", "/metrics", "/openapi.json"];
        if is_rest.iter().any(|start| path.starts_with(start)) {
            self.into_response()
        } else {
            self.into_mcp_response()
        }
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
        let mut failure = Self::new(status, &error);
        failure.error.errno = error.io_kind().and_then(Errno::of);
        failure
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, self.headers(), Json(self)).into_response()
    }
}
