//! Caches one server's catalogues, and decides when to refresh them.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared, join_all};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::catalogue::{Catalogue, CatalogueStore, Item, Kind, Stored, Turn, fetch};
use crate::ServerName;
use crate::mcp::upstream::{Audiences, Connection, Ending, Server, ServerState};
use crate::mcp::{CallError, Client};
use crate::task;

/// Kinds of client whose catalogues are held in memory.
const MAX_LISTINGS: usize = 16;
/// How long a list request waits for a running server that has given no sign of a change.
const POLL_TIMEOUT: Duration = Duration::from_secs(1);
/// How long the other lists may hold up a server's tools.
const OTHER_LISTS_TIMEOUT: Duration = Duration::from_secs(2);
/// After a failed discovery, list requests leave the server alone for this long. A call tries at once.
const RETRY_AFTER: Duration = Duration::from_secs(30);

pub(super) struct Member {
    pub server: Arc<Server>,
    /// It is never started in order to list.
    pub deferred: bool,
    /// Its calls and refreshes.
    pub in_flight: TaskTracker,
    store: Option<Arc<dyn CatalogueStore>>,
    audiences: Arc<Audiences>,
    listings: Mutex<Vec<Arc<Listing>>>,
}

/// The catalogue for one kind of client.
struct Listing {
    client: Client,
    state: Mutex<ListingState>,
}

#[derive(Default)]
struct ListingState {
    catalogue: Option<Arc<Catalogue>>,
    is_stand_in: bool,
    /// By kind, the revision that the list was fetched at; `None` for one from the store.
    revisions: [Option<(u64, u64)>; 4],
    refresh: Option<Refresh>,
    failure: Option<(Instant, CallError)>,
    /// A client was answered before the refresh ended, so any change must be announced.
    must_announce: bool,
    awaiting_login: Option<AbortOnDropHandle<()>>,
}

/// A fetch of some lists, which completes even if nobody waits for it.
#[derive(Clone)]
struct Refresh {
    began: Instant,
    kinds: Vec<Kind>,
    /// Nothing suggests that the lists have changed.
    is_poll: bool,
    done: Shared<BoxFuture<'static, ()>>,
}

impl Member {
    pub fn new(
        server: Server,
        deferred: bool,
        store: Option<Arc<dyn CatalogueStore>>,
        audiences: Arc<Audiences>,
    ) -> Self {
        let (in_flight, listings) = Default::default();
        Self { server: Arc::new(server), deferred, in_flight, store, audiences, listings }
    }

    pub fn name(&self) -> &ServerName {
        &self.server.definition().name
    }

    /// The catalogue as last seen or stored. It does not ask the server.
    pub async fn known(&self, client: &Client) -> Option<Arc<Catalogue>> {
        let listing = self.listing(client);
        if let Some(catalogue) = &listing.state.lock().catalogue {
            return Some(catalogue.clone());
        }
        let stored = self.store.as_ref()?.load(client).await;
        let mut state = listing.state.lock();
        if let Some(stored) = stored.filter(|_| state.catalogue.is_none()) {
            state.adopt(stored);
        }
        state.catalogue.clone()
    }

    pub fn has_stand_in(&self, client: &Client) -> bool {
        self.listing(client).state.lock().is_stand_in
    }

    /// The catalogue and the state, for the most recent kind of client.
    pub async fn latest(&self) -> (Option<Arc<Catalogue>>, ServerState) {
        let client = self.listings.lock().last().map_or_else(Client::bare, |listing| listing.client.clone());
        (self.known(&client).await, self.state_with(&self.listing(&client)))
    }

    /// Updates one list for a list request, waiting at most `max_wait` from the start of the refresh.
    pub async fn settle(self: &Arc<Self>, client: &Client, kind: Kind, max_wait: Duration) {
        self.known(client).await;
        let listing = self.listing(client);
        let mut fetched = false;
        // A refresh may be for another list, or be outdated by a change. The limit is for servers that keep changing.
        for _ in 0..3 {
            let Some(refresh) = self.refresh_for_listing(&listing, client, kind, fetched) else {
                break;
            };
            let max_wait = if refresh.is_poll { max_wait.min(POLL_TIMEOUT) } else { max_wait };
            if timeout_at(refresh.began + max_wait, refresh.done).await.is_err() {
                listing.state.lock().must_announce = true;
                return;
            }
            fetched |= refresh.kinds.contains(&kind);
        }
        let mut state = listing.state.lock();
        state.must_announce |= state.catalogue.is_none();
    }

