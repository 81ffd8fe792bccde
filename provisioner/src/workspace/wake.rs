//! Makes the sandbox ready for an operation.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::Workspace;
use crate::backend::{Backend, Bubblewrap, Spec};
use crate::progress::Progress;
use crate::sandbox::{Awake, Launch, Launching};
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
        let waking = self.0.sandbox.wake(reason, self.start_timeout(), || self.launching());
        let awake = progress.during("Starting the sandbox", waking).await?;
        tracing::debug!(reason, count = mentions.len());
        Ok(awake)
    }

    /// Starts the sandbox in the background. A failure is logged, and the next operation tries afresh.
    pub(crate) fn prewarm(&self) {
        self.0.sandbox.wake_in_background("prewarm", self.start_timeout(), || self.launching());
    }

    fn start_timeout(&self) -> Duration {
        self.provisioner().config().sandbox.timeout
    }

    fn launching(&self) -> Launching {
        let folders = self.folders();
        let env = self.provisioner().config().sandbox.env.clone();
        Box::pin(async move {
            create_private_dir(&folders.workdir)?;
            create_private_dir(&folders.home)?;
            let spec = Spec { workdir: folders.workdir, home: folders.home, env };
            let started = Bubblewrap.start(&spec).await?;
            Ok(Launch { started, on_ready: Box::pin(async { Ok(()) }), held: Box::new(()) })
        })
    }

    /// The workdir as commands see it, if that can be known without waking.
    pub(crate) fn workdir(&self) -> Option<String> {
        Some("/workspace".into())
    }
}
