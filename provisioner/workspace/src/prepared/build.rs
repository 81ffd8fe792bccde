//! Builds a prepared environment in a sandbox of its own, on the backend that will use it.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use napbox_base::{SKILLS_FOLDER, WorkspaceFolders, blocking, remove_if_present, shell_quoted};
use napbox_config::{SandboxConfig, SetupConfig};
use napbox_sandbox::backend::{Backend, Limits, Spec};
use napbox_sandbox::network::{Key, Rules, add_proxy};
use napbox_sandbox::{Awake, Launch, Sandbox, Start};
use napbox_shared::prepared::{PACKAGES, VENV};
use napbox_shared::protocol::Settings;
use napbox_shared::protocol::trees::Old;
use napbox_shared::tree;
use napbox_store::Store;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::definition::Definition;
use super::{PREPARING, Requester};
use crate::pool::SHUT_DOWN;
use crate::steps::{self, Step};
use crate::unassigned::Unassigned;

const SHARE_VENV: &str = include_str!("share_venv.py");
/// Left in the home, these would take room, and be read-only where an agent's installer wants to write.
const DOWNLOAD_CACHES: [&str; 4] = ["PIP_CACHE_DIR", "UV_CACHE_DIR", "npm_config_cache", "YARN_CACHE_FOLDER"];
const APART: &str = "It does not see the project or any other folder that an agent can write; use `setup` for those";

/// Fills the `workdir` and the `home` in `folder`.
pub async fn run(
    definition: &Definition,
    folder: &Path,
    store: &Store,
    requester: Requester,
    closing: &CancellationToken,
) -> Result<()> {
    let Definition { config, backend, options, skills, .. } = definition;
    let mut storage = Unassigned::new(config, store, *backend)?;
    if let Some(beside) = &requester.storage {
        storage.place_beside(beside)?;
    }
    let WorkspaceFolders { workdir, home, .. } = WorkspaceFolders::at(folder.into());
    let activity = requester.activity.clone();
    let spec = Spec { options: options.clone(), workdir, home, activity, ..storage.spec.clone() };
    let sandbox = Sandbox::default();
    let building = async {
        spec.make_folders()?;
        skills.lock().copy_to(&spec.workdir.join(SKILLS_FOLDER))?;
        let remote_workdir = Arc::default();
        let start = || {
            let has_venv = !config.setup.extra_pip.is_empty();
            let launching =
                launch(*backend, spec.clone(), requester.audit.clone(), has_venv, Arc::clone(&remote_workdir));
            Ok(Start::new(options.timeout, launching))
        };
        let awake = sandbox.wake("prepare", start).await?;
        let remote_workdir = remote_workdir.lock().take();
        let skills = spec.workdir.join(SKILLS_FOLDER);
        if let Some(workdir) = remote_workdir.as_ref().filter(|_| skills.exists()) {
            awake.send_tree(skills, format!("{workdir}/{SKILLS_FOLDER}"), Old::Replaced).await?;
        }
        let mut advice = steps::advice(&spec).to_owned();
        advice.extend(config.sandbox.writable_folders().next().map(|_| format!(". {APART}")));
        steps::run(&awake, &spec, PREPARING, steps_of(&config.setup), &advice).await?;
        if let Some(workdir) = remote_workdir {
            fetch(&awake, &workdir, &spec.workdir, &spec).await?;
            fetch(&awake, "~", &spec.home, &spec).await?;
        }
        Ok(())
    };
    let outcome = closing.run_until_cancelled(building).await;
    sandbox.sleep(false).await;
    storage.remove().await;
    outcome.context(SHUT_DOWN)?
}

pub fn put_venv_on_path(settings: &mut Settings, workdir: &str) {
    let venv = format!("{workdir}/{VENV}");
    settings.env.entry("PATH".into()).or_default().insert_str(0, &format!("{venv}/bin:"));
    settings.env.insert("VIRTUAL_ENV".into(), venv);
}

/// Sets `remote_workdir` if the files are not in the folders of `spec`.
async fn launch(
    backend: &dyn Backend,
    mut spec: Spec,
    audit: napbox_base::Audit,
    has_venv: bool,
    remote_workdir: Arc<Mutex<Option<String>>>,
) -> Result<Launch> {
    if !backend.runs_an_image() {
        spec.limits = Limits::of_a_workspace(&mut backend.allowance(&spec));
    }
    let mut launch = Launch { held: vec![Box::new(spec.limits.clone())], ..backend.start(&spec).await?.into() };
    *remote_workdir.lock() = launch.started.remote.as_ref().map(|remote| remote.workdir.clone());
    let settings = &mut launch.started.settings;
    if has_venv {
        put_venv_on_path(settings, &settings.start_dir.clone());
    }
    for name in DOWNLOAD_CACHES {
        settings.env.entry(name.into()).or_insert_with(|| format!("{}/{name}", settings.scratch_dir));
    }
    add_proxy(&mut launch, (backend, &spec), Arc::new(Arc::new(rules(&spec.options))), audit).await?;
    Ok(launch)
}

/// The configuration's hosts and keys. No workspace's secret or approval goes into what all of them share.
fn rules(options: &SandboxConfig) -> Rules {
    let mut rules = Rules { allowed: options.allow_hosts.clone(), keys: Vec::new() };
    for credential in &options.credentials {
        rules.allowed.extend(&credential.hosts);
        rules.keys.push(Key::of(credential, &Default::default()));
    }
    rules
}

fn steps_of(SetupConfig { extra_pip, prepare, .. }: &SetupConfig) -> Vec<Step> {
    let mut steps: Vec<_> = Step::of_setting("prepare", prepare).collect();
    if !extra_pip.is_empty() {
        let step = |command| Step { name: "`extra_pip`".into(), command };
        let python = r#""$VIRTUAL_ENV/bin/python" -I"#;
        let packages = extra_pip.iter().map(|package| shell_quoted(package)).collect::<Vec<_>>().join(" ");
        let install = format!("{python} -m pip install --no-input --disable-pip-version-check {packages}");
        steps.insert(0, step(format!(r#"python3 -I -m venv "$VIRTUAL_ENV" && {install}"#)));
        steps.push(step(format!("{python} -c {} {PACKAGES}", shell_quoted(SHARE_VENV))));
    }
    steps
}

async fn fetch(awake: &Awake, path: &str, target: &Path, spec: &Spec) -> Result<()> {
    let _step = spec.activity.begin(format!("{PREPARING}: fetching it"));
    let fetched = awake.fetch_tree(path, Vec::new(), tree::Limits::OF_A_WORKSPACE, &spec.state_dir).await?;
    let target = target.to_owned();
    blocking(move || {
        // A link would lead to the host's files.
        anyhow::ensure!(fetched.path().symlink_metadata()?.is_dir(), "its sandbox sent something other than a folder");
        remove_if_present(&target)?;
        Ok(std::fs::rename(fetched.path(), target)?)
    })
    .await
}
