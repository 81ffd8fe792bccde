//! Maps each id in use to one [`Workspace`], and keeps a little state for unused ids in case their clients return.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};

use napbox_sandbox::Sandbox;
use napbox_shared::WorkspaceId;
use napbox_skills::Due;
use parking_lot::Mutex;

use super::{Parts, Workspace};
use crate::seen_files::Versions;

/// Never drop a workspace while holding this lock: the drop calls [`Registry::release`], and would deadlock.
#[derive(Default)]
pub struct Registry(Mutex<HashMap<WorkspaceId, Known>>);

#[derive(Default)]
struct Known {
    handle: Weak<Parts>,
    memory: Memory,
}

/// The state that is kept while no handle to the workspace exists.
#[derive(Clone, Default)]
pub struct Memory {
    pub sandbox: Arc<Sandbox>,
    pub has_python_session: Arc<AtomicBool>,
    pub skills_due: Arc<Mutex<Due>>,
    pub seen_files: Arc<Versions>,
}

impl Registry {
    pub fn get_or_make(&self, id: WorkspaceId, make: impl FnOnce(&WorkspaceId, Memory) -> Workspace) -> Workspace {
        let mut known = self.0.lock();
        let one = known.entry(id.clone()).or_default();
        one.workspace().unwrap_or_else(|| {
            let workspace = make(&id, one.memory.clone());
            one.handle = Arc::downgrade(&workspace.0);
            workspace
        })
    }

    pub fn held(&self, id: &WorkspaceId) -> Option<Workspace> {
        self.0.lock().get(id)?.workspace()
    }

    pub fn all_held(&self) -> Vec<Workspace> {
        self.0.lock().values().filter_map(Known::workspace).collect()
    }

    /// Called when a workspace's last handle is dropped. A new handle may have been created since.
    pub fn release(&self, id: &WorkspaceId) {
        let mut known = self.0.lock();
        let Some(one) = known.get_mut(id) else { return };
        if one.handle.strong_count() > 0 {
            return;
        }
        // Even a weak handle keeps the allocation alive.
        one.handle = Weak::new();
        let Memory { sandbox, skills_due, .. } = &one.memory;
        if sandbox.snapshot().wakes == 0 && !skills_due.lock().has_opened() {
            known.remove(id);
        }
    }
}

impl Known {
    fn workspace(&self) -> Option<Workspace> {
        self.handle.upgrade().map(Workspace)
    }
}
