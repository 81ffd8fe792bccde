//! Holds the workspaces that have processes, and puts them to sleep when they are idle or in the way.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use napbox_shared::names::WorkspaceId;
use parking_lot::Mutex;

use super::Provisioner;
use crate::Workspace;

const LONGEST_TICK: Duration = Duration::from_secs(1);

/// It is `Some` while the task that tends them runs.
#[derive(Default)]
pub struct Running(Mutex<Option<HashMap<WorkspaceId, Workspace>>>);

impl Provisioner {
    /// Keeps `workspace` in memory for as long as it has processes.
    pub(crate) fn keep_while_running(&self, workspace: &Workspace) {
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let mut running = self.0.running.0.lock();
        let running = running.get_or_insert_with(|| {
            runtime.spawn(self.clone().tend());
            HashMap::new()
        });
        if !running.contains_key(workspace.id()) {
            running.insert(workspace.id().clone(), workspace.clone());
        }
    }

    /// Begins to stop the sandbox that has been idle for longest. Tells whether there was one.
    pub(super) async fn make_room(&self) -> bool {
        for workspace in self.most_recently_used().iter().rev() {
            if workspace.give_way().await {
                return true;
            }
        }
        false
    }

    async fn tend(self) {
        let config = self.config();
        let idle_timeout = config.workspace.idle_timeout;
        loop {
            tokio::time::sleep(idle_timeout.map_or(LONGEST_TICK, |idle| LONGEST_TICK.min(idle / 4))).await;
            let mut with_servers_alone = 0;
            for workspace in self.most_recently_used() {
                let has_servers_alone = workspace.sandbox().is_asleep() && workspace.has_running_servers();
                with_servers_alone += usize::from(has_servers_alone);
                let is_surplus = has_servers_alone && with_servers_alone > config.pool.max_awake;
                if is_surplus || idle_timeout.is_some_and(|idle| workspace.last_use().elapsed() >= idle) {
                    tokio::spawn(async move { workspace.sleep_if_idle().await });
                }
            }
            let mut running = self.0.running.0.lock();
            running.iter_mut().for_each(|running| running.retain(|_, workspace| workspace.is_worth_keeping()));
            if running.take_if(|running| running.is_empty()).is_some() {
                return;
            }
        }
    }

    fn most_recently_used(&self) -> Vec<Workspace> {
        let mut workspaces: Vec<_> = self.0.running.0.lock().iter().flat_map(HashMap::values).cloned().collect();
        workspaces.sort_by_cached_key(|workspace| Reverse(workspace.last_use()));
        workspaces
    }
}
