//! One configured server: started on first use, once for all concurrent callers, and again after it dies.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared, join_all};
use parking_lot::Mutex;
use tokio::task::AbortHandle;
use tokio::time::Instant;

use super::broadcast::Broadcast;
use super::handshake::Offer;
use super::{Audiences, Connection, Connector, Ending, ServerTasks};
use crate::mcp::{Call, CallError, Client, RawObject, ServerDefinition, method};
use crate::task;

/// A server with a handshake learns a client's capabilities once, so each kind of client needs a connection.
const MAX_CONNECTIONS: usize = 8;
/// How long a restart waits for its subscriptions to be renewed.
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(5);

type Start = Shared<BoxFuture<'static, Result<Arc<Connection>, Ending>>>;
type Observer = Box<dyn Fn(ServerState) + Send + Sync>;

pub struct Server {
    definition: Arc<ServerDefinition>,
    connector: Box<dyn Connector>,
    audiences: Arc<Audiences>,
    state: Mutex<State>,
    observer: OnceLock<Observer>,
}

#[derive(Default)]
struct State {
    /// Least recently used first. A dead one stays until its successor takes over its subscriptions.
    slots: Vec<Slot>,
    starting: Option<(Start, AbortHandle)>,
    failed_start: Option<Ending>,
    /// If the server is known to speak only one era, whether that is the modern one.
    only_era: Option<bool>,
}

struct Slot {
    connection: Arc<Connection>,
    subscribers: HashMap<String, usize>,
}

pub enum ServerState {
    /// Not started, or stopped.
    Idle,
    Starting,
    Running,
    /// It could not start, or died. The next call tries again.
    Failed(Ending),
}

impl Server {
    /// Starts nothing. `audiences` receive its messages that belong to no call.
    pub fn new(definition: Arc<ServerDefinition>, connector: Box<dyn Connector>, audiences: Arc<Audiences>) -> Self {
        Self { definition, connector, audiences, state: Mutex::default(), observer: OnceLock::new() }
    }

    /// Has `observer` told of each start's outcome and each end. Only the first observer counts.
    pub fn observe(&self, observer: impl Fn(ServerState) + Send + Sync + 'static) {
        self.observer.get_or_init(|| Box::new(observer));
    }

    pub(in crate::mcp) fn tell_observer(&self, state: ServerState) {
        self.observer.get().inspect(|observer| observer(state));
    }

    pub fn definition(&self) -> &ServerDefinition {
        &self.definition
    }

    pub fn connector(&self) -> &dyn Connector {
        self.connector.as_ref()
    }

    pub fn state(&self) -> ServerState {
        let state = self.state.lock();
        let peers = || state.slots.iter().map(|slot| &slot.connection.peer);
        if peers().any(|peer| peer.is_open()) {
            return ServerState::Running;
        }
        if state.starting.is_some() {
            return ServerState::Starting;
        }
        let ending = state.failed_start.as_ref().or_else(|| peers().next_back()?.ending());
        ending.filter(|ending| !ending.intended).cloned().map_or(ServerState::Idle, ServerState::Failed)
    }

    /// The connection for `client`, if one is open.
    pub fn running(&self, client: &Client) -> Option<Arc<Connection>> {
        let slots = &mut self.state.lock().slots;
        let index =
            slots.iter().position(|slot| slot.connection.broadcast.serves(client) && slot.connection.peer.is_open())?;
        slots[index..].rotate_left(1);
        slots.last().map(|slot| slot.connection.clone())
    }

    /// The connection for `client`, started if need be. A caller that gives up does not abort the start.
    pub async fn connection(self: &Arc<Self>, client: &Client) -> Result<Arc<Connection>, Ending> {
        loop {
            if let Some(connection) = self.running(client) {
                return Ok(connection);
            }
            let start = self.state.lock().starting.get_or_insert_with(|| self.spawn_start(client)).0.clone();
            let connection = start.await?;
            if connection.broadcast.serves(client) {
                return Ok(connection);
            }
        }
    }

    fn spawn_start(self: &Arc<Self>, client: &Client) -> (Start, AbortHandle) {
        let task = task::spawn(self.clone().start(client.clone()));
        let abort = task.abort_handle();
        let stopped = || Ending { intended: true, ..Ending::because("it was stopped while it started; call again") };
        (task.map(move |joined| joined.unwrap_or_else(|_| Err(stopped()))).boxed().shared(), abort)
    }

    async fn start(self: Arc<Self>, client: Client) -> Result<Arc<Connection>, Ending> {
        let outcome = self.open(&client).await.map(Arc::new);
        if let Ok(connection) = &outcome {
            let uris = self.replace_dead(connection, &client);
            let renewals = uris.iter().map(|uri| connection.call(resource_call(method::SUBSCRIBE, uri, &client)));
            tokio::time::timeout(RENEWAL_TIMEOUT, join_all(renewals)).await.ok();
        }
        let mut state = self.state.lock();
        state.starting = None;
        state.failed_start = outcome.as_ref().err().cloned();
        if let Some(ending) = state.failed_start.as_ref().filter(|ending| !ending.intended) {
            tracing::warn!("MCP server `{}`: {}", self.definition.name, self.definition.conceal(ending));
        }
        drop(state);
        self.tell_observer(self.state());
        if let (Ok(connection), Some(_)) = (&outcome, self.observer.get()) {
            let (server, end) = (Arc::downgrade(&self), connection.peer.end());
            task::spawn(async move {
                end.await;
                server.upgrade().inspect(|server| server.tell_observer(server.state()));
            });
        }
        outcome
    }

