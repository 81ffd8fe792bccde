//! Gives a workspace's sandbox its [`Protection`], and tells the model what that has held.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use napbox_protect::{Alarm, Held};
use napbox_shared::protocol::Request;
use napbox_shared::protocol::exec::{CommandState, Report, Shell};

use super::Workspace;
use crate::backend::{Backend, Enforcement, Spec};
use crate::blocking::blocking;
use crate::protection::Protection;
use crate::protection::notice::{self, Told};
use crate::sandbox::Awake;
use crate::text::shell_quoted;

const GIT_TIMEOUT: Duration = Duration::from_secs(5);

/// It outlasts the sandbox, whose last check comes after the last result.
#[derive(Default)]
pub struct Protected {
    protection: Option<Arc<Protection>>,
    untold: Vec<Held>,
    alarm: Option<Alarm>,
}

impl Workspace {
    /// To be called before `backend` starts a sandbox from `spec`, to which it adds what the kernel is to guard.
    ///
    /// `None` if the sandbox gets none of the user's folders to write, and nothing is hidden from it.
    pub(super) async fn protect(
        &self,
        backend: &'static dyn Backend,
        spec: &mut Spec,
    ) -> Result<Option<Arc<Protection>>> {
        if spec.options.writable_folders().next().is_none() && spec.options.hide.is_empty() {
            return Ok(None);
        }
        let (weak, runtime) = (self.downgrade(), tokio::runtime::Handle::current());
        let on_alarm = move |alarm| {
            let weak = weak.clone();
            runtime.spawn(async move { weak.upgrade().ok()?.stop_for(alarm).await });
        };
        let (workspace, own_spec) = (self.clone(), spec.clone());
        let protection = blocking(move || {
            let config = workspace.provisioner().config();
            config.trust.remember(config.sandbox.writable_folders(), &config.state_dir)?;
            let protection = Protection::start(&own_spec, backend, workspace.id().as_str(), on_alarm)?;
            let earlier = workspace.0.protected.lock().protection.replace(protection.clone());
            let untold = earlier.map(|earlier| earlier.guard.take_held()).unwrap_or_default();
            workspace.0.protected.lock().untold.extend(untold);
            Ok(protection)
        })
        .await?;
        spec.sealed = protection.guard.sealed().to_vec();
        Ok(Some(protection))
    }

    pub(crate) fn protection(&self) -> Option<Arc<Protection>> {
        self.0.protected.lock().protection.clone()
    }

    /// What is not enforced in the folders that the sandbox is given.
    pub(super) fn add_folder_gaps(&self, enforcement: &mut Enforcement) {
        let sandbox = &self.provisioner().config().sandbox;
        if sandbox.writable_folders().next().is_some() {
            let mut gap = "It can change a protected file for a moment, until napbox has put it back.".to_owned();
            if let Some(reason) = self.protection().and_then(|protection| protection.guard.reason_for_scanning()) {
                gap += &format!(" That takes longer here, where napbox must scan for changes: {reason}.");
            }
            enforcement.add_gap("protected_files", gap);
        }
        if !sandbox.hide.is_empty() {
            let gap = "It can read a hidden file that you make or replace, until napbox has restarted it.";
            enforcement.add_gap("hidden_files", gap);
        }
        if sandbox.project.is_some() || !sandbox.mounts.is_empty() {
            enforcement.add_gap("socket_files", "It can connect to a socket file in a folder that it was given.");
        }
    }

    /// Ends a sandbox that could read a hidden file by now.
    pub(super) async fn keep_hidden(&self) {
        let uncovered = self.protection().and_then(|protection| protection.guard.uncovered().map(Into::into));
        if let Some(path) = uncovered {
            self.stop_for(Alarm::Uncovered(path)).await;
        }
    }

    async fn stop_for(&self, alarm: Alarm) -> Option<()> {
        self.0.sandbox.awake()?;
        tracing::warn!(workspace = %self.id(), "{}", notice::of_alarm(&alarm));
        self.0.protected.lock().alarm = Some(alarm);
        self.0.sandbox.sleep(true).await;
        Some(())
    }

    /// For a call whose result cannot carry a notice, which then waits for the next.
    pub(crate) async fn check_protected_files(&self) {
        if let Some(awake) = self.0.sandbox.awake() {
            awake.settle().await.ok();
        }
    }

    /// Checks the protected files, as the end of each call must, and gives what the model has not been told.
    pub(crate) async fn settle_protected_files(&self) -> Vec<String> {
        let Some(protection) = self.protection() else { return Vec::new() };
        let awake = self.0.sandbox.awake();
        let settled = match &awake {
            Some(awake) => awake.settle().await,
            None => Ok(()),
        };
        let failure = settled.err().map(|error| format!("Note: {error:#}. Tell the user."));
        let taken = protection.take_held().await;
        let (mut held, alarm) = {
            let mut protected = self.0.protected.lock();
            (std::mem::take(&mut protected.untold), protected.alarm.take())
        };
        held.extend(taken);
        let more = held.len().saturating_sub(notice::MAX_NAMED);
        let mut told = Vec::new();
        for held in held.into_iter().take(notice::MAX_NAMED) {
            let path = self.path_in_sandbox(&held.path);
            let git_status = match &awake {
                Some(awake) if !held.path.iter().any(|name| name == ".git") => git_status(awake, &path).await,
                _ => None,
            };
            told.push(Told { held, path, git_status });
        }
        if let Some(awake) = awake.filter(|_| !told.is_empty()) {
            // Asking git was work too.
            awake.settle().await.ok();
        }
        let command = || self.provisioner().config().command("requests");
        let held = (!told.is_empty()).then(|| notice::of_held(&told, more, &command()));
        alarm.as_ref().map(notice::of_alarm).into_iter().chain(held).chain(failure).collect()
    }

    fn path_in_sandbox(&self, path: &Path) -> String {
        let sandbox = &self.provisioner().config().sandbox;
        let in_mount = sandbox.mounts.iter().find_map(|mount| {
            Some(Path::new(&self.workdir()?).join(&mount.name).join(path.strip_prefix(&mount.source).ok()?))
        });
        let is_in_project = sandbox.project.as_ref().is_some_and(|project| path.starts_with(project));
        in_mount.filter(|_| !is_in_project).as_deref().unwrap_or(path).display().to_string()
    }
}

/// Asked of the sandbox's own git, since none may run on the host. `None` unless it tracks the file or just has.
async fn git_status(awake: &Awake, path: &str) -> Option<String> {
    let command = format!(
        "f={}; d=$f; until [ -d \"$d\" ]; do d=$(dirname \"$d\"); done; cd \"$d\" || exit; \
         export GIT_OPTIONAL_LOCKS=0 GIT_LITERAL_PATHSPECS=1; f=.${{f#\"$d\"}}; \
         {{ git ls-files --error-unmatch -- \"$f\" || git cat-file -e \"ORIG_HEAD:$f\" || git cat-file -e \"HEAD@{{1}}:$f\"; }} \
         >/dev/null 2>&1 && git status --porcelain -- \"$f\"",
        shell_quoted(path)
    );
    let (timeout, job_after) = (Some(GIT_TIMEOUT), GIT_TIMEOUT);
    let shell =
        Shell { command, cwd: None, env: Default::default(), stdin: None, timeout, background: false, job_after };
    let report: Report = awake.ask(&Request::Shell(shell)).await.ok()?;
    (report.state == CommandState::Exited(0)).then_some(report.stdout)
}
