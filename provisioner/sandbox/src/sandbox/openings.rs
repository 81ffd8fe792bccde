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
