//! Passes the dashboard's requests about a workspace on to the napbox that serves it.
//!
//! Each process has its own sandbox, servers and configuration, so no other could give the same answer.

use std::future::ready;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use futures::StreamExt;
use futures::future::BoxFuture;
use http::header::{ACCEPT, AUTHORIZATION, CONNECTION, CONTENT_ENCODING, CONTENT_TYPE, HOST, TRANSFER_ENCODING};
use http::request::{Builder, Parts};
use http::{Request, StatusCode};
use http_body_util::BodyExt;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use napbox_base::Error;
use napbox_shared::{WorkspaceId, task};
use napbox_workspace::Provisioner;
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::{Failure, body};

/// A process that takes longer to say that it is there counts as suspended.
const GREETING_TIMEOUT: Duration = Duration::from_secs(5);

/// Another napbox's listener on this machine.
#[derive(Clone, Serialize, Deserialize)]
pub struct Peer {
    pub address: SocketAddr,
    pub token: String,
}

/// What a request is about.
pub enum Subject {
    Workspace(WorkspaceId),
    /// The id of something that waits for the operator.
    Request(String),
}

/// Finds who is to answer; `None` is this server. It is told whether the request only reads.
pub type FindPeer = fn(Provisioner, Subject, bool) -> BoxFuture<'static, Result<Option<Peer>, Error>>;

impl Peer {
    pub async fn answers(&self) -> bool {
        let greeting = self.send(Request::get("/healthz"), Body::empty());
        timeout(GREETING_TIMEOUT, greeting).await.is_ok_and(|answer| answer.is_ok())
    }

    /// Returns whether it succeeded.
    pub async fn post(&self, path: &str) -> bool {
        self.send(Request::post(path), Body::empty()).await.is_ok_and(|answer| answer.status().is_success())
    }

    pub(crate) async fn forward(
        &self,
        parts: Parts,
        body: body::Body,
        stopping: &CancellationToken,
    ) -> Result<Response, Failure> {
        let mut request = Request::builder().method(parts.method).uri(parts.uri);
        for name in [ACCEPT, CONTENT_ENCODING, CONTENT_TYPE] {
            if let Some(value) = parts.headers.get(&name) {
                request = request.header(name, value);
            }
        }
        let body = if body.is_absent { Body::empty() } else { Body::from_stream(body.content.into_inner()) };
        let mut response = self.send(request, body).await.map_err(|error| {
            let why = format!("the napbox that serves this workspace ended before it answered ({error}); look again");
            Failure::new(StatusCode::SERVICE_UNAVAILABLE, why)
        })?;
        for name in [CONNECTION, TRANSFER_ENCODING] {
            response.headers_mut().remove(name);
        }
        // A stream of news has no end of its own, and would delay the stop.
        if response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream")) {
            let stopped = stopping.clone().cancelled_owned();
            // The page asks again after an end, and takes a failure for this server's.
            let unbroken = |body: Body| body.into_data_stream().take_while(|chunk| ready(chunk.is_ok()));
            response = response.map(|body| Body::from_stream(unbroken(body).take_until(stopped)));
        }
        Ok(response)
    }

    async fn send(&self, request: Builder, body: Body) -> io::Result<Response> {
        let request = request.header(HOST, self.address.to_string());
        let request = request.header(AUTHORIZATION, format!("Bearer {}", self.token)).body(body);
        let stream = TcpStream::connect(self.address).await?;
        stream.set_nodelay(true)?;
        let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
        // It ends when the response or its body is dropped.
        task::spawn(connection);
        let response = sender.send_request(request.map_err(io::Error::other)?).await.map_err(io::Error::other)?;
        Ok(response.map(|body| Body::from_stream(body.into_data_stream())))
    }
}
