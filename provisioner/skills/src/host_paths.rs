//! Follows the operator's links to skills, but none that the sandbox could have made to reach the rest of the host.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use napbox_shared::{MAX_LINKS, Resolved, Symlink, resolve};

use crate::SkillFolder;
use crate::folder::{OPEN_FLAGS, Origin, open_beneath};

pub struct HostPaths {
    /// The project and the writable mounts: canonical, outermost first.
    writable: Vec<PathBuf>,
    /// Canonical. A sandbox can write only its own folders in it, even if it lies in a writable folder.
    state_dir: Option<PathBuf>,
    /// Canonical. No skill may contain one of these, or be inside one.
    hidden: Vec<PathBuf>,
}

impl HostPaths {
    pub fn new(writable: &[PathBuf], state_dir: Option<&Path>, hidden: &[PathBuf]) -> Self {
        let mut writable: Vec<_> = writable.iter().map(|path| without_links(path)).collect();
        writable.sort();
        let hidden = hidden.iter().map(|path| without_links(path)).collect();
        Self { writable, state_dir: state_dir.map(without_links), hidden }
    }

    /// `path` without links.
    pub fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        let Resolved { real: resolved, links } = resolve(&std::path::absolute(path)?);
        if fs::symlink_metadata(&resolved)?.is_symlink() || links.len() == MAX_LINKS {
            return Err(io::Error::other("its links form a loop"));
        }
        let is_writable = |link: &Symlink| self.split(&link.location).is_some() || self.is_state(&link.location);
        if links.iter().any(is_writable) && (self.split(&resolved).is_none() || self.is_state(&resolved)) {
            return Err(io::Error::other(format!(
                "it is a link out of a folder that the sandbox can write; if you trust {}, name it with --skills",
                resolved.display()
            )));
        }
        Ok(resolved)
    }

    /// The skill at a resolved path, or `None` if that folder has no manifest.
    pub fn open_skill(&self, resolved: &Path) -> io::Result<Option<SkillFolder>> {
        let follow = |name: &_| self.open(&self.resolve(&resolved.join(name))?);
        let skill = SkillFolder::new(Dir::from_std_file(self.open(resolved)?), Origin::Source, follow)?;
        match self.hidden.iter().find(|hidden| skill.is_some() && hidden.starts_with(resolved)) {
            Some(hidden) => Err(hidden_error(hidden)),
            None => Ok(skill),
        }
    }

    /// As [`open_skill`](Self::open_skill), with links to the rest of its collection followed.
    pub fn open_source(self: &Arc<Self>, resolved: &Path, collection: Option<&Path>) -> Option<SkillFolder> {
        let mut folder = self.open_skill(resolved).ok()??;
        if let Some(collection) = collection.map(Path::to_owned) {
            let (host, own) = (self.clone(), resolved.to_owned());
            folder.follow_link = Some(Box::new(move |path| {
                let target = host.resolve(&own.join(path))?;
                // Hidden files beside skills are a repository's own, such as its .git and its .env.
                let is_plain = |inner: &Path| inner.iter().all(|name| !name.as_encoded_bytes().starts_with(b"."));
                let is_foreign = || target.ancestors().take_while(|above| *above != collection).any(is_repository);
                // A link to `..` would show everything beside the skill.
                let mut steps = path.ancestors().filter(|step| step.file_name().is_some());
                let leads_up = steps.any(|step| host.resolve(&own.join(step)).is_ok_and(|it| own.starts_with(it)));
                match target.strip_prefix(&collection).is_ok_and(is_plain) && !leads_up && !is_foreign() {
                    true => host.open_shared(&target, &collection),
                    false => Err(io::ErrorKind::PermissionDenied.into()),
                }
            }));
        }
        Some(folder)
    }

    /// Opens what skills share in `collection`, unless all of it would show too much.
    pub fn open_shared(&self, resolved: &Path, collection: &Path) -> io::Result<File> {
        let state_dir = self.state_dir.iter().filter(|state_dir| !collection.starts_with(state_dir));
        match self.hidden.iter().chain(state_dir).find(|it| it.starts_with(resolved) || resolved.starts_with(it)) {
            Some(hidden) => Err(hidden_error(hidden)),
            None => self.open(resolved),
        }
    }

    pub fn is_writable(&self, resolved: &Path) -> bool {
        self.split(resolved).is_some()
    }

    /// Stays beneath a writable folder, where a link may have appeared since the path was resolved.
    pub fn open(&self, resolved: &Path) -> io::Result<File> {
        if let Some(hidden) = self.hidden.iter().find(|hidden| resolved.starts_with(hidden)) {
            return Err(hidden_error(hidden));
        }
        match self.split(resolved) {
            Some((root, rest)) => {
                open_beneath(&Dir::open_ambient_dir(root, ambient_authority())?, &Path::new(".").join(rest))
            }
            None => File::options().read(true).custom_flags(OPEN_FLAGS).open(resolved),
        }
    }

    fn is_state(&self, path: &Path) -> bool {
        self.state_dir.as_ref().is_some_and(|state_dir| path.starts_with(state_dir))
    }

    fn split<'a>(&self, path: &'a Path) -> Option<(&Path, &'a Path)> {
        self.writable.iter().find_map(|root| Some((root.as_path(), path.strip_prefix(root).ok()?)))
    }
}

fn hidden_error(path: &Path) -> io::Error {
    io::Error::other(format!("it would show {}, which is in `hide`; keep the two apart", path.display()))
}

/// The end of `path` need not exist yet.
fn without_links(path: &Path) -> PathBuf {
    let resolved = |start: &Path| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?));
    path.ancestors().find_map(resolved).unwrap_or_else(|| path.into())
}

pub fn is_repository(folder: &Path) -> bool {
    folder.join(".git").symlink_metadata().is_ok()
}
