//! Which host paths appear where in a sandbox that has a root of its own.

use std::path::{Path, PathBuf};

use crate::backend::view::{Origin, View, resolve};

pub const WORKDIR: &str = "/workspace";
pub const HOME: &str = "/home/agent";
pub const GATEWAY_DIR: &str = "/.napbox/bin";
pub const GATEWAY: &str = "/.napbox/bin/napbox-gateway";
pub const HOSTNAME: &str = "napbox";

/// `preferred`, unless a host path that the sandbox sees lies in it or above it.
pub fn place(view: &View, preferred: &str) -> PathBuf {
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

/// What lies at one path.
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
    /// The usual harmless ones.
    Devices,
    /// The host's own at this path.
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

    pub fn link(&mut self, location: &Path, target: &Path) {
        self.make(Step::Link(target.into()), location);
    }

    /// Makes a mount read-only once the mount points in it exist.
    pub fn seal(&mut self, destination: impl Into<PathBuf>) {
        self.sealed.push(destination.into());
    }

    /// Adds what `view` grants, less the state directory. Returns the `protected` files that stay changeable.
    pub fn show(&mut self, view: &View, workdir: &Path, protected: &[PathBuf]) -> Vec<PathBuf> {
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

        let (mut exposed, mut read_only) = (Vec::new(), Vec::new());
        for file in protected {
            let resolved = resolve(file);
            // Binding over a file that does not exist would leave one in the user's folder.
            let is_bindable = resolved.real.is_file() && !resolved.real.starts_with(&view.state_dir);
            let is_writable = view.writable_grant_of(&resolved.real).is_some();
            if view.writable_link_of(&resolved).is_some() || (is_writable && !is_bindable) {
                exposed.push(file.clone());
            } else if is_writable {
                read_only.push(resolved.real);
            }
        }

        for (grant, destination) in grants() {
            let is_covered = |path: &Path| {
                destinations.iter().any(|other| path.starts_with(other) && !destination.starts_with(other))
            };
            for path in read_only.iter().chain([&view.state_dir]) {
                let Ok(relative) = path.strip_prefix(&grant.source) else { continue };
                // A mount point cannot be renamed, so nothing else can take the place of a folder above the path.
                for folder in relative.ancestors().skip(1).filter(|folder| folder.parent().is_some()) {
                    let inside = destination.join(folder);
                    if grant.writable && !is_covered(&inside) {
                        self.bind(&grant.source.join(folder), &inside, true);
                    }
                }
                let inside: PathBuf = destination.join(relative).components().collect();
                if *path == view.state_dir {
                    self.make(Step::Empty, &inside);
                    self.seal(inside);
                } else {
                    self.bind(path, &inside, false);
                }
            }
        }
        exposed
    }

    /// The steps in the order in which to take them, and the paths to seal afterwards.
    pub fn into_steps(mut self) -> (Vec<(PathBuf, Step)>, Vec<PathBuf>) {
        self.steps.sort_by_key(|(destination, _)| destination.components().count());
        (self.steps, self.sealed)
    }
}
