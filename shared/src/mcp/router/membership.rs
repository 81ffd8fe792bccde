//! Changes which servers a router has, while calls are in flight.

use std::sync::Arc;

use futures::future::join_all;

use super::member::Member;
use super::{CatalogueStore, Router};
use crate::mcp::ServerDefinition;
use crate::mcp::upstream::{Connector, Server};
use crate::names::ServerName;

/// A server that is to join a router.
pub struct Newcomer {
    /// What it is.
    pub definition: Arc<ServerDefinition>,
    /// What reaches it.
    pub connector: Box<dyn Connector>,
    /// It is never started in order to list.
    pub deferred: bool,
    /// Where its catalogues outlive the router.
    pub store: Option<Arc<dyn CatalogueStore>>,
}

/// A server that has left a router, and gets no new calls.
pub struct Retired(Arc<Member>);

impl Retired {
    /// The server, which is still running if it was.
    pub fn server(&self) -> &Arc<Server> {
        &self.0.server
    }

    /// Waits until its calls in flight are over.
    pub async fn drained(&self) {
        self.0.in_flight.close();
        self.0.in_flight.wait().await;
    }
}

impl Router {
    /// Adds a server, in place of any with its name. That one ends when its last user lets go of it.
    pub fn insert(&self, newcomer: Newcomer) -> Arc<Server> {
        let entry = self.admit(newcomer);
        self.change_entries(|entries| match entries.iter_mut().find(|known| known.name() == entry.name()) {
            Some(known) => *known = entry.clone(),
            None => entries.push(entry.clone()),
        });
        entry.server.clone()
    }

    /// Takes out the server with this very definition, and not a later one of its name.
    pub fn remove(&self, definition: &ServerDefinition) -> Option<Arc<Server>> {
        let removed = self.change_entries(|entries| entries.retain(|entry| entry.server.definition() != definition));
        removed.first().map(|retired| retired.server().clone())
    }

    /// Makes its servers those of `names`, in that order and in one step. One without a newcomer stays as it is.
    pub fn set_servers(&self, names: &[&ServerName], newcomers: Vec<Newcomer>) -> Vec<Retired> {
        let newcomers: Vec<_> = newcomers.into_iter().map(|newcomer| self.admit(newcomer)).collect();
        self.change_entries(|entries| {
            let find = |name: &&ServerName| newcomers.iter().chain(&*entries).find(|entry| entry.name() == *name);
            *entries = names.iter().filter_map(find).cloned().collect();
        })
    }

    /// Stops every server, retired ones too. The next call starts its server again.
    pub async fn stop(&self) {
        let servers: Vec<_> = self.entries().iter().map(|entry| entry.server.clone()).chain(self.retired()).collect();
        join_all(servers.iter().map(|server| server.stop())).await;
    }

    /// The servers that have left and may still be at work.
    pub fn retired(&self) -> Vec<Arc<Server>> {
        self.retired.lock().iter().filter_map(std::sync::Weak::upgrade).collect()
    }

    fn admit(&self, Newcomer { definition, connector, deferred, store }: Newcomer) -> Arc<Member> {
        let server = Server::new(definition, connector, self.audiences.clone());
        Arc::new(Member::new(server, deferred, store, self.audiences.clone()))
    }

    fn change_entries(&self, change: impl FnOnce(&mut Vec<Arc<Member>>)) -> Vec<Retired> {
        // Held throughout, so that no table of the old servers is kept after the change.
        let mut tool_names = self.tool_names.lock();
        let mut entries = self.entries.lock();
        let mut left = entries.clone();
        change(&mut entries);
        left.retain(|old| !entries.iter().any(|entry| Arc::ptr_eq(entry, old)));
        *tool_names = None;
        let mut retired = self.retired.lock();
        retired.retain(|server| server.strong_count() > 0);
        retired.extend(left.iter().map(|entry| Arc::downgrade(&entry.server)));
        left.into_iter().map(Retired).collect()
    }
}
