//! Which files a sandbox or a repository could have written.

use std::path::{Path, PathBuf};

use anyhow::Result;
use napbox_base::replace_file;
use napbox_shared::{resolve, without_dots};

use super::records::{FOLDER, Record, digest_of};
use crate::sandbox::mounts;
use crate::{SandboxConfig, Sources};

#[derive(Clone)]
pub struct SandboxReach {
    /// The writable folders that this configuration gives a sandbox, or asks to.
    folders: Vec<PathBuf>,
    /// These record the folders that earlier sandboxes could write, since a file could simply stop naming one.
    state_dirs: Vec<PathBuf>,
    project: Option<PathBuf>,
    hidden: Vec<PathBuf>,
}

impl SandboxReach {
    /// Built from settings that are not yet validated or approved.
    pub fn as_written(unreviewed: &Sources, state_dirs: &[PathBuf]) -> Self {
        let named = ["sandbox.project", "sandbox.writable"].into_iter().flat_map(|key| unreviewed.each_as_written(key));
        let mounts = unreviewed.each_as_written("sandbox.mounts").into_iter().filter_map(|it| mounts::path(&it).ok());
        let writable = named
            .filter_map(|it| it.path().ok())
            .chain(mounts.filter_map(|(path, is_writable)| is_writable.then_some(path)));
        let folders = writable.map(|path| resolve(&path).real).collect();
        let mut reach = Self { folders, state_dirs: Vec::new(), project: None, hidden: Vec::new() };
        state_dirs.iter().rev().for_each(|dir| reach.add_state_dir(dir));
        reach
    }

    /// `own_folder` counts as writable: whoever wrote an untrusted file could have written its neighbours.
    pub fn extend(&mut self, sandbox: &SandboxConfig, state_dir: &Path, own_folder: Option<&Path>) {
        self.folders.extend(sandbox.writable_folders().cloned().chain(own_folder.map(Into::into)));
        self.add_state_dir(state_dir);
        self.project = sandbox.project.clone();
        self.hidden = sandbox.hide.iter().map(|path| resolve(path).real).collect();
    }

    fn add_state_dir(&mut self, dir: &Path) {
        self.state_dirs.retain(|known| known != dir);
        self.state_dirs.insert(0, dir.into());
        self.folders.push(resolve(dir).real.join("workspaces"));
    }

    /// The one in use first.
    pub fn state_dirs(&self) -> &[PathBuf] {
        &self.state_dirs
    }

    /// Whether the sandbox can read the real path `path` anyway.
    pub fn is_visible(&self, path: &Path) -> bool {
        self.project.as_ref().is_some_and(|project| path.starts_with(project))
            && !self.hidden.iter().chain(&self.state_dirs).any(|hidden| path.starts_with(resolve(hidden).real))
    }

    /// The path under which `file`'s approvals are stored, or `None` if the file is trusted.
    ///
    /// No link that a sandbox can change is followed for it, so a sandbox cannot give the file another's approvals.
    pub fn untrusted_name(&self, file: &Path) -> Option<PathBuf> {
        let mut from_the_top: Vec<_> = file.ancestors().skip(1).collect();
        from_the_top.reverse();
        let beneath = from_the_top.into_iter().find_map(|folder| {
            let real = resolve(folder).real;
            self.is_writable(&real).then(|| without_dots(&real.join(file.strip_prefix(folder).unwrap_or(file))))
        });
        let name = with_real_folder(file);
        // Earlier releases kept a record here while a sandbox could change the file, and after it had.
        let was_changed = |dir: &PathBuf| dir.join("approvals").join(digest_of(file)).exists();
        let is_recorded = || {
            Record::read(&Record::paths_of(&name, &self.state_dirs)).map_or(true, |record| record.is_whole)
                || self.state_dirs.iter().any(was_changed)
        };
        beneath
            .or_else(|| resolve(file).route().find(|step| self.is_writable(step)).cloned())
            .or_else(|| is_recorded().then(|| name.clone()))
    }

    fn is_writable(&self, real: &Path) -> bool {
        let is_marked = |dir: PathBuf| dir.exists() && real.ancestors().any(|it| dir.join(digest_of(it)).exists());
        self.folders.iter().any(|it| real.starts_with(it)) || self.state_dirs.iter().any(|dir| is_marked(marks_in(dir)))
    }
}

/// Permanently records that a sandbox could write `folder`.
pub fn mark(state_dir: &Path, folder: &Path) -> Result<()> {
    let path = marks_in(state_dir).join(digest_of(folder));
    if path.exists() { Ok(()) } else { replace_file(&path, folder.as_os_str().as_encoded_bytes()) }
}

pub fn with_real_folder(file: &Path) -> PathBuf {
    resolve(file.parent().unwrap_or(file)).real.join(file.file_name().unwrap_or_default())
}

fn marks_in(state_dir: &Path) -> PathBuf {
    state_dir.join(FOLDER).join("folders")
}
