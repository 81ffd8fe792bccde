//! `napbox-gateway link --port`: the link over WebSocket, for sandboxes that are reached through a vendor's proxy.

use std::net::Ipv4Addr;
use std::pin::pin;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures::{Stream, StreamExt};
use napbox_shared::link::resumable::{Disconnect, Greeting, Session, socket_config};
use napbox_shared::sha256_hex;
use napbox_shared::task;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_tungstenite::{WebSocketStream, accept_async_with_config};

use crate::serve;

/// The most connections that may be waiting to present the secret.
const MAX_UNAUTHENTICATED: usize = 64;
const GREETING_TIMEOUT: Duration = Duration::from_secs(5);
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

type Connection = (WebSocketStream<TcpStream>, Greeting);

/// Only the digest of the secret is known here, so nothing in the sandbox can give the secret away.
pub async fn serve_port(port: u16, digest: &str, lease: Duration) -> Result<ExitCode> {
    // A vendor's proxy may dial the sandbox's own address.
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, port))
        .await
        .with_context(|| format!("cannot listen on port {port}; name another as `gateway_port` under [sandbox]"))?;
    let (session, stream) = Session::new(lease);
    task::spawn(carry(session, hosts(listener, digest.into())));
    serve::serve(stream, Some(lease)).await
}

/// The newest connection wins, since the host may have given up on one that still looks open here.
async fn carry(mut session: Session, hosts: impl Stream<Item = Connection>) {
    let mut hosts = pin!(hosts);
    let mut newer = None;
    loop {
        let next = if newer.is_some() { newer.take() } else { hosts.next().await };
        let Some((mut socket, greeting)) = next else { return };
        if session.greeting(Bytes::new()).send(&mut socket).await.is_err() {
            continue;
        }
        let parting = tokio::select! {
            parting = session.carry(&mut socket, &greeting) => parting,
            connection = hosts.next() => {
                newer = connection;
                Disconnect::Cut
            }
        };
        if parting == Disconnect::Ended {
            drop(session);
            // The socket closes with this process, which tells the host that all others have ended.
            return std::future::pending().await;
        }
    }
}

/// The connections that have shown the secret.
fn hosts(listener: TcpListener, digest: String) -> impl Stream<Item = Connection> {
    let accepted = futures::stream::unfold(listener, |listener| async {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => return Some((stream, listener)),
                Err(_) => sleep(PAUSE_AFTER_FAILED_ACCEPT).await,
            }
        }
    });
    let admitted = accepted.map(move |stream| timeout(GREETING_TIMEOUT, admit(stream, digest.clone())));
    admitted.buffer_unordered(MAX_UNAUTHENTICATED).filter_map(|outcome| std::future::ready(outcome.ok().flatten()))
}

async fn admit(stream: TcpStream, digest: String) -> Option<Connection> {
    stream.set_nodelay(true).ok()?;
    let mut socket = accept_async_with_config(stream, Some(socket_config())).await.ok()?;
    let greeting = Greeting::receive(&mut socket).await.ok()?;
    (sha256_hex(&greeting.secret) == digest).then_some((socket, greeting))
}
