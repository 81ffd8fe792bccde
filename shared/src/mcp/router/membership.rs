//! Changes which servers a router has, while calls are in flight.

use std::sync::Arc;

use futures::future::join_all;

use super::member::Member;
use super::{CatalogueStore, Router};
use crate::ServerName;
use crate::mcp::ServerDefinition;
use crate::mcp::upstream::{Connector, Server};

pub struct NewServer {
    pub definition: Arc<ServerDefinition>,
    pub connector: Box<dyn Connector>,
    /// It is never started in order to list.
    pub deferred: bool,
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
    /// Adds a server, replacing any of the same name. The old one ends when its last user drops it.
    pub fn insert(&self, new_server: NewServer) -> Arc<Server> {
        let member = self.admit(new_server);
        self.change_members(|members| match members.iter_mut().find(|known| known.name() == member.name()) {
            Some(known) => *known = member.clone(),
            None => members.push(member.clone()),
        });
        member.server.clone()
    }

    /// Takes out the server with this very definition, and not a later one of its name.
    pub fn remove(&self, definition: &ServerDefinition) -> Option<Arc<Server>> {
        let removed = self.change_members(|members| members.retain(|member| member.server.definition() != definition));
        removed.first().map(|retired| retired.server().clone())
    }

    /// Atomically sets the servers to `names`, in that order. A name without a new_server keeps its current server.
    pub fn set_servers(&self, names: &[&ServerName], new_servers: Vec<NewServer>) -> Vec<Retired> {
        let new_servers: Vec<_> = new_servers.into_iter().map(|new_server| self.admit(new_server)).collect();
        self.change_members(|members| {
            let find = |name: &&ServerName| new_servers.iter().chain(&*members).find(|member| member.name() == *name);
            *members = names.iter().filter_map(find).cloned().collect();
        })
    }

    /// Stops every server, retired ones too. The next call starts its server again.
    pub async fn stop(&self) {
        let servers: Vec<_> = self.servers().into_iter().chain(self.retired()).collect();
        join_all(servers.iter().map(|server| server.stop())).await;
    }

    /// The servers that have left and may still be at work.
    pub fn retired(&self) -> Vec<Arc<Server>> {
        self.retired.lock().iter().filter_map(std::sync::Weak::upgrade).collect()
    }

    fn admit(&self, NewServer { definition, connector, deferred, store }: NewServer) -> Arc<Member> {
        let server = Server::new(definition, connector, self.audiences.clone());
        Arc::new(Member::new(server, deferred, store, self.audiences.clone()))
    }

    fn change_members(&self, change: impl FnOnce(&mut Vec<Arc<Member>>)) -> Vec<Retired> {
        // Held throughout, so that no table of the old servers is kept after the change.
        let mut tool_names = self.tool_names.lock();
        let mut members = self.members.lock();
        let mut left = members.clone();
        change(&mut members);
        left.retain(|old| !members.iter().any(|member| Arc::ptr_eq(member, old)));
        *tool_names = None;
        let mut retired = self.retired.lock();
        retired.retain(|server| server.strong_count() > 0);
        retired.extend(left.iter().map(|member| Arc::downgrade(&member.server)));
        left.into_iter().map(Retired).collect()
    }
}
