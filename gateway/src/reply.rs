//! Answers an operation that has one reply.

use napbox_shared::link::{Channel, Failure, LinkError};
use serde::Serialize;

/// Sends the outcome of `work` as the one reply. If the host drops the channel first, `work` is dropped.
pub async fn reply<T: Serialize>(
    mut channel: Channel,
    work: impl Future<Output = anyhow::Result<T>>,
) -> Result<(), LinkError> {
    let outcome = tokio::select! {
        biased;
        () = channel.closed() => return Ok(()),
        outcome = work => outcome,
    };
    channel.send(&outcome.map_err(Failure::because)).await
}