    fn refresh_for_listing(
        self: &Arc<Self>,
        listing: &Arc<Listing>,
        client: &Client,
        kind: Kind,
        fetched: bool,
    ) -> Option<Refresh> {
        let mut state = listing.state.lock();
        if state.refresh.is_some() {
            return state.refresh.clone();
        }
        let failed_lately = state.failure.as_ref().is_some_and(|(when, _)| when.elapsed() < RETRY_AFTER);
        let (kinds, is_poll) = match (self.server.running(client), &state.catalogue) {
            (_, None) if failed_lately => return None,
            (None, None) if self.deferred => return None,
            (None, Some(_)) if !state.is_stand_in || failed_lately => return None,
            (None, Some(_)) if self.deferred || self.server.connector().would_wake() => return None,
            (None, Some(_)) | (_, None) => (Kind::ALL.to_vec(), false),
            (Some(connection), Some(_)) => {
                let introduction = connection.introduction();
                if state.revisions[kind as usize] != Some(connection.list_revision(kind.feature())) {
                    (outdated(&state, &connection), false)
                } else if fetched || introduction.announces(kind.feature()) || !introduction.offers(kind.feature()) {
                    return None;
                } else {
                    (vec![kind], true)
                }
            }
        };
        Some(self.begin(listing, &mut state, client, kinds, is_poll))
    }

    /// Asks for everything now, starting the server if need be, and waits for the outcome.
    pub async fn discover(self: &Arc<Self>, client: &Client) -> Result<Arc<Catalogue>, CallError> {
        self.known(client).await;
        let listing = self.listing(client);
        let refresh = {
            let mut state = listing.state.lock();
            let running = state.refresh.clone();
            running.unwrap_or_else(|| self.begin(&listing, &mut state, client, Kind::ALL.to_vec(), false))
        };
        refresh.done.await;
        let state = listing.state.lock();
        match &state.failure {
            Some((_, error)) => Err(error.clone()),
            None => Ok(state.catalogue.clone().unwrap_or_default()),
        }
    }

    /// Checks, in the background, a catalogue that came from the store or from an earlier connection.
    pub fn verify(self: &Arc<Self>, client: &Client, connection: &Connection) {
        let listing = self.listing(client);
        let mut state = listing.state.lock();
        let (current, _) = connection.list_revision("tools");
        if state.refresh.is_none() && state.revisions[Kind::Tools as usize].is_none_or(|(seen, _)| seen != current) {
            self.begin(&listing, &mut state, client, Kind::ALL.to_vec(), false);
        }
    }

    fn begin(
        self: &Arc<Self>,
        listing: &Arc<Listing>,
        state: &mut ListingState,
        client: &Client,
        kinds: Vec<Kind>,
        is_poll: bool,
    ) -> Refresh {
        let task = self.in_flight.spawn(self.clone().run_refresh(listing.clone(), client.clone(), kinds.clone()));
        let done = task.map(drop).boxed().shared();
        state.refresh.insert(Refresh { began: Instant::now(), kinds, is_poll, done }).clone()
    }

    async fn run_refresh(self: Arc<Self>, listing: Arc<Listing>, client: Client, kinds: Vec<Kind>) {
        let is_unknown = listing.state.lock().catalogue.is_none() && self.server.running(&client).is_none();
        let Some(store) = self.store.as_ref().filter(|_| is_unknown) else {
            return self.ask_server(&listing, client, kinds).await;
        };
        let found = match store.wait_for_turn(&client).await {
            Ok(Turn::Ask(_turn)) => return self.ask_server(&listing, client, kinds).await,
            Ok(Turn::Found(stored)) => Ok(stored),
            Err(error) => Err(error),
        };
        let must_announce = {
            let mut state = listing.state.lock();
            state.refresh = None;
            state.failure = found.as_ref().err().map(|error| (Instant::now(), error.clone()));
            if let Ok(stored) = found {
                state.adopt(stored);
            }
            state.catalogue.is_some() && std::mem::take(&mut state.must_announce)
        };
        for feature in ["tools", "prompts", "resources"].into_iter().filter(|_| must_announce) {
            self.audiences.announce_new_list(feature).await;
        }
    }

    async fn ask_server(self: &Arc<Self>, listing: &Listing, client: Client, kinds: Vec<Kind>) {
        let outcome = match self.server.connection(&client).await {
            Ok(connection) => Ok((self.fetch_lists(&connection, &client, &kinds).await, connection)),
            Err(ending) if ending.needs_login => {
                listing.state.lock().awaiting_login = Some(self.discover_after_login(&client));
                Err(ending.into())
            }
            Err(ending) => Err(CallError::from(ending)),
        };
        let fits_both_eras = outcome.as_ref().is_ok_and(|(_, connection)| connection.introduction().only_era);
        let (changed, fresh) = {
            let mut state = listing.state.lock();
            state.refresh = None;
            let before = state.catalogue.as_ref().map(Arc::as_ptr);
            let changed = outcome.and_then(|(lists, connection)| state.record(&connection, lists));
            state.failure = changed.as_ref().err().map(|error| (Instant::now(), error.clone()));
            // A full catalogue is saved even if unchanged, since the cached one may have been a guess.
            let is_new = |catalogue: &Arc<Catalogue>| kinds == Kind::ALL || before != Some(Arc::as_ptr(catalogue));
            let fresh = state.catalogue.clone().filter(|catalogue| changed.is_ok() && is_new(catalogue));
            (changed.unwrap_or_default(), fresh)
        };
        self.server.tell_observer(self.state_with(listing));
        if let (Some(store), Some(catalogue)) = (&self.store, fresh) {
            store.save(&client, &catalogue).await;
            if fits_both_eras {
                store.save(&client.in_other_era(), &catalogue).await;
            }
        }
        for feature in changed {
            self.audiences.announce_new_list(feature).await;
        }
    }