    async fn open(&self, client: &Client) -> Result<Connection, Ending> {
        let attempt = async |offer: Offer| {
            let wire = self.connector.connect(client).await?;
            let relayed = wire.relayed;
            let broadcast = Broadcast::new(self.audiences.clone(), self.definition.name.clone(), client.clone());
            let before = self.with_slot(client, |slot| slot.connection.clone()).filter(|it| self.keeps_tasks_of(it));
            let tasks = before.map_or_else(|| ServerTasks::new(relayed).into(), |before| before.tasks.clone());
            let opened = Connection::open(wire, client, offer, self.definition.startup_timeout, broadcast, tasks).await;
            Ok::<_, Ending>((opened, relayed))
        };
        let only_era = self.state.lock().only_era;
        let began = Instant::now();
        match attempt(if only_era.unwrap_or(client.is_modern()) { Offer::Modern } else { Offer::Handshake }).await? {
            (Ok(connection), _) if connection.has_missed_era_of(client) => {
                connection.abort().await;
                attempt(Offer::ModernAgain).await?.0
            }
            // Some servers of the handshake era exit on any request that comes before `initialize`.
            (Err(_), false)
                if only_era.is_none() && client.is_modern() && began.elapsed() < self.definition.startup_timeout =>
            {
                attempt(Offer::Handshake).await?.0
            }
            (opened, _) => opened,
        }
    }

    /// Replaces the dead connections for `client` with a new one, and returns the resources to subscribe to again.
    fn replace_dead(&self, connection: &Arc<Connection>, client: &Client) -> Vec<String> {
        let mut state = self.state.lock();
        let introduction = connection.introduction();
        state.only_era = introduction.only_era.then_some(introduction.modern).or(state.only_era);
        let mut subscribers = HashMap::new();
        for replaced in state.slots.extract_if(.., |slot| slot.connection.broadcast.serves(client)) {
            subscribers.extend(replaced.subscribers);
        }
        if state.slots.len() >= MAX_CONNECTIONS {
            let is_idle = |Slot { connection, .. }: &Slot| {
                !connection.is_open() || !(connection.peer.is_busy() || connection.tasks.is_any_live())
            };
            let idle = state.slots.iter().position(is_idle);
            state.slots.remove(idle.unwrap_or(0)).connection.peer.stop();
        }
        let uris = subscribers.keys().cloned().collect();
        state.slots.push(Slot { connection: connection.clone(), subscribers });
        uris
    }

    /// Subscribes to `uri` until the result is dropped, across restarts of the server.
    pub async fn subscribe(self: &Arc<Self>, uri: &str, client: &Client) -> Result<Subscription, CallError> {
        let connection = self.connection(client).await?;
        let first = self.with_slot(client, |slot| {
            let count = slot.subscribers.entry(uri.into()).or_default();
            *count += 1;
            *count == 1
        });
        let subscription = Subscription { server: self.clone(), client: client.clone(), uri: uri.into() };
        if first != Some(false) {
            match connection.call(resource_call(method::SUBSCRIBE, uri, client)).await {
                // Its successor takes the subscription over.
                Err(CallError::NotDelivered(_)) => drop(self.connection(client).await?),
                outcome => drop(outcome?),
            }
        }
        Ok(subscription)
    }

    /// Whether a client is waiting for updates from a connection that is open.
    pub fn has_subscribers(&self) -> bool {
        self.state.lock().slots.iter().any(|slot| !slot.subscribers.is_empty() && slot.connection.peer.is_open())
    }

    /// With those that have ended and have no successor yet.
    pub fn connections(&self) -> Vec<Arc<Connection>> {
        self.state.lock().slots.iter().map(|slot| slot.connection.clone()).collect()
    }

    pub fn has_running_tasks(&self) -> bool {
        self.connections().iter().any(|connection| connection.is_open() && connection.tasks.is_any_running())
    }

    pub fn has_a_task_ended_since(&self, since: Instant) -> bool {
        self.connections().iter().any(|connection| connection.is_open() && connection.tasks.has_one_ended_since(since))
    }

    /// Whether its tasks outlast a failure of `connection`, as those of a remote server without sessions do.
    pub fn keeps_tasks_of(&self, connection: &Connection) -> bool {
        let is_remote = self.definition.launch().is_none() && !self.connector.is_relayed();
        is_remote && connection.introduction().modern && connection.ending().is_none_or(|ending| !ending.intended)
    }

    fn with_slot<T>(&self, client: &Client, change: impl FnOnce(&mut Slot) -> T) -> Option<T> {
        self.state.lock().slots.iter_mut().find(|slot| slot.connection.broadcast.serves(client)).map(change)
    }

    /// Stops every connection and waits until they are over. The next call starts it again.
    pub async fn stop(&self) {
        let connections: Vec<_> = {
            let mut state = self.state.lock();
            if let Some((_, start)) = state.starting.take() {
                start.abort();
            }
            state.slots.iter().map(|slot| slot.connection.clone()).collect()
        };
        connections.iter().for_each(|connection| connection.peer.stop());
        join_all(connections.iter().map(|connection| connection.ended())).await;
        self.connector.stop().await;
    }
}

pub struct Subscription {
    server: Arc<Server>,
    client: Client,
    uri: String,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let abandoned = self.server.with_slot(&self.client, |slot| {
            let count = slot.subscribers.get_mut(&self.uri)?;
            *count -= 1;
            (*count == 0).then(|| slot.subscribers.remove(&self.uri).map(|_| slot.connection.clone()))?
        });
        if let Some(connection) = abandoned.flatten()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let call = resource_call(method::UNSUBSCRIBE, &self.uri, &self.client);
            runtime.spawn(async move { connection.call(call).await });
        }
    }
}

fn resource_call(method: &str, uri: &str, client: &Client) -> Call {
    Call::new(method, RawObject::default().with("uri", uri), client)
}
