//! A workspace: skills, files and servers around one sleeping sandbox.

pub(crate) mod calls;
pub(crate) mod events;
mod files;
mod gate;
mod idle;
mod launch;
mod lifecycle;
pub(crate) mod locks;
mod offload;
pub(crate) mod operation;
mod placement;
pub(crate) mod preview;
mod protection;
mod remote;
mod remote_files;
pub(crate) mod settings;
mod setup;
mod skill_changes;
mod skill_protocol;
mod skills;
pub(crate) mod status;
pub(crate) mod tokens;
mod transfer;
mod wake;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock, Weak};

use anyhow::{Context, Result};

use napbox_shared::names::WorkspaceId;
use parking_lot::Mutex;

use crate::Provisioner;
use crate::mirror::Mirror;
use crate::progress::Activity;
use crate::provisioner::Memory;
use crate::sandbox::Sandbox;
use crate::servers::Servers;
use crate::store::WorkspaceFolders;

/// The unit of isolation. It is tied to no connection, and clones share one sandbox.
#[derive(Clone)]
pub struct Workspace(Arc<Shared>);

struct Shared {
    id: WorkspaceId,
    provisioner: Provisioner,
    sandbox: Arc<Sandbox>,
    idleness: idle::Idleness,
    gate: gate::Gate,
    servers: OnceLock<Box<Servers>>,
    /// Whether the store already knows that agent code has run in this sandbox.
    noted_agent_code: AtomicBool,
    is_recording_use: AtomicBool,
    skills_due: Arc<Mutex<crate::skills::Due>>,
    placement: Mutex<Option<placement::Placement>>,
    /// That of the present sandbox, if its files are not on this host.
    mirror: Mutex<Weak<Mirror>>,
    protected: Mutex<protection::Protected>,
    activity: Activity,
    preview_places: OnceLock<Arc<tokio::sync::Semaphore>>,
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.provisioner.registry().release(&self.id);
    }
}

impl Workspace {
    pub(crate) fn new(provisioner: Provisioner, id: WorkspaceId, memory: Memory) -> Self {
        Self(Arc::new(Shared {
            id,
            provisioner,
            sandbox: memory.sandbox,
            idleness: idle::Idleness::default(),
            gate: gate::Gate::default(),
            servers: OnceLock::new(),
            noted_agent_code: AtomicBool::new(false),
            is_recording_use: AtomicBool::new(false),
            skills_due: memory.skills_due,
            placement: Mutex::default(),
            mirror: Mutex::default(),
            protected: Mutex::default(),
            activity: Activity::default(),
            preview_places: OnceLock::new(),
        }))
    }

    /// Its id.
    pub fn id(&self) -> &WorkspaceId {
        &self.0.id
    }

    pub(crate) fn downgrade(&self) -> WeakWorkspace {
        WeakWorkspace(Arc::downgrade(&self.0))
    }

    pub(crate) fn servers(&self) -> &Servers {
        self.0.servers.get_or_init(|| Box::new(Servers::new(self)))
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

/// A workspace as its own parts hold it, so that they do not keep it alive.
#[derive(Clone)]
pub(crate) struct WeakWorkspace(Weak<Shared>);

impl WeakWorkspace {
    pub fn is_gone(&self) -> bool {
        self.0.strong_count() == 0
    }

    pub fn upgrade(&self) -> Result<Workspace> {
        self.0.upgrade().map(Workspace).context("the workspace was closed")
    }
}
