//! Makes the sandbox ready for an operation.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::task::spawn_blocking;

use super::Workspace;
use crate::backend::Spec;
use crate::progress::Progress;
use crate::sandbox::{Awake, Launch, Launching};
use crate::store::create_private_dir;

/// In the workspace's root folder. Each process whose sandbox is up holds a shared lock on it.
const AWAKE_LOCK: &str = "awake.lock";

impl Workspace {
    /// Wakes the sandbox if it sleeps, and delivers what an operation needs.
    ///
    /// `mentions` are the operation's command, paths, folder and arguments, in which skills may be named.
    pub(crate) async fn wake_for(&self, reason: &str, mentions: &[&str], progress: &Progress) -> Result<Arc<Awake>> {
        let awake = self.wake_and_deliver(reason, mentions, progress).await?;
        if !self.0.noted_agent_code.load(Ordering::Relaxed) {
            self.provisioner().store().note_agent_code(self.id())?;
            self.0.noted_agent_code.store(true, Ordering::Relaxed);
        }
        self.offer_tools_to_scripts(&awake).await?;
        Ok(awake)
    }

    /// As [`wake_for`](Self::wake_for), for starting a configured server, which runs nothing of an agent's choosing.
    pub(crate) async fn wake_to_discover(&self, reason: &str, mentions: &[&str]) -> Result<Arc<Awake>> {
        self.wake_and_deliver(reason, mentions, &Progress::default()).await
    }

    async fn wake_and_deliver(&self, reason: &str, mentions: &[&str], progress: &Progress) -> Result<Arc<Awake>> {
        let waking = self.0.sandbox.wake(reason, self.start_timeout(), || self.launching());
        let awake = progress.during("Starting the sandbox", waking).await?;
        progress.during("Delivering skills", self.deliver_skills(mentions)).await?;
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
        let workspace = self.clone();
        Box::pin(async move {
            let (spec, preparing) = (workspace.spec(), workspace.clone());
            let (backend, lock) =
                spawn_blocking(move || anyhow::Ok((preparing.place()?.backend, make_folders(&preparing.spec())?)))
                    .await??;
            workspace.with_files(|workspace, _| workspace.recover_offloads()).await?;
            let started = backend.start(&spec).await?;
            let config = workspace.provisioner().config();
            let watches = started.exposed_files.iter().map(|file| config.watch(file));
            let held = Box::new((lock, watches.collect::<Result<Vec<_>>>()?));
            // Only a start that worked ties the workspace to its backend.
            let on_ready = async move { spawn_blocking(move || workspace.keep_backend(backend)).await? };
            Ok(Launch { started, on_ready: Box::pin(on_ready), held })
        })
    }
}

/// Makes the workspace's folders, and takes the lock that says that it is awake.
fn make_folders(spec: &Spec) -> Result<File> {
    create_private_dir(&spec.private_dir)?;
    let path = spec.private_dir.join(AWAKE_LOCK);
    let lock = File::options().append(true).create(true).open(&path);
    let lock = lock.and_then(|lock| lock.lock_shared().map(|()| lock));
    let lock = lock.with_context(|| format!("cannot lock {}", path.display()))?;
    for folder in [&spec.workdir, &spec.home] {
        create_private_dir(folder)?;
        // A command may have taken its own rights away.
        fs::set_permissions(folder, Permissions::from_mode(0o700)).ok();
    }
    Ok(lock)
}
