//! Serves one client on the standard streams.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage, ServerResult};
use rmcp::transport::Transport;
use rmcp::{RoleServer, ServiceExt};
use tokio::io::AsyncRead;

use super::{Admitted, Handler, Lifecycle, Outlet, Session};
use crate::mcp::rpc::{Id, Message, MessageReader, RpcError, Unreadable, write_messages};
use crate::signals::listen_for_signals;

/// How long the last responses have to reach a client that is no longer sending.
const LAST_WRITES: Duration = Duration::from_secs(2);

/// Serves until the client closes either stream, or a signal asks this process to end.
pub async fn serve_stdio(handler: Arc<dyn Handler>) -> io::Result<()> {
    let mut signals = listen_for_signals()?;
    let (input, output) = rmcp::transport::io::stdio_pipes();
    let (outlet, mut messages) = Outlet::new(None);
    let mut writing = tokio::spawn(async move { write_messages(output, &mut messages, |message| message).await });
    let transport = Stdio { reader: MessageReader::new(input), session: Session::new(handler, outlet.clone()), outlet };
    let serving = async {
        match Lifecycle.serve(transport).await {
            Ok(service) => drop(service.waiting().await),
            // A client that only probes with `server/discover` and leaves ends up here.
            Err(error) => tracing::debug!("the client left before its first request: {error}"),
        }
    };
    tokio::select! {
        () = serving => drop(tokio::time::timeout(LAST_WRITES, writing).await),
        _ = &mut writing => {}
        Some(_) = signals.recv() => {}
    }
    Ok(())
}

struct Stdio<R> {
    reader: MessageReader<R>,
    session: Arc<Session>,
    outlet: Outlet,
}

impl<R> Stdio<R> {
    fn admit(&self, read: Result<Message, Unreadable>) -> Option<ClientJsonRpcMessage> {
        let message = match read {
            Ok(message) => message,
            Err(unreadable) if self.session.fail_question(&unreadable) => return None,
            Err(Unreadable { id, error, .. }) => return self.refuse(id, error),
        };
        let id = if let Message::Request { id, .. } = &message { Some(id.clone()) } else { None };
        let Admitted { message, arrival } = self.session.admit(message, &self.outlet)?;
        match serde_json::from_value::<ClientJsonRpcMessage>(message) {
            Ok(mut message) => {
                arrival.into_iter().for_each(|arrival| message.insert_extension(arrival));
                Some(message)
            }
            Err(_) => self.refuse(id, RpcError::invalid_params("the request's `_meta` or parameters are malformed")),
        }
    }

    /// rmcp may drop `receive` at any await, so this does not wait.
    fn refuse(&self, id: Option<Id>, error: RpcError) -> Option<ClientJsonRpcMessage> {
        self.outlet.send_now(Message::Response { id: id.unwrap_or_else(Id::null), outcome: Err(error) });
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
            if let Some(message) = line.take_one().and_then(|read| self.admit(read)) {
                return Some(message);
            }
            // Lets the writer make room for the next refusal.
            tokio::task::yield_now().await;
        }
        self.session.end();
        None
    }

    async fn close(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}
