//! Opens the root of each area (the workdir, a mount or the project), and enforces hidden and read-only paths.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use cap_std::ambient_authority;
use cap_std::fs::Dir;
use napbox_base::{ErrorKind, OWN_FOLDER, SKILLS_FOLDER};
use napbox_protect::is_protected;
use napbox_sandbox::backend::view::Origin;
use napbox_sandbox::backend::{Grant, View};
use napbox_sandbox::protection::policy_of;

use super::layout::{Area, WorkspacePath};
use super::walk::open_folder;
use super::{HostFiles, failure};

const PROTECTED: &str = "a protected file is there, which programs on the host obey; see `unprotected`";

impl HostFiles {
    /// Opens the root of the area that contains `located`.
    pub(super) fn open_top(&self, located: &WorkspacePath) -> Result<Dir> {
        let opened = match self.grant(located)? {
            None => self.open_workdir(),
            Some(_) if self.is_hidden(located)? => Err(io::ErrorKind::NotFound.into()),
            // Follow no symlinks: a mount may be inside the project, where the sandbox can replace it with one.
            Some(grant) => Dir::open_ambient_dir("/", ambient_authority())
                .and_then(|root| grant.source.iter().skip(1).try_fold(root, |folder, name| open_folder(&folder, name))),
        };
        opened.map_err(failure("reach", located))
    }

    /// `located` with its links resolved, and its path on this host.
    pub fn place_of(&self, located: &WorkspacePath) -> Result<(WorkspacePath, PathBuf)> {
        let located = self.resolve(located)?;
        self.open_top(&located)?;
        let top = self.grant(&located)?.map_or(&self.spec.workdir, |grant| &grant.source);
        let place = top.iter().chain(&located.inner).collect();
        Ok((located, place))
    }

    pub(super) fn open_workdir(&self) -> io::Result<Dir> {
        let workdir = &self.spec.workdir;
        // A command may have removed the owner's permissions.
        if fs::metadata(workdir)?.permissions().mode() & 0o700 != 0o700 {
            fs::set_permissions(workdir, Permissions::from_mode(0o700))?;
        }
        Dir::open_ambient_dir(workdir, ambient_authority())
    }

    /// Covers `hide` and the state directory, which holds all workspaces' secrets and may be in a mount or project.
    pub(super) fn is_hidden(&self, located: &WorkspacePath) -> Result<bool> {
        let Some(grant) = self.grant(located)? else { return Ok(false) };
        let path = grant.source.join(&located.inner);
        Ok(self.hidden_in(grant)?.any(|hidden| path.starts_with(hidden)))
    }

    pub(super) fn refuse_partly_hidden(&self, folder: &WorkspacePath) -> Result<()> {
        let Some(grant) = self.grant(folder)? else { return Ok(()) };
        let path = grant.source.join(&folder.inner);
        if self.hidden_in(grant)?.any(|hidden| hidden.starts_with(&path)) {
            return refuse("read all of", folder, "napbox's state or a path in `hide` is there; name a folder in it");
        }
        Ok(())
    }

    fn hidden_in(&self, grant: &Grant) -> Result<impl Iterator<Item = &PathBuf>> {
        let view = self.view()?;
        Ok(view.hidden.iter().chain([&view.state_dir]).filter(|hidden| hidden.starts_with(&grant.source)))
    }

    pub(super) fn refuse_upload(&self, located: &WorkspacePath) -> Result<()> {
        if located.is_top() {
            return Err(failure("write", located)(io::ErrorKind::IsADirectory.into()));
        }
        if located.is_in(OWN_FOLDER) {
            return refuse("write", located, &format!("{OWN_FOLDER} is napbox's own folder; choose another"));
        }
        self.refuse_change("write", located)
    }

    pub fn refuse_deletion(&self, located: &WorkspacePath) -> Result<()> {
        if located.is_top() {
            return refuse("delete", located, "it is the workdir, a mount or the project; name what is in it");
        }
        self.refuse_change("delete", located)
    }

    fn refuse_change(&self, verb: &str, located: &WorkspacePath) -> Result<()> {
        if located.is_in(SKILLS_FOLDER) {
            return refuse(verb, located, "that folder holds the skills; add or remove a skill instead");
        }
        let Some(grant) = self.grant(located)? else { return Ok(()) };
        if !grant.writable {
            return refuse(verb, located, "its mount is read-only; choose another folder");
        }
        let path = grant.source.join(&located.inner);
        if self.guarded_paths(grant)?.any(|guarded| path.starts_with(guarded) || guarded.starts_with(&path)) {
            return refuse(verb, located, "napbox's state, or a path in `read_only` or `hide`, is there");
        }
        if is_protected(&policy_of(&self.spec, ""), &path) {
            return refuse(verb, located, PROTECTED);
        }
        Ok(())
    }

    /// Why the real `path`, outside the areas, must not be read or changed. The sandbox may see it at that host path.
    pub fn objection_elsewhere(&self, path: &Path, is_change: bool) -> Result<Option<&'static str>> {
        let view = self.view()?;
        let shared = view.grants.iter().filter(|grant| grant.origin != Origin::System).map(|grant| &grant.source);
        let workdir = PathBuf::from(self.layout.sandbox_path("".as_ref()));
        Ok(if view.hidden.iter().any(|hidden| path.starts_with(hidden)) {
            Some("a path in `hide` is there")
        } else if !is_change {
            None
        } else if shared.chain(&view.hidden).chain([&view.state_dir, &workdir]).any(|top| top.starts_with(path)) {
            Some("the workdir or a folder of the host is there; name what is in it")
        } else {
            is_protected(&policy_of(&self.spec, ""), path).then_some(PROTECTED)
        })
    }

    /// The real paths beneath a writable `grant` that the sandbox cannot change either.
    fn guarded_paths(&self, grant: &Grant) -> Result<impl Iterator<Item = &PathBuf>> {
        let read_only = self.view()?.grants.iter().filter(|other| other.origin == Origin::ReadOnly);
        let read_only = read_only.filter(|_| grant.origin == Origin::Project).map(|other| &other.source);
        Ok(read_only.filter(|path| path.starts_with(&grant.source)).chain(self.hidden_in(grant)?))
    }

    /// `None` for the workdir.
    fn grant(&self, located: &WorkspacePath) -> Result<Option<&Grant>> {
        let origin = match &located.area {
            Area::Workdir => return Ok(None),
            Area::Mount(name) => Origin::Mount(name.clone()),
            Area::Project => Origin::Project,
        };
        let grant = self.view()?.grants.iter().find(|grant| grant.origin == origin);
        grant.map(Some).with_context(|| format!("the sandbox is not given {}", located.name()))
    }

    fn view(&self) -> Result<&View> {
        match self.view.get() {
            Some(view) => Ok(view),
            None => View::new(&self.spec).map(|view| self.view.get_or_init(|| view)),
        }
    }
}

fn refuse(verb: &str, located: &WorkspacePath, cause: &str) -> Result<()> {
    let refusal = ErrorKind::Invalid.error(format!("cannot {verb} {:?}: {cause}", located.name()));
    bail!(refusal.like(io::ErrorKind::PermissionDenied))
}
