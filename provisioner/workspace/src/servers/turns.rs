//! Lets one workspace discover for all those that need the same catalogues at once.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use napbox_shared::WorkspaceId;
use parking_lot::Mutex;
use tokio::sync::watch;

/// By group of alike workspaces. One has the turn for all its servers, so that a single sandbox wakes.
#[derive(Default)]
pub struct Turns(Mutex<HashMap<String, Weak<Leader>>>);

struct Leader {
    workspace: WorkspaceId,
    progress: watch::Sender<()>,
}

/// Held during one discovery.
pub struct Lead(Arc<Leader>);

pub enum Role {
    Leads(Lead),
    /// This changes with the end of each of the leader's discoveries, and closes with the last.
    Follows(watch::Receiver<()>),
    Alone,
}

impl Turns {
    pub fn join(&self, group: &str, workspace: &WorkspaceId, may_lead: bool) -> Role {
        let mut groups = self.0.lock();
        match groups.get(group).and_then(Weak::upgrade) {
            Some(leader) if leader.workspace == *workspace => Role::Leads(Lead(leader)),
            Some(leader) => Role::Follows(leader.progress.subscribe()),
            None if may_lead => {
                let leader = Arc::new(Leader { workspace: workspace.clone(), progress: watch::Sender::new(()) });
                groups.retain(|_, leader| leader.strong_count() > 0);
                groups.insert(group.into(), Arc::downgrade(&leader));
                Role::Leads(Lead(leader))
            }
            None => Role::Alone,
        }
    }
}

impl Drop for Lead {
    fn drop(&mut self) {
        self.0.progress.send_replace(());
    }
}
