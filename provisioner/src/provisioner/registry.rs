//! One [`Workspace`] for each id that is in use, and for the others only what a returning client would miss.

use std::collections::HashMap;
use std::sync::Arc;

use napbox_shared::names::WorkspaceId;
use parking_lot::Mutex;

use crate::Workspace;
use crate::sandbox::Sandbox;
use crate::skills::Due;
use crate::workspace::WeakWorkspace;

/// No workspace may be dropped under its lock, since that calls [`Registry::release`].
#[derive(Default)]
pub struct Registry(Mutex<HashMap<WorkspaceId, Entry>>);

#[derive(Default)]
struct Entry {
    handle: Option<WeakWorkspace>,
    memory: Memory,
}

/// What a workspace remembers while nobody holds it.
#[derive(Clone, Default)]
pub struct Memory {
    pub sandbox: Arc<Sandbox>,
    pub skills_due: Arc<Mutex<Due>>,
}

impl Registry {
    pub fn get_or_make(&self, id: WorkspaceId, make: impl FnOnce(WorkspaceId, Memory) -> Workspace) -> Workspace {
        let mut entries = self.0.lock();
        let entry = entries.entry(id.clone()).or_default();
        entry.workspace().unwrap_or_else(|| {
            let workspace = make(id, entry.memory.clone());
            entry.handle = Some(workspace.downgrade());
            workspace
        })
    }

    /// The workspace, if somebody holds it.
    pub fn held(&self, id: &WorkspaceId) -> Option<Workspace> {
        self.0.lock().get(id)?.workspace()
    }

    pub fn all_held(&self) -> Vec<Workspace> {
        self.0.lock().values().filter_map(Entry::workspace).collect()
    }

    /// The last handle on a workspace is gone, though a new one may have been made since.
    pub fn release(&self, id: &WorkspaceId) {
        let mut entries = self.0.lock();
        let Some(entry) = entries.get_mut(id) else { return };
        entry.handle.take_if(|handle| handle.is_gone());
        let Memory { sandbox, skills_due } = &entry.memory;
        if entry.handle.is_none() && sandbox.snapshot().wakes == 0 && !skills_due.lock().has_opened() {
            entries.remove(id);
        }
    }
}

impl Entry {
    fn workspace(&self) -> Option<Workspace> {
        self.handle.as_ref()?.upgrade().ok()
    }
}
