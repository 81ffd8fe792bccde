//! Ends the requests and streams of a token or a link that expires or is revoked while they are open.

use std::future::pending;
use std::io;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::response::Response;
use futures::{StreamExt, stream};
use http::header::CONTENT_TYPE;
use napbox_workspace::Provisioner;

use crate::{Caller, Failure, events};

/// Another process may revoke a token. A look is answered from the store's cache.
pub const LOOK_INTERVAL: Duration = Duration::from_secs(1);

/// Returns once the caller's token is good no more.
pub async fn of(caller: Caller, provisioner: Provisioner) -> Failure {
    let Caller::Agent { token_id, .. } = &caller else { return pending().await };
    loop {
        tokio::time::sleep(caller.time_left().unwrap_or(LOOK_INTERVAL).min(LOOK_INTERVAL)).await;
        if caller.has_expired() || matches!(provisioner.store().workspace_of_token(token_id).await, Ok(None)) {
            return caller.refusal();
        }
    }
}

/// Gives up `answering`, and later the rest of its body, when the token lapses.
pub async fn guard(
    caller: &Caller,
    provisioner: &Provisioner,
    answering: impl Future<Output = Result<Response, Failure>>,
) -> Result<Response, Failure> {
    if *caller == Caller::Operator {
        return answering.await;
    }
    until(of(caller.clone(), provisioner.clone()), answering).await
}

/// The same, when `lapse` returns.
pub async fn until(
    lapse: impl Future<Output = Failure> + Send + 'static,
    answering: impl Future<Output = Result<Response, Failure>>,
) -> Result<Response, Failure> {
    let mut lapse = Box::pin(lapse);
    let response = tokio::select! {
        biased;
        response = answering => response?,
        refusal = &mut lapse => return Err(refusal),
    };
    if response.body().size_hint().exact().is_some() {
        return Ok(response);
    }
    // Events may end anywhere. Any other body is broken off, so that it never looks whole.
    let has_events = response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == events::MEDIA_TYPE);
    Ok(response.map(|body| {
        Body::from_stream(stream::unfold(Some((body.into_data_stream(), lapse)), move |open| async move {
            let (mut chunks, mut lapse) = open?;
            tokio::select! {
                chunk = chunks.next() => Some((chunk?.map_err(io::Error::other), Some((chunks, lapse)))),
                _ = &mut lapse => (!has_events).then(|| (Err(io::Error::other("the token or the link has lapsed")), None)),
            }
        }))
    }))
}
