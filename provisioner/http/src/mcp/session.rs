//! One session of the handshake era: its running requests, its own stream, and whether anyone still uses it.

use std::sync::Arc;

use futures::{Stream, stream};
use napbox_shared::mcp::front::{Outlet, RunningRequests, Session};
use napbox_shared::mcp::rpc::{Id, Message};
use napbox_shared::names::{WorkspaceId, random_token};
use napbox_workspace::mcp::McpServer;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{Party, SLOW_READER_TIMEOUT};
use crate::Caller;

/// It owns no process, so one that is abandoned costs only a little memory.
pub struct HttpSession {
    pub id: String,
    pub workspace: WorkspaceId,
    pub caller: Caller,
    front: Arc<Session>,
    /// What belongs to no request, and waits here for the GET stream.
    outlet: Outlet,
    messages: tokio::sync::Mutex<mpsc::Receiver<Box<Message>>>,
    running: RunningRequests,
    ended: CancellationToken,
    state: Mutex<State>,
}

struct State {
    visits: usize,
    /// Ends the newest GET stream.
    stream: CancellationToken,
    last_used: Instant,
}

/// How much a client would miss its session, from least to most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    IdleSince(Instant),
    /// A request is running, but its client has hung up.
    Unattended(Instant),
    Connected,
}

impl HttpSession {
    pub fn new(Party { workspace, caller }: &Party) -> Arc<Self> {
        let (outlet, messages) = Outlet::new(Some(SLOW_READER_TIMEOUT));
        outlet.set_reader_away(true);
        Arc::new(Self {
            id: random_token(),
            workspace: workspace.id().clone(),
            caller: caller.clone(),
            front: Session::new(Arc::new(McpServer::new(workspace)), outlet.clone()),
            outlet,
            messages: messages.into(),
            running: RunningRequests::default(),
            ended: CancellationToken::new(),
            state: Mutex::new(State { visits: 0, stream: CancellationToken::new(), last_used: Instant::now() }),
        })
    }

    pub fn visit(self: &Arc<Self>) -> Visit {
        self.state.lock().visits += 1;
        Visit(self.clone())
    }

    pub fn current_use(&self) -> Use {
        let state = self.state.lock();
        match (state.visits, self.running.is_empty()) {
            (0, true) => Use::IdleSince(state.last_used),
            (0, false) => Use::Unattended(state.last_used),
            _ => Use::Connected,
        }
    }

    /// Cancels its requests and closes its streams.
    pub fn end(&self) {
        self.ended.cancel();
        self.front.end();
    }
}

/// An HTTP request of a session, for as long as its client is connected.
pub struct Visit(Arc<HttpSession>);

impl Visit {
    pub fn id(&self) -> &str {
        &self.0.id
    }

    pub fn front(&self) -> &Arc<Session> {
        &self.0.front
    }

    /// Takes in a notification or a response.
    pub fn take_in(&self, message: Message) {
        self.0.running.heed(&message);
        // rmcp keeps nothing between requests here, so it has no use for what it would be shown.
        self.0.front.take_in(message);
    }

    /// Runs the `work` of a request. `None` if the client cancels it or the session ends.
    pub fn run<T, F: Future<Output = T>>(&self, id: &Id, work: F) -> impl Future<Output = Option<T>> + use<T, F> {
        let session = self.0.clone();
        let running = self.0.running.begin(id, &self.0.ended);
        async move {
            let outcome = running.run(work).await;
            session.state.lock().last_used = Instant::now();
            outcome
        }
    }

    /// The GET stream. It replaces an earlier one, whose connection may be dead without our knowing.
    pub fn into_messages(self, stopping: CancellationToken) -> impl Stream<Item = Message> {
        let replaced = self.0.ended.child_token();
        {
            let mut state = self.0.state.lock();
            std::mem::replace(&mut state.stream, replaced.clone()).cancel();
            self.0.outlet.set_reader_away(false);
        }
        stream::unfold(Reader { visit: self, replaced, stopping }, |reader| async {
            let message = tokio::select! {
                biased;
                () = reader.replaced.cancelled() => None,
                () = reader.stopping.cancelled() => None,
                message = async { reader.visit.0.messages.lock().await.recv().await } => message,
            };
            Some((*message?, reader))
        })
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.visits -= 1;
        state.last_used = Instant::now();
    }
}

struct Reader {
    visit: Visit,
    replaced: CancellationToken,
    stopping: CancellationToken,
}

impl Drop for Reader {
    fn drop(&mut self) {
        let session = &self.visit.0;
        // Held so that no new stream opens between the look and the change.
        let _state = session.state.lock();
        if !self.replaced.is_cancelled() {
            session.outlet.set_reader_away(true);
        }
    }
}
