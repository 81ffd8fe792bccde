//! What an HTTP response means when it is not the answer that was asked for.

use std::ops::RangeInclusive;
use std::time::Duration;

use futures::StreamExt;
use http::{Response, StatusCode};
use tokio::time::timeout;

use super::{Body, Target};
use crate::mcp::upstream::Ending;
use crate::mcp::{CallError, Message, MessageBuffer, RpcError};

const MAX_BODY_BYTES: usize = 1 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_QUOTED_CHARACTERS: usize = 300;
/// The errors that only a modern server gives.
const MODERN_CODES: RangeInclusive<i64> = -32022..=-32020;
/// What servers built on the TypeScript SDK say, with status 400, of a session that they do not know.
const UNKNOWN_SESSION: [&str; 2] = ["no valid session id", "server not initialized"];

pub struct Refusal {
    pub status: StatusCode,
    /// The server's own error for this very request.
    answer: Option<RpcError>,
    session_is_lost: bool,
    description: String,
}

impl Refusal {
    /// `response` has a status of failure, and is for the request `id`.
    pub async fn read(response: Response<Body>, target: &Target, id: Option<u64>, in_session: bool) -> Self {
        let status = response.status();
        let (error, is_answer) = match first_error(response.into_body()).await {
            Some((error_id, error)) => (Some(error), id.is_some() && error_id == id),
            None => (None, false),
        };
        let server_message = error.as_ref().map(|error| error.message.as_str()).unwrap_or_default();
        let lowercase = server_message.to_lowercase();
        let session_is_lost = in_session
            && match status {
                StatusCode::NOT_FOUND => !is_answer || lowercase.contains("session"),
                StatusCode::BAD_REQUEST => UNKNOWN_SESSION.iter().any(|sign| lowercase.contains(sign)),
                _ => false,
            };
        let detail = match status.as_u16() {
            // The server's message may quote the credentials.
            401 | 403 => "; check its credentials".into(),
            _ if !server_message.is_empty() => {
                let server_message = target.without_secrets(server_message);
                format!(": {}", server_message.chars().take(MAX_QUOTED_CHARACTERS).collect::<String>())
            }
            300..=399 | 404 | 405 => "; check its `url`".into(),
            500.. => "; the outcome is unknown".into(),
            _ => String::new(),
        };
        let description = format!("{} answered {status}{detail}", target.origin());
        Self { status, answer: error.filter(|_| is_answer), session_is_lost, description }
    }

    /// A successful status whose body is not MCP.
    pub fn without_answer(status: StatusCode, target: &Target) -> Self {
        let description = format!("{} answered {status} without an MCP response; check its `url`", target.origin());
        Self { status, answer: None, session_is_lost: false, description }
    }

    /// Why the connection is unusable, if it is. In that case the request was not run.
    pub fn connection_error(&self) -> Option<Ending> {
        if self.session_is_lost {
            return Some(Ending { intended: true, ..Ending::because("it has forgotten the session") });
        }
        (self.status == StatusCode::UNAUTHORIZED).then(|| Ending::because(&self.description))
    }

    /// Whether to retry an opening request with an older protocol.
    pub fn may_be_era_mismatch(&self) -> bool {
        let is_modern = self.answer.as_ref().is_some_and(|error| MODERN_CODES.contains(&error.code));
        !is_modern && self.connection_error().is_none()
    }

    pub fn into_error(self) -> CallError {
        self.answer.map_or(CallError::Failed(self.description), CallError::Rpc)
    }
}

async fn first_error(mut body: Body) -> Option<(Option<u64>, RpcError)> {
    let mut buffer = MessageBuffer::default();
    let mut size = 0;
    let reading = async {
        while size < MAX_BODY_BYTES
            && let Some(Ok(piece)) = body.next().await
        {
            size += piece.len();
            buffer.push(&piece);
        }
    };
    timeout(BODY_TIMEOUT, reading).await.ok();
    buffer.take_all().into_iter().find_map(|read| match read {
        Ok(Message::Response { id, outcome: Err(error) }) => Some((id.as_ours(), error)),
        _ => None,
    })
}
