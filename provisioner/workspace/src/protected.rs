//! Attaches a [`Protection`] to a workspace's sandbox, and tells the model which changes were undone and held.

use std::collections::{BTreeSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use napbox_base::{blocking, shell_quoted};
use napbox_config::BackendKind;
use napbox_protect::{Alarm, Held};
use napbox_sandbox::backend::{self, Backend, Enforcement, Spec};
use napbox_sandbox::protection::notice::{self, Told};
use napbox_sandbox::protection::{Handover, Protection};
use napbox_sandbox::{Awake, Sandbox};
use napbox_shared::protocol::{CommandState, Report, Request, Shell};
use parking_lot::Mutex;

use crate::{Entry, EventGuard, EventKind, Site};

const GIT_TIMEOUT: Duration = Duration::from_secs(5);
/// Of the held changes, which a command can make without end.
const MAX_REMEMBERED: usize = 1000;

/// Outlives the sandbox, because the final check runs after the sandbox's last result.
pub struct ProtectedFiles {
    site: Arc<Site>,
    sandbox: Arc<Sandbox>,
    state: Mutex<State>,
    /// Whoever finds the guard empty must find what another has just taken from it.
    gathering: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    protection: Option<Arc<Protection>>,
    /// For the model's next result.
    untold: Vec<Held>,
    /// For programs' commands, which overlap with each other and with the model's calls: the last of `held_count`.
    recent: VecDeque<PathBuf>,
    held_count: usize,
    alarm: Option<Alarm>,
}

impl State {
    fn note(&mut self, held: Vec<Held>) {
        for held in held {
            self.held_count += 1;
            self.recent.push_back(held.path.clone());
            let is_new = !self.untold.iter().any(|other| other.request.is_some() && other.request == held.request);
            self.untold.extend((is_new && self.untold.len() < MAX_REMEMBERED).then_some(held));
        }
        self.recent.drain(..self.recent.len().saturating_sub(MAX_REMEMBERED));
    }
}

impl ProtectedFiles {
    pub fn new(site: Arc<Site>, sandbox: Arc<Sandbox>) -> Self {
        Self { site, sandbox, state: Mutex::default(), gathering: Default::default() }
    }

    /// Call this before `backend` starts a sandbox. Adds the folders that must be mounted read-only to `spec`.
    ///
    /// `None` if the sandbox can write to none of the user's folders, and nothing is hidden from it.
    pub async fn protect(
        self: &Arc<Self>,
        backend: &'static dyn Backend,
        spec: &mut Spec,
    ) -> Result<Option<Arc<Protection>>> {
        if spec.options.writable_folders().next().is_none() && spec.options.hide.is_empty() {
            return Ok(None);
        }
        let weak = Arc::downgrade(self);
        let runtime = tokio::runtime::Handle::current();
        let on_alarm = move |alarm| {
            let weak = weak.clone();
            runtime.spawn(async move { weak.upgrade()?.stop_for(alarm).await });
        };
        let this = self.clone();
        let own_spec = spec.clone();
        let protection = blocking(move || {
            let config = this.site.config();
            config.trust.remember(config.sandbox.writable_folders(), &config.state_dir)?;
            let protection = Protection::start(&own_spec, backend, this.site.id().as_str(), on_alarm)?;
            let earlier = this.state.lock().protection.replace(protection.clone());
            let untold = earlier.map(|earlier| earlier.guard.take_held()).unwrap_or_default();
            this.state.lock().note(untold);
            Ok(protection)
        })
        .await?;
        spec.sealed = protection.guard.sealed().to_vec();
        Ok(Some(protection))
    }

    /// Starts a guard that judges what the host changes as it would a sandbox's changes, until the result is called.
    ///
    /// The sandbox's own guard would not do: it takes a change in a read-only mount for the user's. This blocks.
    pub(crate) fn guard_own_changes(&self) -> Result<impl FnOnce() -> Vec<Held> + use<>> {
        let config = self.site.config();
        config.trust.remember(config.sandbox.writable_folders(), &config.state_dir)?;
        let without_mounts = backend::named(BackendKind::Local.name())?;
        let handover = Handover(Protection::start(&self.site.spec(), without_mounts, self.site.id().as_str(), drop)?);
        handover.0.guard.begin_work()?;
        Ok(move || {
            handover.0.finish();
            handover.0.guard.take_held()
        })
    }

    pub fn protection(&self) -> Option<Arc<Protection>> {
        self.state.lock().protection.clone()
    }

    /// Reports the isolation gaps that come from sharing the user's folders with the sandbox.
    pub fn add_folder_gaps(&self, enforcement: &mut Enforcement) {
        let sandbox = &self.site.config().sandbox;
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
        if sandbox.writable_folders().next().is_some() || !sandbox.mounts.is_empty() {
            enforcement.add_gap("socket_files", "It can connect to a socket file in a folder that it was given.");
        }
    }

    /// Stops the sandbox if a hidden file has become readable in it.
    pub async fn stop_if_exposed(&self) {
        let uncovered = self.protection().and_then(|protection| protection.guard.uncovered().map(Into::into));
        if let Some(path) = uncovered {
            self.stop_for(Alarm::Uncovered(path)).await;
        }
    }

    async fn stop_for(&self, alarm: Alarm) -> Option<()> {
        let stopping = {
            // Held throughout, so that two who notice one alarm record one sleep.
            let mut state = self.state.lock();
            self.sandbox.awake()?;
            tracing::warn!(workspace = %self.site.id(), "{}", notice::of_alarm(&alarm));
            let (reason, path) = match &alarm {
                Alarm::Uncovered(path) => ("hide", path),
                Alarm::Persistent(path) => ("protect", path),
            };
            let sleep = EventGuard::begin(&self.site, EventKind::Sleep, reason);
            sleep.remark(&napbox_base::printable(&path.to_string_lossy()));
            sleep.finish(true);
            state.alarm = Some(alarm);
            self.sandbox.sleep(true)
        };
        stopping.await;
        Some(())
    }

    /// Checks the protected files after a call whose result cannot carry a notice. A later result carries it.
    pub async fn check(&self) {
        if let Some(awake) = self.sandbox.awake() {
            awake.settle().await.ok();
        }
    }

    /// Takes over what the guard has held, and gives the count of all so far.
    pub async fn gather(&self) -> usize {
        let _turn = self.gathering.lock().await;
        if let Some(protection) = self.protection() {
            let held = protection.take_held().await;
            self.state.lock().note(held);
        }
        self.state.lock().held_count
    }

    /// Like [`check`](Self::check), and gives the paths that were held since [`gather`](Self::gather) gave `count`.
    pub async fn check_since(&self, count: usize) -> Vec<String> {
        self.check().await;
        self.gather().await;
        let paths: BTreeSet<_> = {
            let state = self.state.lock();
            state.recent.iter().rev().take(state.held_count - count).cloned().collect()
        };
        let mut named = Vec::new();
        for path in paths {
            named.push(self.path_in_sandbox(&path).await);
        }
        named
    }

    /// Checks the protected files, as the end of each call must, and returns the pending notices for the model.
    pub async fn settle(&self, entry: Option<&Entry>) -> Vec<String> {
        if self.protection().is_none() {
            return Vec::new();
        }
        let awake = self.sandbox.awake();
        let settled = match &awake {
            Some(awake) => awake.settle().await,
            None => Ok(()),
        };
        let failure = settled.err().map(|error| format!("Note: {error:#}. Tell the user."));
        self.gather().await;
        let (held, alarm) = {
            let mut protected = self.state.lock();
            (std::mem::take(&mut protected.untold), protected.alarm.take())
        };
        if let Some(entry) = entry.filter(|_| !held.is_empty()) {
            entry.remark_if_plain("A protected file was held");
        }
        let more = held.len().saturating_sub(notice::MAX_NAMED);
        let mut told = Vec::new();
        for held in held.into_iter().take(notice::MAX_NAMED) {
            let path = self.path_in_sandbox(&held.path).await;
            let git_status = match &awake {
                Some(awake) if !held.path.iter().any(|name| name == ".git") => git_status(awake, &path).await,
                _ => None,
            };
            told.push(Told { held, path, git_status });
        }
        if let Some(awake) = awake.filter(|_| !told.is_empty()) {
            // Running git was sandbox activity too, so check again.
            awake.settle().await.ok();
        }
        let command = || self.site.config().command("requests");
        let held = (!told.is_empty()).then(|| notice::of_held(&told, more, &command()));
        alarm.as_ref().map(notice::of_alarm).into_iter().chain(held).chain(failure).collect()
    }

    async fn path_in_sandbox(&self, path: &Path) -> String {
        let workdir = self.site.workdir().await;
        let sandbox = &self.site.config().sandbox;
        let in_mount = sandbox.mounts.iter().find_map(|mount| {
            Some(Path::new(workdir.as_ref()?).join(&mount.name).join(path.strip_prefix(&mount.source).ok()?))
        });
        let is_in_project = sandbox.project.as_ref().is_some_and(|project| path.starts_with(project));
        in_mount.filter(|_| !is_in_project).as_deref().unwrap_or(path).display().to_string()
    }
}

/// Runs git in the sandbox, as it must not run on the host. `None` unless the file is or was recently tracked.
async fn git_status(awake: &Awake, path: &str) -> Option<String> {
    let command = format!(
        "f={}; d=$f; until [ -d \"$d\" ]; do d=$(dirname \"$d\"); done; cd \"$d\" || exit; \
         export GIT_OPTIONAL_LOCKS=0 GIT_LITERAL_PATHSPECS=1; f=.${{f#\"$d\"}}; \
         {{ git ls-files --error-unmatch -- \"$f\" || git cat-file -e \"ORIG_HEAD:$f\" || git cat-file -e \"HEAD@{{1}}:$f\"; }} \
         >/dev/null 2>&1 && git status --porcelain -- \"$f\"",
        shell_quoted(path)
    );
    let report: Report = awake.ask(&Request::Shell(Shell::with_timeout(command, GIT_TIMEOUT))).await.ok()?;
    (report.state == CommandState::Exited(0)).then_some(report.stdout)
}
