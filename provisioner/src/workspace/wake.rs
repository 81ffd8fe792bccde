//! Makes the sandbox ready for an operation.

use std::sync::Arc;

use anyhow::Result;

use super::Workspace;
use crate::backend::{Bubblewrap, Spec};
use crate::progress::Progress;
use crate::sandbox::Awake;
use crate::store::create_private_dir;

impl Workspace {
    /// Wakes the sandbox if it sleeps, and delivers what an operation needs.
    ///
    /// `mentions` are the operation's command, paths, folder and arguments, in which skills may be named.
    pub(crate) async fn wake_for(
        &self,
        reason: &str,
        mentions: &[&str],
        progress: &Progress,
    ) -> Result<Arc<Awake>> {
        tracing::debug!(reason, count = mentions.len());
        let folders = self.folders();
        create_private_dir(&folders.workdir)?;
        create_private_dir(&folders.home)?;
        let env = self.provisioner().config().sandbox.env.clone();
        let spec = Spec { workdir: folders.workdir, home: folders.home, env };
        progress.during("Starting the sandbox", self.0.sandbox.wake(&Bubblewrap, &spec)).await
    }

    /// The workdir as commands see it, if that can be known without waking.
    pub(crate) fn workdir(&self) -> Option<String> {
        Some("/workspace".into())
    }
}
