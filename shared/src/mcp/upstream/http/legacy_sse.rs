//! The older HTTP+SSE transport: one stream carries all server messages, and first names the URL to post to.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use tokio::time::timeout;

use super::HttpError;
use super::address::follow;
use super::events::{Event, Position};
use super::exchange::Fault;
use super::refusal::Refusal;
use super::session::Session;
use crate::mcp::HttpProtocol;
use crate::mcp::upstream::{Ending, Related};

/// How long to wait for the `endpoint` event when HTTP+SSE is only a fallback.
const GUESS_TIMEOUT: Duration = Duration::from_secs(10);

impl Session {
    /// Opens the stream, and directs later messages to the endpoint that it names.
    pub async fn open_legacy_sse(self: &Arc<Self>) -> Result<(), Fault> {
        let opening = async {
            let mut events = self.get(&Position::default(), None).await?;
            while let Some(event) = events.next().await {
                if let Event::Endpoint(reference) = event {
                    return Ok(Some((events, reference)));
                }
            }
            Ok::<_, Fault>(None)
        };
        let opened = match self.protocol {
            HttpProtocol::Sse => opening.await?,
            HttpProtocol::Streamable => timeout(GUESS_TIMEOUT, opening).await.unwrap_or(Ok(None))?,
        };
        let (mut events, reference) =
            opened.ok_or_else(|| Fault::Refused(Refusal::without_answer(StatusCode::OK, &self.target)))?;
        let url = follow(&self.target.url, &reference).map_err(|address| {
            HttpError::Unusable(Ending::because(format!("it wants its messages sent to {address}")))
        })?;
        self.message_url.get_or_init(|| url);

        let session = self.clone();
        self.spawn(async move {
            while let Some(event) = events.next().await {
                if let Event::Messages(messages) = event {
                    session.forward(messages, Related::Unknown).await;
                }
            }
            let symptom = events.failure.map_or_else(|| Ending::because("it ended its stream"), Ending::from);
            session.retire(session.root_cause(symptom).await);
        });
        Ok(())
    }
}
