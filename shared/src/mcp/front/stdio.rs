//! Serves one client on the standard streams.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::unix::pipe;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::{Handler, Outlet, Request, RunningRequests, Session};
use crate::listen_for_signals;
use crate::mcp::rpc::write_messages;
use crate::mcp::{Id, Message, MessageReader, RawObject, RpcError, Unreadable, method};
use crate::task;

/// How long calls may go on after the input has ended.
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
    let (input, output) = standard_streams();
    let (outlet, mut messages) = Outlet::new(None);
    let mut writing = task::spawn(async move { write_messages(output, &mut messages, |message| *message).await });
    let (running, tasks, cancelled) = Default::default();
    let client = Connection { session: Session::new(handler, outlet.clone()), outlet, running, tasks, cancelled };
    let serving = async move {
        let _cancel_all = client.cancelled.clone().drop_guard();
        let mut reader = MessageReader::new(input);
        while let Some(line) = reader.next_line().await {
            let read = line.take_one();
            client.take(read).await;
        }
        client.session.end();
        client.tasks.close();
        timeout(DRAIN_TIMEOUT, client.tasks.wait()).await.ok();
    };
    tokio::select! {
        () = serving => drop(timeout(FLUSH_TIMEOUT, writing).await),
        _ = &mut writing => {}
        Some(_) = signals.recv() => {}
    }
    Ok(())
}

/// tokio's own handles hand each read and write to another thread, which pipes can do without.
///
/// They are opened anew, since their non-blocking mode would otherwise reach every process that shares them.
fn standard_streams() -> (Box<dyn AsyncRead + Send + Unpin>, Box<dyn AsyncWrite + Send + Unpin>) {
    let options = pipe::OpenOptions::new();
    let input = options.open_receiver("/proc/self/fd/0");
    match input.and_then(|input| Ok((input, options.open_sender("/proc/self/fd/1")?))) {
        Ok((input, output)) => (Box::new(input), Box::new(output)),
        Err(_) => (Box::new(tokio::io::stdin()), Box::new(tokio::io::stdout())),
    }
}

struct Connection {
    session: Arc<Session>,
    outlet: Outlet,
    running: RunningRequests,
    tasks: TaskTracker,
    cancelled: CancellationToken,
}

impl Connection {
    async fn take(&self, read: Option<Result<Message, Unreadable>>) {
        match read {
            Some(Ok(Message::Request { id, method, params })) => return self.begin(id, method, params).await,
            Some(Ok(message)) => {
                self.running.cancel_if_asked(&message);
                self.session.take_in(message);
            }
            Some(Err(unreadable)) if self.session.fail_question(&unreadable) => {}
            Some(Err(Unreadable { id, error, .. })) => self.refuse(id.unwrap_or_else(Id::null), error),
            None => {}
        }
        // Lets the servers' writers make room for the next notification. Requests wait for room by themselves.
        tokio::task::yield_now().await;
    }

    async fn begin(&self, id: Id, method: String, params: RawObject) {
        // What follows the handshake depends on it, and a client need not wait for its answer.
        let is_handshake = method == method::INITIALIZE && self.session.client.get().is_none();
        match Request::check(&self.session, id.clone(), method, params, self.outlet.clone()) {
            Ok(request) if is_handshake => request.answer().await,
            Ok(request) => drop(self.tasks.spawn(self.running.begin(&id, &self.cancelled).run(request.answer()))),
            Err(error) => self.refuse(id, error),
        }
    }

    /// This does not wait, so that a client that writes before it reads is still read.
    fn refuse(&self, id: Id, error: RpcError) {
        if self.tasks.len() < MAX_QUEUED_ERRORS {
            let outlet = self.outlet.clone();
            self.tasks.spawn(async move { outlet.send(Message::Response { id, outcome: Err(error) }).await });
        }
    }
}
