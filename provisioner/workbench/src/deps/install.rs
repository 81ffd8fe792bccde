//! Installs dependencies, and writes receipts.
//!
//! The installer has the network and the operator's `install_env`, so it sees only the project's manifest and lock
//! file, and nothing that it installed runs in its fence. Its output replaces the old files only once it is complete.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use napbox_base::{Staging, blocking};
use napbox_shared::atomic;
use rustix::fs::{CWD, renameat};
use serde_json::{Value, json};

use super::verdict::inspection_fence;
use super::{Ecosystem, Receipt, installer, runtime_in, text_of};
use crate::fence::Setup;
use crate::objects::merged;
use crate::posture::Bounds;
use crate::refusal::{Code, optional, refuse};
use crate::{Fence, Folder, Project, Workbench, quota, record};

const PYTHON_VERSION_FILE: &str = ".python-version";

pub struct Installation {
    pub ecosystem: Ecosystem,
    /// To be added to the manifest.
    pub specs: Vec<String>,
    /// Whether the lock file may be updated to match the manifest, even without `specs`.
    pub update: bool,
    pub writes_receipt: bool,
    pub bounds: Bounds,
}

/// The project's files that an installer needs.
#[derive(PartialEq)]
struct Inputs {
    manifest: Option<String>,
    lock: Option<String>,
    python_version: Option<String>,
}

impl Inputs {
    fn of(ecosystem: Ecosystem, project: &Folder) -> Result<Self> {
        let manifest = text_of(project, ecosystem.manifest())?;
        let lock = text_of(project, ecosystem.lock_file())?;
        Ok(Self { manifest, lock, python_version: text_of(project, PYTHON_VERSION_FILE)? })
    }

    fn copy_to(&self, ecosystem: Ecosystem, folder: &Path) -> Result<()> {
        let manifest = self.manifest.clone().map_or_else(|| ecosystem.manifest_for(self.lock.as_deref()), Ok)?;
        fs::create_dir_all(folder)?;
        fs::write(folder.join(ecosystem.manifest()), manifest)?;
        for (name, content) in [(ecosystem.lock_file(), &self.lock), (PYTHON_VERSION_FILE, &self.python_version)] {
            content.iter().try_for_each(|content| fs::write(folder.join(name), content))?;
        }
        Ok(())
    }
}

pub async fn install(project: &Project, installation: Installation) -> Result<Value> {
    let Installation { ecosystem, specs, update, writes_receipt, bounds } = installation;
    let workbench = &project.workbench;
    let no_runs = project.lock_out_runs().await?;
    let inputs = Inputs::of(ecosystem, &project.open()?)?;
    if specs.is_empty() && inputs.manifest.is_none() && inputs.lock.is_none() {
        let name = &project.name;
        let manifest = ecosystem.manifest();
        let lock = ecosystem.lock_file();
        refuse!(InvalidArgument, "the project `{name}` has neither {manifest} nor {lock}; name packages in `deps`");
    }
    let staging = workbench.staging()?;
    let work = staging.path().join(&project.name);
    inputs.copy_to(ecosystem, &work)?;
    let setup = Setup {
        home: Some(project.records.join("installer-home")),
        env: installer::environment(workbench.posture(), inputs.manifest.as_deref()),
        ..Setup::new(&work, bounds)
    };
    let fence = Fence::start(workbench, setup).await?;
    let resolve = update || !specs.is_empty() || inputs.lock.is_none();
    let advice = match resolve {
        true => "check the packages' names and versions",
        false => "if the manifest was changed on purpose, pass `update`",
    };
    let installing = async {
        let manager = installer::version(&fence, ecosystem).await?;
        for argv in installer::steps(ecosystem, &specs, resolve, workbench.posture().install_scripts) {
            installer::succeed(&fence, &argv, Code::InstallFailed, advice).await?;
        }
        anyhow::Ok(manager)
    };
    let installed = tokio::time::timeout(bounds.timeout, installing).await.unwrap_or_else(|_| {
        let message =
            format!("installing took over {} s, and the project is as it was; try again", bounds.timeout.as_secs_f64());
        Err(Code::InstallFailed.error_with(message, json!({ "timed_out": true })))
    });
    let report = fence.report.clone();
    fence.stop().await;
    let manager = installed?;
    let runtime = finish_offline(workbench, ecosystem, &work, bounds).await?;

    let changing = project.lock_for_change().await?;
    let project = project.clone();
    blocking(move || {
        let _locks = (no_runs, changing);
        let made = Folder::open(&work)?;
        let receipt = Receipt::new(ecosystem, &made, Some(manager), runtime)?;
        if Inputs::of(ecosystem, &project.open()?)? != inputs {
            refuse!(Busy, "{} or {} changed during the install; call again", ecosystem.manifest(), ecosystem.lock_file());
        }
        move_into_project(&project, ecosystem, &made, &staging)?;
        if writes_receipt {
            record::write(&Receipt::path(&project, ecosystem), &receipt)?;
        }
        let result = json!({ "lock": receipt.summary(ecosystem), "lock_path": ecosystem.lock_file(), "lock_written": writes_receipt });
        Ok(merged(result, report))
    })
    .await
}

