//! Dependencies, through each ecosystem's own installer and lock file. A receipt says what was installed from them.

mod install;
mod installer;
mod inventory;
mod node;
mod python;
mod receipt;
mod verdict;
mod wanted;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use napbox_config::Runtime;

use crate::Folder;
pub use install::{Installation, install, lock};
pub use inventory::Inventory;
pub use receipt::{Receipt, runtime_in};
pub use verdict::{LockMode, check_receipt, verify};
pub use wanted::Wanted;

const MAX_FILE_BYTES: u64 = 32 << 20;

/// By package. A lock can hold several versions of one, for different platforms.
type Versions = BTreeMap<String, BTreeSet<String>>;

#[derive(Default)]
struct Locked {
    versions: Versions,
    /// The packages that every platform installs.
    required: BTreeSet<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Ecosystem {
    Python,
    Node,
}

impl Ecosystem {
    pub const ALL: [Self; 2] = [Self::Python, Self::Node];

    pub fn of(runtime: Runtime) -> Option<Self> {
        Self::ALL.into_iter().find(|ecosystem| ecosystem.runtime() == runtime)
    }

    fn pick<T>(self, python: T, node: T) -> T {
        if self == Self::Python { python } else { node }
    }

    pub fn runtime(self) -> Runtime {
        self.pick(Runtime::PYTHON, Runtime::NODE)
    }

    /// Its key in `deps`.
    pub fn key(self) -> &'static str {
        self.pick("python", "npm")
    }

    fn manager(self) -> &'static str {
        self.pick("uv", "npm")
    }

    fn manifest(self) -> &'static str {
        self.pick("pyproject.toml", "package.json")
    }

    pub fn lock_file(self) -> &'static str {
        self.pick("uv.lock", "package-lock.json")
    }

    pub fn installed_folder(self) -> &'static str {
        self.pick(".venv", "node_modules")
    }

    /// `path` is relative to the project's root.
    pub fn is_installed_folder(path: &Path) -> bool {
        Self::ALL.iter().any(|ecosystem| path == Path::new(ecosystem.installed_folder()))
    }

    /// The ecosystems whose manifest or lock file is in `project`.
    pub fn used_in(project: &Folder) -> Vec<Self> {
        let has = |file| matches!(project.stat(file), Ok(Some(_)));
        Self::ALL.into_iter().filter(|ecosystem| has(ecosystem.manifest()) || has(ecosystem.lock_file())).collect()
    }

    /// Where the packages of the project at `path` put their commands.
    pub fn program_folders(path: &Path, project: &Folder) -> Vec<PathBuf> {
        let folders = [".venv/bin", "node_modules/.bin"].into_iter();
        folders.filter(|folder| project.has_folder(folder)).map(|folder| path.join(folder)).collect()
    }

    /// The program that runs the project at `path` with its dependencies.
    pub fn interpreter(self, path: &Path, project: &Folder) -> String {
        match self {
            Self::Python if project.has_folder(".venv") => path.join(".venv/bin/python").display().to_string(),
            _ => self.runtime().command[0].into(),
        }
    }

    /// The requirements in a manifest, one string each.
    fn declared(self, manifest: &str) -> Result<BTreeSet<String>> {
        let declared = if self == Self::Python { python::declared(manifest) } else { node::declared(manifest) };
        declared.with_context(|| format!("cannot read {}", self.manifest()))
    }

    fn locked(self, lock: &str) -> Result<Locked> {
        let locked = if self == Self::Python { python::locked(lock) } else { node::locked(lock) };
        locked.with_context(|| format!("cannot read {}", self.lock_file()))
    }

    fn installed(self, project: &Folder) -> Result<Versions> {
        let installed = if self == Self::Python { python::installed(project) } else { node::installed(project) };
        installed.with_context(|| format!("cannot read {}", self.installed_folder()))
    }

    /// Rebuilds enough of a manifest from `lock` to install it. Without a lock file, the manifest is empty.
    fn manifest_for(self, lock: Option<&str>) -> Result<String> {
        let manifest = if self == Self::Python { python::manifest_for(lock) } else { node::manifest_for(lock) };
        manifest.with_context(|| format!("cannot tell {} from {}; write it", self.manifest(), self.lock_file()))
    }
}

fn text_of(project: &Folder, file: impl AsRef<Path>) -> Result<Option<String>> {
    let Some(bytes) = project.read(&file, MAX_FILE_BYTES)? else { return Ok(None) };
    String::from_utf8(bytes).map(Some).with_context(|| format!("{} is not UTF-8", file.as_ref().display()))
}

/// The subfolders of `parent`, without symlinks. `parent` need not exist.
fn folders_in(project: &Folder, parent: &str) -> Result<Vec<String>> {
    let mut names = Vec::new();
    if let Some(folder) = crate::refusal::optional(project.folder(parent))? {
        folder.walk(&mut |found| {
            names.extend(found.path.to_str().filter(|_| found.kind().is_dir()).map(str::to_owned));
            Ok(false)
        })?;
    }
    Ok(names)
}
