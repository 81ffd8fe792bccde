//! What the proxy answers, and why it refuses.

use std::error::Error;
use std::fmt::Display;

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::ext::ReasonPhrase;
use napbox_config::Destination;
use napbox_config::access::Access;

const HOP_BY_HOP: [&str; 7] =
    ["connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te", "upgrade"];

pub type BoxError = Box<dyn Error + Send + Sync>;
pub type Body = UnsyncBoxBody<Bytes, BoxError>;
pub type Answer = Response<Body>;

/// Why a request was not passed on, as a message for the model.
pub enum Denial {
    /// The operator can allow this.
    Unapproved(String, Access),
    Refused(String),
    Failed(String),
}

impl Denial {
    pub fn failed(to: &Destination, cause: impl Display) -> Self {
        Self::Failed(format!("{to} is allowed, but napbox could not reach it: {cause}"))
    }

    /// For the audit log, with the reason.
    pub fn outcome(&self) -> (&'static str, &str) {
        match self {
            Self::Unapproved(reason, _) | Self::Refused(reason) => ("refused", reason),
            Self::Failed(reason) => ("failed", reason),
        }
    }
}

pub fn remove_hop_by_hop(headers: &mut HeaderMap) {
    HOP_BY_HOP.iter().for_each(|name| drop(headers.remove(*name)));
}

/// The text is in the status line too, which is all that most programs show of a refused tunnel.
pub fn error_response(status: StatusCode, text: &str) -> Answer {
    let mut answer = Response::new(Full::from(format!("napbox: {text}\n")).map_err(BoxError::from).boxed_unsync());
    *answer.status_mut() = status;
    answer.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    answer.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    if let Ok(reason) = ReasonPhrase::try_from(text.as_bytes()) {
        answer.extensions_mut().insert(reason);
    }
    answer
}
