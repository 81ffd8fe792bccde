//! Looks at an idle sandbox's files for someone who watches its timeline, and less often the more it finds.

use std::time::{Duration, Instant};

use napbox_base::locks;
use napbox_history::{Flag, Recorder};
use napbox_shared::task;

use super::Checkpoints;

const MIN_REST: Duration = Duration::from_secs(1);
const MAX_REST: Duration = Duration::from_secs(60);

impl Checkpoints {
    /// Has what changed since the last call recorded in the background. This is no use of the workspace.
    pub fn glance(&self) {
        let Some(session) = self.session() else { return };
        // A call's changes are that call's, also in another process.
        if !self.site.config().history.is_enabled
            || !self.site.gate.is_unused()
            || self.sandbox.awake().is_none()
            || self.site.timeline().has(Flag::Reverting)
            || locks::awake_elsewhere(&self.site.folders().root).is_some()
        {
            return;
        }
        let Ok(recorder) = session.recorder.clone().try_lock_owned() else { return };
        let last = *session.last_glance.lock();
        if last.is_some_and(|(at, rest)| at.elapsed() < rest) || recorder.is_quiet() {
            return;
        }
        let recent = last.filter(|(at, rest)| at.elapsed() < *rest + MAX_REST);
        let rest = recent.map_or(MIN_REST, |(_, rest)| MAX_REST.min(2 * rest));
        *session.last_glance.lock() = Some((Instant::now(), rest));
        // The next call reports a history that fails.
        task::spawn(async move { session.run_with(recorder, Recorder::catch_up_alone).await.ok() });
    }
}
