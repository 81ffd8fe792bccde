//! Which host paths appear where in a sandbox that has a root of its own.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::backend::view::Origin;
use crate::backend::{Spec, View};

pub const WORKDIR: &str = "/workspace";
pub const HOME: &str = "/home/agent";
pub const GATEWAY_DIR: &str = "/.napbox/bin";
pub const GATEWAY: &str = "/.napbox/bin/napbox-gateway";
pub const PREPARED_DIR: &str = "/.napbox/prepared";
/// In that. It is the same for every build, so that links to it outlast one.
pub const PREPARED_NAME: &str = "napbox-prepared-environment";
pub const HOSTNAME: &str = "napbox";

/// `preferred`, unless a host path that the sandbox sees lies in it or above it.
pub fn free_path(view: &View, preferred: &str) -> PathBuf {
    let at_host_paths = view.grants.iter().filter(|grant| !matches!(grant.origin, Origin::Mount(_)));
    let mut taken = at_host_paths.map(|grant| &grant.source).chain(view.links.iter().map(|link| &link.location));
    let is_taken = taken.any(|path| path.starts_with(preferred) || Path::new(preferred).starts_with(path));
    if is_taken { format!("/.napbox{preferred}").into() } else { preferred.into() }
}

/// Steps may be added in any order. Of two at one destination the later lies on top.
#[derive(Default)]
pub struct Layout {
    steps: Vec<(PathBuf, Step)>,
    sealed: Vec<PathBuf>,
}

/// What is mounted at one path.
#[derive(PartialEq)]
pub enum Step {
    Bind {
        source: PathBuf,
        writable: bool,
    },
    Link(PathBuf),
    /// An empty folder in memory.
    Empty,
    Processes,
    /// The usual harmless devices.
    Devices,
    /// The host's device at this path.
    Device,
}

impl Layout {
    pub fn make(&mut self, step: Step, destination: impl Into<PathBuf>) {
        let step = (destination.into(), step);
        if !self.steps.contains(&step) {
            self.steps.push(step);
        }
    }

    pub fn bind(&mut self, source: &Path, destination: &Path, writable: bool) {
        self.make(Step::Bind { source: source.into(), writable }, destination);
    }

    /// Adds the prepared environment of `spec`, if it has one.
    pub fn bind_prepared(&mut self, spec: &Spec) {
        if let Some(folder) = &spec.prepared {
            self.bind(folder, &Path::new(PREPARED_DIR).join(PREPARED_NAME), false);
        }
    }

    pub fn link(&mut self, location: &Path, target: &Path) {
        self.make(Step::Link(target.into()), location);
    }

    /// Makes a mount read-only once the mount points in it exist.
    pub fn seal(&mut self, destination: impl Into<PathBuf>) {
        self.sealed.push(destination.into());
    }

    /// Adds what `view` grants, less what it hides, with the sealed folders of `spec` read-only.
    pub fn show(&mut self, view: &View, workdir: &Path, spec: &Spec) -> Result<()> {
        let destinations: Vec<PathBuf> = (view.grants.iter())
            .map(|grant| match &grant.origin {
                Origin::Mount(name) => workdir.join(name),
                _ => grant.source.clone(),
            })
            .collect();
        let grants = || view.grants.iter().zip(&destinations);
        for (grant, destination) in grants() {
            self.bind(&grant.source, destination, grant.writable);
        }
        for link in view.links.iter().filter(|link| !view.shows(&link.location)) {
            self.link(&link.location, &link.target);
        }

        // Mounting over a missing path would create a mount point in the user's folder.
        let mut hidden: Vec<_> = view.hidden.iter().filter(|path| path.exists()).chain([&view.state_dir]).collect();
        hidden.sort();
        hidden.dedup_by(|inner, outer| inner.starts_with(outer));
        for (grant, destination) in grants() {
            let is_covered = |path: &Path| {
                destinations.iter().any(|other| path.starts_with(other) && !destination.starts_with(other))
            };
            for folder in spec.sealed.iter().filter(|_| grant.writable) {
                if let Ok(relative) = folder.strip_prefix(&grant.source) {
                    self.bind(folder, &destination.join(relative), false);
                }
            }
            for path in &hidden {
                let Ok(relative) = path.strip_prefix(&grant.source) else { continue };
                // A mount point cannot be renamed, so nothing else can take the place of a folder above the path.
                for folder in relative.ancestors().skip(1).filter(|folder| folder.parent().is_some()) {
                    let inside = destination.join(folder);
                    let source = grant.source.join(folder);
                    if grant.writable && !is_covered(&inside) && !spec.sealed.iter().any(|it| source.starts_with(it)) {
                        self.bind(&source, &inside, true);
                    }
                }
                let inside: PathBuf = destination.join(relative).components().collect();
                if **path == view.state_dir || path.is_dir() {
                    self.make(Step::Empty, &inside);
                    self.seal(inside);
                } else {
                    self.bind(&unreadable_file(&view.state_dir)?, &inside, false);
                }
            }
        }
        Ok(())
    }

    /// The steps in the order in which to take them, and the paths to seal afterwards.
    pub fn into_steps(mut self) -> (Vec<(PathBuf, Step)>, Vec<PathBuf>) {
        self.steps.sort_by_key(|(destination, _)| destination.components().count());
        (self.steps, self.sealed)
    }
}

/// The file to mount over a hidden one. A readable empty file might be committed in place of the real one.
fn unreadable_file(state_dir: &Path) -> Result<PathBuf> {
    let path = state_dir.join("unreadable");
    match File::options().write(true).create_new(true).mode(0o000).open(&path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => Ok(path),
    }
    .with_context(|| format!("cannot write to {}", state_dir.display()))
}
