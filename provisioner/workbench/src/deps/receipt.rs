//! A receipt records what was installed, from which lock file and for which runtime. No run can write to it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use napbox_shared::sha256_hex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Ecosystem, Inventory, Locked, Versions, text_of};
use crate::refusal::{optional, refuse};
use crate::{Fence, Folder, Project, record};

#[derive(Serialize, Deserialize)]
pub struct Receipt {
    pub created_at: String,
    /// The installer and its version; `None` for a project without dependencies.
    pub manager: Option<String>,
    pub runtime: String,
    pub state: State,
    pub files: Inventory,
}

/// What a project's manifest, lock file and installed packages say.
#[derive(Serialize, Deserialize)]
pub struct State {
    pub declared: BTreeSet<String>,
    pub locked: Versions,
    pub installed: Versions,
    pub manifest_sha256: Option<String>,
    pub lock_sha256: Option<String>,
    #[serde(skip)]
    required: BTreeSet<String>,
}

impl State {
    pub fn of(ecosystem: Ecosystem, project: &Folder) -> Result<Self> {
        let manifest = text_of(project, ecosystem.manifest())?;
        let lock = text_of(project, ecosystem.lock_file())?;
        let Locked { versions, required } =
            lock.as_ref().map(|lock| ecosystem.locked(lock)).transpose()?.unwrap_or_default();
        Ok(Self {
            declared: manifest.as_ref().map(|manifest| ecosystem.declared(manifest)).transpose()?.unwrap_or_default(),
            locked: versions,
            installed: ecosystem.installed(project)?,
            manifest_sha256: manifest.map(sha256_hex),
            lock_sha256: lock.map(sha256_hex),
            required,
        })
    }

    /// A receipt must not vouch for packages that the lock file does not name.
    pub fn check_consistent(&self, ecosystem: Ecosystem) -> Result<()> {
        let is_locked =
            |name, versions: &BTreeSet<_>| self.locked.get(name).is_some_and(|locked| versions.is_subset(locked));
        let foreign =
            self.installed.iter().filter(|(name, versions)| !is_locked(*name, versions)).map(|(name, _)| name);
        let missing = self.required.iter().filter(|name| !self.installed.contains_key(*name));
        let unlocked = self.declared.iter().filter(|_| self.lock_sha256.is_none());
        let names: Vec<&str> = foreign.chain(missing).chain(unlocked).take(20).map(String::as_str).collect();
        if !names.is_empty() {
            refuse!(
                LockMismatch,
                "{} and what is installed disagree on {}; code_project_deps_install brings them together",
                ecosystem.lock_file(),
                names.join(", ")
            );
        }
        Ok(())
    }
}

impl Receipt {
    /// This blocks.
    pub fn new(ecosystem: Ecosystem, project: &Folder, manager: Option<String>, runtime: String) -> Result<Self> {
        let state = State::of(ecosystem, project)?;
        let files = installed_files(ecosystem, project, &Inventory::default())?;
        Ok(Self { created_at: record::now(), manager, runtime, state, files })
    }

    pub fn path(project: &Project, ecosystem: Ecosystem) -> PathBuf {
        project.records.join(format!("{}-receipt.json", ecosystem.runtime().name))
    }

    pub fn read(project: &Project, ecosystem: Ecosystem) -> Result<Option<Self>> {
        record::read(&Self::path(project, ecosystem))
    }

    /// Whether `spec` is in the manifest verbatim, or names an installed package or exact version.
    pub fn covers(&self, spec: &str) -> bool {
        let is = |text: &str| text.eq_ignore_ascii_case(&spec.replace(' ', ""));
        let is_installed = |(name, versions): (&String, &BTreeSet<String>)| {
            is(name)
                || versions.iter().any(|version| is(&format!("{name}=={version}")) || is(&format!("{name}@{version}")))
        };
        self.state.declared.iter().any(|line| is(&line.replace(' ', "")))
            || self.state.installed.iter().any(is_installed)
    }

    pub fn summary(&self, ecosystem: Ecosystem) -> Value {
        let resolved = self.state.installed.iter().map(|(name, versions)| (name.clone(), listed(versions)));
        json!({
            "lang": ecosystem.runtime().name,
            "created_at": self.created_at,
            "manager": self.manager,
            "runtime": self.runtime,
            "requested": self.state.declared,
            "resolved": resolved.collect::<Value>(),
            "manifest_sha256": self.state.manifest_sha256,
            "lock_sha256": self.state.lock_sha256,
            "installed_sha256": self.files.sha256(),
        })
    }
}

pub fn listed(versions: &BTreeSet<String>) -> String {
    versions.iter().map(String::as_str).collect::<Vec<_>>().join(", ")
}

pub fn installed_files(ecosystem: Ecosystem, project: &Folder, earlier: &Inventory) -> Result<Inventory> {
    let folder = optional(project.folder(ecosystem.installed_folder()))?;
    folder.map_or_else(|| Ok(Inventory::default()), |folder| Inventory::of(&folder, earlier))
}

/// The version and build of the interpreter for the project at `path`. The project chooses that program, so it runs in
/// the fence.
pub async fn runtime_in(fence: &Fence, ecosystem: Ecosystem, path: &Path) -> Result<String> {
    let interpreter = ecosystem.interpreter(path, &Folder::open(path)?);
    let answer = fence.run_command(&[&interpreter, ecosystem.pick("-VV", "--version")]).await?;
    if answer.exit_code != Some(0) {
        refuse!(Unavailable, "`{interpreter}` does not start in the fence: {}", answer.stderr.trim());
    }
    Ok(format!("{}{} on {}", ecosystem.pick("", "Node "), answer.stdout.trim(), std::env::consts::ARCH))
}
