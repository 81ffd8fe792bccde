//! A workspace: skills, files and servers around one sleeping sandbox.

pub(crate) mod calls;
mod placement;
mod skill_protocol;
mod skills;
mod status;
mod wake;

use std::sync::Arc;

use napbox_shared::names::WorkspaceId;
use parking_lot::Mutex;

use crate::Provisioner;
use crate::sandbox::Sandbox;
use crate::store::WorkspaceFolders;

/// The unit of isolation. It is tied to no connection, and clones share one sandbox.
#[derive(Clone)]
pub struct Workspace(Arc<Shared>);

struct Shared {
    id: WorkspaceId,
    provisioner: Provisioner,
    sandbox: Sandbox,
    skills_due: parking_lot::Mutex<crate::skills::Due>,
    placement: Mutex<Option<placement::Placement>>,
}

impl Workspace {
    pub(crate) fn new(provisioner: Provisioner, id: WorkspaceId) -> Self {
        Self(Arc::new(Shared {
            id,
            provisioner,
            sandbox: Sandbox::default(),
            skills_due: Default::default(),
            placement: Mutex::default(),
        }))
    }

    /// Its id.
    pub fn id(&self) -> &WorkspaceId {
        &self.0.id
    }

    /// Puts the sandbox to sleep. Files stay, processes end, and the next operation that needs it wakes it again.
    pub async fn close(&self) {
        self.0.sandbox.sleep().await;
    }

    pub(crate) fn provisioner(&self) -> &Provisioner {
        &self.0.provisioner
    }

    pub(crate) fn sandbox(&self) -> &Sandbox {
        &self.0.sandbox
    }

    pub(crate) fn folders(&self) -> WorkspaceFolders {
        self.provisioner().store().folders(self.id())
    }
}
