//! Sorts the channels that the gateway opens by what they are for.
//!
//! The queues need no bound of their own: the link takes no channel past its limit.

use napbox_shared::link::{Channel, Incoming, MAX_FRAME_BYTES};
use napbox_shared::protocol::{Callback, Opening};
use napbox_shared::task;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

/// So that a thousand channels, each with half a first frame, cost the host little.
const MAX_OPENING_BYTES: usize = 4 << 10;

/// What scripts ask, each with the channel for its answer.
pub type Callbacks = UnboundedReceiver<(Callback, Channel)>;
/// Connections to the proxy.
pub type Connections = UnboundedReceiver<Channel>;

/// Both end when the link does.
pub(super) fn sort(mut incoming: Incoming) -> (Callbacks, Connections) {
    let (to_callbacks, callbacks) = unbounded_channel();
    let (to_connections, connections) = unbounded_channel();
    task::spawn(async move {
        while let Some(mut channel) = incoming.recv().await {
            let to_callbacks = to_callbacks.clone();
            let to_connections = to_connections.clone();
            task::spawn(async move {
                channel.limit_frames(MAX_OPENING_BYTES);
                let opening = channel.receive().await.ok()?;
                channel.limit_frames(MAX_FRAME_BYTES);
                match opening {
                    Opening::Script(callback) => to_callbacks.send((callback, channel)).ok(),
                    Opening::Proxy => to_connections.send(channel).ok(),
                }
            });
        }
    });
    (callbacks, connections)
}

#[cfg(test)]
mod tests {
    use napbox_shared::link::{End, Link, LinkError};
    use serde_json::value::RawValue;

    use super::*;

    #[tokio::test]
    async fn a_channels_first_frame_has_4_kib_and_later_ones_more() {
        let (near, far) = tokio::io::duplex(64 << 10);
        let ((_host, incoming), (gateway, _)) = (Link::start(near, End::Host), Link::start(far, End::Gateway));
        let (_, mut connections) = sort(incoming);
        let opening =
            |bytes: usize| RawValue::from_string(format!(r#"{{"Proxy":{:>1$}}}"#, "null", bytes - 10)).unwrap();
        assert_eq!(opening(4096).get().len(), 4096);

        let mut refused = gateway.open(&opening(4097)).await.unwrap();
        assert!(matches!(refused.receive_bytes().await, Err(LinkError::Closed)));
        let mut accepted = gateway.open(&opening(4096)).await.unwrap();
        accepted.send(&opening(4097)).await.unwrap();
        assert_eq!(connections.recv().await.unwrap().receive_bytes().await.unwrap().len(), 4097);
    }
}
