//! The host's end of the WebSocket link: it connects, and reconnects for as long as there is a gateway.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bytes::Bytes;
use futures::StreamExt;
use http::{HeaderMap, HeaderValue, Method, header};
use napbox_shared::link::resumable::{Disconnect, Greeting, Session, socket_config};
use tokio::time::{Instant, sleep, timeout_at};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::Role;
use tokio_util::sync::CancellationToken;

use super::bootstrap::Facts;
use super::lifecycle;
use super::retry::{Backoff, has_status};
use super::vendor::Vendor;

/// Keeps a proxy that drops every connection from being hammered.
const PAUSE_AFTER_CUT: Duration = Duration::from_millis(50);

pub type Connection = (WebSocketStream<reqwest::Upgraded>, Greeting);

pub struct Dialer {
    pub vendor: Arc<dyn Vendor>,
    pub id: String,
    pub facts: Facts,
    pub secret: Bytes,
    pub session: Session,
}

impl Dialer {
    /// Relays the stream until it is closed or lost, and returns the reason. Once `stopping`, it does not reconnect.
    pub async fn carry(mut self, mut connection: Connection, stopping: CancellationToken) -> String {
        loop {
            let (mut socket, greeting) = connection;
            if self.session.carry(&mut socket, &greeting).await == Disconnect::Ended {
                drop(self.session);
                // The gateway closes it when its processes are gone.
                while let Some(Ok(_)) = socket.next().await {}
                return "its link was closed".into();
            }
            drop(socket);
            tracing::info!(sandbox = self.id, "the link was cut; reconnecting");
            sleep(PAUSE_AFTER_CUT).await;
            let deadline = Instant::now() + self.vendor.params().options.container.lease;
            // Asking E2B for a paused sandbox's port would resume it, so the state is asked first.
            connection = match stopping.run_until_cancelled(self.connect(deadline, 0)).await {
                Some(Ok(connection)) => connection,
                Some(Err(error)) => return format!("{error:#}"),
                None => return "its link was cut, and did not come back within `lease`".into(),
            };
        }
    }

    /// Tries until `deadline`, unless the gateway has ended, the sandbox has stopped or the key is refused.
    ///
    /// The first `unchecked` attempts are made without asking the vendor for the sandbox's state.
    pub async fn connect(&self, deadline: Instant, mut unchecked: u32) -> Result<Connection> {
        let mut last_error = anyhow!("it sent no greeting");
        let mut log = String::new();
        let dialing = async {
            let mut backoff = Backoff::for_polling();
            loop {
                if unchecked == 0
                    && let Some(reason) = lifecycle::why_ended(&*self.vendor, &self.id).await
                {
                    bail!(reason);
                }
                match self.dial().await {
                    Err(error) if !has_status(&error, 401) && !has_status(&error, 403) => last_error = error,
                    outcome => return outcome,
                }
                unchecked = unchecked.saturating_sub(1);
                if unchecked == 0
                    && let Ok((text, has_ended)) = self.log().await
                {
                    if has_ended {
                        bail!(text);
                    }
                    log = text;
                }
                backoff.pause().await;
            }
        };
        let Ok(outcome) = timeout_at(deadline, dialing).await else {
            let log = if log.is_empty() { "is empty".into() } else { format!("ends: {log}") };
            bail!("its gateway does not answer on port {}: {last_error:#}. Its log {log}", self.vendor.params().port());
        };
        outcome
    }

    async fn log(&self) -> Result<(String, bool)> {
        self.facts.log(&*self.vendor.daemon(&self.id).await?).await
    }

    /// A proxy may complete the upgrade with nothing behind it, so only the gateway's greeting counts.
    async fn dial(&self) -> Result<Connection> {
        let port = self.vendor.gateway_port(&self.id).await?;
        let headers = HeaderMap::from_iter([
            (header::CONNECTION, HeaderValue::from_static("Upgrade")),
            (header::UPGRADE, HeaderValue::from_static("websocket")),
            (header::SEC_WEBSOCKET_VERSION, HeaderValue::from_static("13")),
            (header::SEC_WEBSOCKET_KEY, generate_key().try_into()?),
        ]);
        let greet = |upgraded| async {
            let mut socket = WebSocketStream::from_raw_socket(upgraded, Role::Client, Some(socket_config())).await;
            let hello = self.session.greeting(self.secret.clone());
            let greeting = async { hello.send(&mut socket).await.and(Greeting::receive(&mut socket).await) }.await;
            Ok((socket, greeting.with_context(|| format!("no greeting came through {}", port.origin))?))
        };
        port.call(Method::GET, "/").upgrade(headers, greet).await
    }
}