/// The steps that execute installed code, and so must be offline. Returns the runtime's version.
async fn finish_offline(workbench: &Workbench, ecosystem: Ecosystem, work: &Path, bounds: Bounds) -> Result<String> {
    let setup = Setup::new(work, Bounds { timeout: bounds.timeout, ..Bounds::offline(workbench.posture()) });
    let fence = Fence::start(workbench, setup).await?;
    let mut runtime = runtime_in(&fence, ecosystem, work).await;
    if runtime.is_ok() && ecosystem == Ecosystem::Python {
        runtime = installer::compile_bytecode(&fence).await.and(runtime);
    }
    fence.stop().await;
    runtime
}

fn move_into_project(project: &Project, ecosystem: Ecosystem, made: &Folder, staging: &Staging) -> Result<()> {
    let folder = project.open()?;
    let installed = ecosystem.installed_folder();
    let old = if folder.has_folder(installed) { quota::bytes_in(&folder.folder(installed)?)? } else { 0 };
    quota::check_size(project, quota::bytes_in(&folder)?.saturating_sub(old).saturating_add(quota::bytes_in(made)?))?;
    // npm makes no folder for no packages.
    let has_packages = optional(made.folder(installed))?.is_some();
    atomic::sync_tree(staging.path())?;
    if folder.stat(installed)?.is_some() {
        renameat(&folder.0, installed, CWD, staging.path().join(".replaced"))
            .with_context(|| format!("cannot replace {installed}"))?;
    }
    for name in has_packages.then_some(installed).into_iter().chain([ecosystem.lock_file(), ecosystem.manifest()]) {
        atomic::rename_at(&made.0, name, &folder.0, name)
            .with_context(|| format!("cannot put {name} in place; install again"))?;
    }
    Ok(())
}

/// Writes a receipt without installing. The manifest, lock file and packages must agree and include `specs`.
pub async fn lock(project: &Project, ecosystem: Ecosystem, specs: Vec<String>) -> Result<Value> {
    let no_runs = project.lock_out_runs().await?;
    let staging = project.workbench.staging()?;
    let inputs = Inputs::of(ecosystem, &project.open()?)?;
    let work = staging.path().join(&project.name);
    inputs.copy_to(ecosystem, &work)?;
    // This comes first, since the project's own programs can write to `work`.
    let manager =
        if inputs.lock.is_some() { Some(check_lock_file(&project.workbench, ecosystem, &work).await?) } else { None };
    let fence = inspection_fence(project, &work).await?;
    let runtime = runtime_in(&fence, ecosystem, &project.path).await;
    fence.stop().await;
    let runtime = runtime?;
    let project = project.clone();
    blocking(move || {
        let _held = (no_runs, staging);
        let receipt = Receipt::new(ecosystem, &project.open()?, manager, runtime)?;
        receipt.state.check_consistent(ecosystem)?;
        if let Some(spec) = specs.iter().find(|spec| !receipt.covers(spec)) {
            refuse!(
                LockMismatch,
                "`{spec}` is not among the project's packages; add it with code_project_deps_install"
            );
        }
        record::write(&Receipt::path(&project, ecosystem), &receipt)?;
        Ok(json!({ "lock": receipt.summary(ecosystem), "lock_path": inputs.lock.map(|_| ecosystem.lock_file()) }))
    })
    .await
}

/// Checks that the lock file in `work` matches the manifest. Returns the installer's version.
async fn check_lock_file(workbench: &Workbench, ecosystem: Ecosystem, work: &Path) -> Result<String> {
    let posture = workbench.posture();
    let setup = Setup { env: installer::environment(posture, None), ..Setup::new(work, Bounds::offline(posture)) };
    let fence = Fence::start(workbench, setup).await?;
    let argv = installer::check(ecosystem, posture.install_scripts);
    let checking = async {
        let advice = "the lock file does not suit the manifest, so call code_project_deps_install with `update`";
        installer::succeed(&fence, &argv, Code::LockMismatch, advice).await?;
        installer::version(&fence, ecosystem).await
    };
    let manager = checking.await;
    fence.stop().await;
    manager
}
