//! The sandbox's file tree, as arguments for bwrap.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::backend::view::{Origin, View, resolve};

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
    steps: Vec<Step>,
    sealed: Vec<PathBuf>,
}

#[derive(PartialEq)]
struct Step {
    option: &'static str,
    source: Option<PathBuf>,
    destination: PathBuf,
}

impl Layout {
    pub fn make(&mut self, option: &'static str, destination: impl Into<PathBuf>) {
        self.add(Step { option, source: None, destination: destination.into() });
    }

    pub fn bind(&mut self, source: &Path, destination: &Path, writable: bool) {
        let option = if writable { "--bind" } else { "--ro-bind" };
        self.add(Step { option, source: Some(source.into()), destination: destination.into() });
    }

    pub fn bind_device(&mut self, device: &Path) {
        self.add(Step { option: "--dev-bind", source: Some(device.into()), destination: device.into() });
    }

    pub fn link(&mut self, location: &Path, target: &Path) {
        self.add(Step { option: "--symlink", source: Some(target.into()), destination: location.into() });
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
                    self.make("--tmpfs", &inside);
                    self.seal(inside);
                } else {
                    self.bind(path, &inside, false);
                }
            }
        }
        exposed
    }

    pub fn into_arguments(mut self) -> Vec<OsString> {
        self.steps.sort_by_key(|step| step.destination.components().count());
        let mut arguments = Vec::new();
        for Step { option, source, destination } in self.steps {
            arguments.push(option.into());
            arguments.extend(source.into_iter().chain([destination]).map(OsString::from));
        }
        for destination in self.sealed.into_iter().chain(["/".into()]) {
            arguments.extend(["--remount-ro".into(), destination.into()]);
        }
        arguments
    }

    fn add(&mut self, step: Step) {
        if !self.steps.contains(&step) {
            self.steps.push(step);
        }
    }
}
