//! Serves one client on the standard streams.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage, ServerResult};
use rmcp::transport::Transport;
use rmcp::{RoleServer, ServiceExt};
use tokio::io::AsyncRead;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::{Handler, Lifecycle, Lookup, Outlet, RunningRequests, Session, StandIn, ValidationCache};
use crate::listen_for_signals;
use crate::mcp::rpc::write_messages;
use crate::mcp::{Id, Message, MessageReader, RawObject, RpcError, Unreadable};

/// How long calls may go on after the input has ended. rmcp gives those that it runs the same.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
/// Bounds the error responses queued for a client that sends junk and does not read.
const MAX_QUEUED_ERRORS: usize = 10_000;
/// How long the last responses have to reach a client that is no longer sending.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// Serves until the client closes either stream, or a signal asks this process to end.
///
/// The future is boxed so that it is compiled here, optimised, and not in its caller's crate.
pub fn serve_stdio(handler: Arc<dyn Handler>) -> BoxFuture<'static, io::Result<()>> {
    Box::pin(serve(handler))
}

async fn serve(handler: Arc<dyn Handler>) -> io::Result<()> {
    let mut signals = listen_for_signals()?;
    let (input, output) = rmcp::transport::io::stdio_pipes();
    let (outlet, mut messages) = Outlet::new(None);
    let mut writing = tokio::spawn(async move { write_messages(output, &mut messages, |message| *message).await });
    let session = Session::new(handler, outlet.clone());
    let accepted = Accepted::default();
    let serving = async move {
        let _cancel_all = accepted.cancelled.clone().drop_guard();
        let reader = MessageReader::new(input);
        let transport = Stdio { reader, session: session.clone(), outlet, accepted: accepted.clone() };
        let validating = async {
            match Lifecycle.serve(transport).await {
                Ok(service) => drop(service.waiting().await),
                // A client that only probes with `server/discover` and leaves ends up here.
                Err(error) => tracing::debug!("the client left before its first request: {error}"),
            }
            session.end();
        };
        let finishing = async {
            session.ended.cancelled().await;
            accepted.tasks.close();
            timeout(DRAIN_TIMEOUT, accepted.tasks.wait()).await.ok();
        };
        tokio::join!(validating, finishing);
    };
    tokio::select! {
        () = serving => drop(timeout(FLUSH_TIMEOUT, writing).await),
        _ = &mut writing => {}
        Some(_) = signals.recv() => {}
    }
    Ok(())
}

struct Stdio<R> {
    reader: MessageReader<R>,
    session: Arc<Session>,
    outlet: Outlet,
    accepted: Accepted,
}

/// The requests that are answered without rmcp.
#[derive(Clone, Default)]
struct Accepted {
    validation_cache: ValidationCache,
    running: RunningRequests,
    tasks: TaskTracker,
    cancelled: CancellationToken,
}

impl<R> Stdio<R> {
    /// Returns the part of a message that rmcp must see, if any.
    fn admit(&self, read: Result<Message, Unreadable>) -> Option<ClientJsonRpcMessage> {
        match read {
            Ok(Message::Request { id, method, params }) => self.admit_request(id, method, params),
            Ok(message) => {
                self.accepted.running.cancel_if_asked(&message);
                serde_json::from_value(self.session.take_in(message)?).ok()
            }
            Err(unreadable) if self.session.fail_question(&unreadable) => None,
            Err(Unreadable { id, error, .. }) => self.refuse(id, error),
        }
    }

    fn admit_request(&self, id: Id, method: String, params: RawObject) -> Option<ClientJsonRpcMessage> {
        let Accepted { validation_cache, running, tasks, cancelled } = &self.accepted;
        let request = self.session.request(id.clone(), method, params, self.outlet.clone());
        match validation_cache.look_up(request, Vec::new()) {
            Lookup::Accepted(request) => {
                tasks.spawn(running.begin(&id, cancelled).run(Box::pin(request.answer())));
                None
            }
            Lookup::Referred(StandIn { message, arrival }) => {
                let Ok(mut message) = serde_json::from_value::<ClientJsonRpcMessage>(message) else {
                    let error = RpcError::invalid_params("the request's `_meta` or parameters are malformed");
                    return self.refuse(Some(id), error);
                };
                message.insert_extension(arrival);
                Some(message)
            }
        }
    }

    /// rmcp may drop `receive` at any await, so this does not wait.
    fn refuse(&self, id: Option<Id>, error: RpcError) -> Option<ClientJsonRpcMessage> {
        if self.accepted.tasks.len() < MAX_QUEUED_ERRORS {
            let outlet = self.outlet.clone();
            let id = id.unwrap_or_else(Id::null);
            self.accepted.tasks.spawn(async move { outlet.send(Message::Response { id, outcome: Err(error) }).await });
        }
        None
    }
}

impl<R: AsyncRead + Send + Unpin> Transport<RoleServer> for Stdio<R> {
    type Error = Infallible;

    fn send(&mut self, message: ServerJsonRpcMessage) -> impl Future<Output = Result<(), Infallible>> + Send + 'static {
        let answers_stand_in = matches!(&message, ServerJsonRpcMessage::Response(response)
            if matches!(response.result, ServerResult::CustomResult(_)));
        let own = (!answers_stand_in).then(|| Message::parse(&serde_json::to_string(&message).ok()?).ok()).flatten();
        let outlet = self.outlet.clone();
        async move {
            if let Some(message) = own {
                outlet.send(message).await;
            }
            Ok(())
        }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        while let Some(line) = self.reader.next_line().await {
            let read = line.take_one();
            let is_request = matches!(read, Some(Ok(Message::Request { .. })));
            if let Some(message) = read.and_then(|read| self.admit(read)) {
                return Some(message);
            }
            if !is_request {
                // Lets the servers' writers make room for the next notification. Requests wait for room by themselves.
                tokio::task::yield_now().await;
            }
        }
        self.session.end();
        None
    }

    async fn close(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}
