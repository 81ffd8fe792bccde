//! The provisioner as the library offers it.

use std::sync::Arc;
use std::time::Duration;

use napbox_http::Links;
use napbox_workspace::Owner;

use crate::{
    Config, EXTENSIONS, Error, Pruned, UsageFilter, UsageReport, Workspace, WorkspaceFilter, WorkspaceId, WorkspacePage,
};

/// Hands out workspaces that share one configuration and one state directory. Clones are cheap.
#[derive(Clone)]
pub struct Provisioner(napbox_workspace::Provisioner, Arc<Links>);

impl Provisioner {
    /// Starts nothing and writes nothing.
    pub fn new(config: Config) -> Self {
        napbox_backends::register();
        let provisioner = napbox_workspace::Provisioner::new(config.0, Owner::Tenant, EXTENSIONS);
        Self(provisioner.clone(), Links::on_loopback(provisioner).into())
    }

    /// The workspace with this id, which exists from its first use. All handles on it share one sandbox.
    pub fn workspace(&self, id: WorkspaceId) -> Workspace {
        Workspace(self.0.workspace(id), self.1.clone())
    }

    /// The workspace with this id, unless it was never used or has been destroyed.
    pub async fn find_workspace(&self, id: WorkspaceId) -> Result<Option<Workspace>, Error> {
        Ok(self.0.find_workspace(id).await?.map(|workspace| Workspace(workspace, self.1.clone())))
    }

    /// One page of the workspaces that exist. This wakes none of them.
    pub async fn list_workspaces(&self, filter: WorkspaceFilter) -> Result<WorkspacePage, Error> {
        self.0.list_workspaces(filter).await
    }

    /// The wakes, time and bytes of workspaces, also of destroyed ones. This wakes none of them.
    pub async fn usage(&self, filter: UsageFilter) -> Result<UsageReport, Error> {
        self.0.usage(filter).await
    }

    /// Serves the links that an earlier run has made. Making a link does that too.
    pub async fn resume_links(&self) -> Result<(), Error> {
        self.1.resume().await
    }

    /// Destroys the workspaces that were last used longer ago than `older_than`, and removes what crashes left behind.
    /// A workspace that is awake or in use stays.
    ///
    /// With `None` it destroys those that are past both this configuration's `delete_after` and that of the
    /// configuration under which they were last used. If either has none, the workspace stays.
    pub async fn prune(&self, older_than: Option<Duration>) -> Result<Pruned, Error> {
        self.0.prune(older_than).await
    }

    /// Destroys every workspace of `owner`, awake or not. One that cannot be destroyed does not stop the others.
    pub async fn destroy_workspaces_of(&self, owner: &str) -> Result<Pruned, Error> {
        self.0.destroy_workspaces_of(owner).await
    }

    /// Builds the environment of `extra_pip` and `prepare` unless it is there, so that no first command waits for it.
    pub async fn prepare(&self) -> Result<(), Error> {
        self.0.prepare(false, Default::default()).await.map(drop)
    }

    /// Builds that environment anew. Each workspace gets the new one when it next wakes.
    pub async fn prepare_again(&self) -> Result<(), Error> {
        self.0.prepare(true, Default::default()).await.map(drop)
    }

    /// Begins to keep `pool.size` sandboxes ready for new workspaces, until [`shutdown`](Self::shutdown).
    pub fn fill_pool(&self) {
        self.0.host().spares.fill();
    }

    /// Closes every workspace, and refuses all later use.
    ///
    /// Without this, a workspace whose handles are dropped stays awake until it is idle or this process ends.
    pub async fn shutdown(&self) {
        self.1.stop();
        self.0.shutdown().await;
    }
}
