//! Keeps the router in step with the stored settings, which this process or another may change at any time.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;
use napbox_mcp_config::{Discovery, ServerConfig};
use napbox_shared::mcp::router::{Newcomer, Retired};
use napbox_shared::mcp::upstream::Server;
use napbox_shared::protocol::Request;
use napbox_shared::protocol::mcp::ForgetServer;

use super::catalogues::StoredCatalogues;
use super::{Roster, Servers, connector};
use crate::Workspace;

/// A sandbox that hangs holds a change up no longer than this.
const FORGET_TIMEOUT: Duration = Duration::from_secs(10);

/// What the router has now.
#[derive(Default)]
pub struct Applied {
    /// The outer `None` is for settings that were never read.
    revision: Option<Option<String>>,
    pub roster: Arc<Roster>,
}

impl Servers {
    /// Applies what has changed. Servers that are no longer wanted end in the background.
    pub(super) fn refresh(&self, workspace: &Workspace) -> Result<()> {
        let (provisioner, id) = (workspace.provisioner(), workspace.id());
        let mut applied = self.applied.lock();
        let read = || {
            if applied.revision == Some(provisioner.store().settings_revision(id)?) {
                return Ok(None);
            }
            provisioner.store().settings(id).map(Some)
        };
        let record = match read() {
            Ok(Some(record)) => record,
            Ok(None) => return Ok(()),
            Err(error) => {
                if applied.revision.is_none() {
                    applied.roster = Roster::unknown(&provisioner.config().servers, &format!("{error:#}")).into();
                }
                return Err(error);
            }
        };
        let roster = if record.servers.is_empty() && record.env.is_empty() && record.secrets.is_empty() {
            provisioner.plain_roster().clone()
        } else {
            Arc::new(Roster::new(&provisioner.config().servers, &record))
        };
        let before =
            std::mem::replace(&mut *applied, Applied { revision: Some(record.revision), roster: roster.clone() });

        let is_new = |server: &&ServerConfig| {
            let name = &server.definition.name;
            let origin = |roster: &Roster| (roster.is_added(name), roster.differs_from_config(server));
            before.roster.server(name) != Some(server) || origin(&before.roster) != origin(&roster)
        };
        let newcomers = roster.usable().filter(is_new).map(|server| newcomer(workspace, &roster, server));
        let names: Vec<_> = roster.usable().map(|server| &server.definition.name).collect();
        for retired in self.router.set_servers(&names, newcomers.collect()) {
            tokio::spawn(workspace.clone().drain_and_stop(retired));
        }
        if before.revision.is_some() && listed(&before.roster) != listed(&roster) {
            tokio::spawn(workspace.clone().announce_new_lists());
        }
        Ok(())
    }
}

fn newcomer(workspace: &Workspace, roster: &Arc<Roster>, server: &ServerConfig) -> Newcomer {
    Newcomer {
        definition: server.definition.clone(),
        connector: connector(workspace, server, roster.differs_from_config(server)),
        deferred: server.discovery == Discovery::Deferred,
        store: Some(Arc::new(StoredCatalogues::new(workspace, roster, &server.definition.name))),
    }
}

/// What the lists depend on. A rotated key is no part of it.
fn listed(roster: &Roster) -> Vec<(&str, Option<&str>)> {
    let entries = roster.entries.iter();
    entries.map(|entry| (entry.name().as_str(), entry.usable().map(|server| server.fingerprint.as_str()))).collect()
}

impl Workspace {
    /// Takes in what was stored since the last request. If that cannot be read, the servers stay as they are.
    pub(crate) fn refresh_servers(&self) {
        if let Err(error) = self.servers().refresh(self) {
            tracing::warn!("cannot read the settings of the workspace `{}`: {error:#}", self.id());
        }
    }

    /// Applies a change that was just stored, and waits for the end of the servers that it took away.
    pub(crate) async fn apply_stored_settings(&self) -> Result<()> {
        self.servers().refresh(self)?;
        let mut removed = self.servers().router.retired();
        removed.retain(|server| self.is_removed(server));
        join_all(removed.iter().map(|server| self.end_server(server))).await;
        Ok(())
    }

    /// A server that was replaced finishes its calls in flight. One that was removed does not.
    async fn drain_and_stop(self, retired: Retired) {
        if self.is_removed(retired.server()) {
            self.end_server(retired.server()).await;
        }
        // Also after a removal, since a call that was waiting for the sandbox may yet start it.
        retired.drained().await;
        self.end_server(retired.server()).await;
    }

    fn is_removed(&self, server: &Server) -> bool {
        self.roster().server(&server.definition().name).is_none()
    }

    async fn end_server(&self, server: &Server) {
        server.stop().await;
        let definition = server.definition();
        // The gateway knows a server by its definition, and that may have come back.
        let is_back = self.roster().usable().any(|present| *present.definition == *definition);
        if server.connector().is_relayed()
            && !is_back
            && let Some(awake) = self.sandbox().awake()
        {
            let request = ForgetServer { definition: definition.clone(), at_once: self.is_removed(server) };
            let request = Request::ForgetServer(request.into());
            // If this fails the sandbox has ended, and its servers with it.
            tokio::time::timeout(FORGET_TIMEOUT, awake.ask::<()>(&request)).await.ok();
        }
    }

    async fn announce_new_lists(self) {
        for feature in ["tools", "prompts", "resources"] {
            self.servers().router.audiences().announce_new_list(feature).await;
        }
    }
}
