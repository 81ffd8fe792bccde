//! Renews a gateway's lease, and closes the link if the gateway stops answering.

use std::time::Duration;

use bytes::Bytes;
use napbox_shared::link::{Link, LinkError};
use napbox_shared::protocol::Request;
use napbox_shared::task;
use tokio::time::{sleep, timeout};

use crate::backend::RENEWALS_PER_TERM;

/// Renews it in the background for as long as the link is open.
pub async fn keep(link: &Link, term: Duration) -> Result<(), LinkError> {
    // Opened before any other, so that it never waits for a free channel.
    let mut channel = link.open(&Request::Lease).await?;
    let link = link.clone();
    task::spawn(async move {
        let renewing = async {
            while channel.send_bytes(Bytes::new()).await.is_ok()
                && matches!(timeout(term, channel.receive_bytes()).await, Ok(Ok(_)))
            {
                sleep(term / RENEWALS_PER_TERM).await;
            }
        };
        tokio::select! {
            () = link.closed() => {}
            () = renewing => link.close(),
        }
    });
    Ok(())
}