    /// A server that runs has failed all the same if it has never listed its tools.
    fn state_with(&self, listing: &Listing) -> ServerState {
        let state = self.server.state();
        match (state, &*listing.state.lock()) {
            (ServerState::Running, ListingState { failure: Some((_, error)), catalogue: None, .. }) => {
                ServerState::Failed(Ending::because(error.to_string()))
            }
            (state, _) => state,
        }
    }

    /// A client that has listed once would otherwise never hear of the tools.
    fn discover_after_login(self: &Arc<Self>, client: &Client) -> AbortOnDropHandle<()> {
        let member = Arc::downgrade(self);
        let server = self.server.clone();
        let client = client.clone();
        AbortOnDropHandle::new(task::spawn(async move {
            server.connector().logged_in().await;
            if let Some(member) = member.upgrade() {
                member.discover(&client).await.ok();
            }
        }))
    }

    async fn fetch_lists(&self, connection: &Connection, client: &Client, kinds: &[Kind]) -> Vec<Fetched> {
        let limit = self.server.definition().startup_timeout;
        let fetch_one = async |&kind: &Kind| {
            let revision = connection.list_revision(kind.feature());
            let limit = if kind != Kind::Tools && kinds.contains(&Kind::Tools) { OTHER_LISTS_TIMEOUT } else { limit };
            let items = timeout(limit, fetch(connection, client, kind)).await.ok();
            Fetched { kind, revision, items }
        };
        join_all(kinds.iter().map(fetch_one)).await
    }

    fn listing(&self, client: &Client) -> Arc<Listing> {
        let mut listings = self.listings.lock();
        let found = listings.iter().position(|listing| listing.client == *client);
        let listing = match found {
            Some(index) => listings.remove(index),
            None => Arc::new(Listing { client: client.clone(), state: Mutex::default() }),
        };
        if listings.len() >= MAX_LISTINGS {
            listings.remove(0);
        }
        listings.push(listing.clone());
        listing
    }
}

struct Fetched {
    kind: Kind,
    revision: (u64, u64),
    /// `None` if the server took too long.
    items: Option<Result<Arc<[Item]>, CallError>>,
}

fn outdated(state: &ListingState, connection: &Connection) -> Vec<Kind> {
    let is_outdated = |kind: &Kind| state.revisions[*kind as usize] != Some(connection.list_revision(kind.feature()));
    Kind::ALL.into_iter().filter(is_outdated).collect()
}

impl ListingState {
    fn adopt(&mut self, Stored { catalogue, is_stand_in }: Stored) {
        (self.catalogue, self.is_stand_in) = (Some(catalogue), is_stand_in);
    }

    /// Stores the fetched lists, and returns the features whose change must be announced.
    fn record(&mut self, connection: &Connection, lists: Vec<Fetched>) -> Result<Vec<&'static str>, CallError> {
        let mut catalogue = self.catalogue.as_deref().cloned().unwrap_or_default();
        catalogue.instructions = connection.introduction().instructions.as_deref().map(Into::into);
        catalogue.has_resources = connection.introduction().offers("resources");
        let mut changed = Vec::new();
        for Fetched { kind, revision, items } in lists {
            let previous = self.revisions[kind as usize];
            // A list that took too long stays outdated, and is asked for by itself when it is wanted.
            if items.is_some() || kind == Kind::Tools {
                self.revisions[kind as usize] = Some(revision);
            }
            let items = match items {
                Some(Ok(items)) => items,
                Some(Err(error)) if kind == Kind::Tools => return Err(error),
                None if kind == Kind::Tools => return Err(CallError::Failed("it did not answer tools/list".into())),
                Some(Err(error)) => {
                    tracing::warn!("an MCP server's list of {} is left as it was: {error}", kind.field());
                    continue;
                }
                None => continue,
            };
            let server_said_so = previous.is_some_and(|(id, changes)| id == revision.0 && changes != revision.1);
            let is_unannounced = self.must_announce || (self.catalogue.is_some() && !server_said_so);
            if *items != *catalogue.list(kind) {
                catalogue.lists[kind as usize] = items;
                changed.extend(is_unannounced.then_some(kind.feature()));
            }
        }
        changed.dedup();
        (self.must_announce, self.is_stand_in) = (false, false);
        if self.catalogue.as_deref() != Some(&catalogue) {
            self.catalogue = Some(Arc::new(catalogue));
        }
        Ok(changed)
    }
}
