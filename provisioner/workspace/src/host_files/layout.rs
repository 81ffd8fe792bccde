//! Maps a path to the workdir, a mount or the project, without touching the disk.

use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use napbox_base::{Error, ErrorKind, OWN_FOLDER};
use napbox_config::SandboxConfig;
use napbox_shared::{MAX_NAME_BYTES, MAX_PATH_BYTES, without_dots};

pub const SESSIONS_FOLDER: &str = "sessions";
pub const DATA_FOLDER: &str = "data";

pub struct Layout {
    /// The path inside the sandbox; empty while that is unknown.
    workdir: PathBuf,
    project: Option<PathBuf>,
    project_as_named: Option<PathBuf>,
    mounts: Vec<String>,
}

#[derive(Clone, PartialEq)]
pub enum Area {
    Workdir,
    Mount(String),
    Project,
}

#[derive(Clone)]
pub struct WorkspacePath {
    pub area: Area,
    /// Relative to the workdir, or absolute for a path in the project.
    pub path: PathBuf,
    /// Relative to the area's root, without `.` or `..`.
    pub inner: PathBuf,
}

impl Layout {
    pub fn new(options: &SandboxConfig, workdir: Option<String>) -> Self {
        Self {
            workdir: workdir.unwrap_or_default().into(),
            project: options.project.clone(),
            project_as_named: options.project_as_named.clone(),
            mounts: options.mounts.iter().map(|mount| mount.name.clone()).collect(),
        }
    }

    /// Validates and locates a path from a caller.
    pub fn parse(&self, text: &str) -> Result<WorkspacePath, Error> {
        let why =
            || format!("the path {text:?} is outside the workspace; start it at the workdir, as in `out/chart.png`");
        self.parse_any(text)?.ok_or_else(|| ErrorKind::Invalid.error(why()))
    }

    /// Likewise, but gives `None` for a path outside the workdir and the project.
    pub fn parse_any(&self, text: &str) -> Result<Option<WorkspacePath>, Error> {
        let refuse = |cause: &str| ErrorKind::Invalid.error(format!("the path {text:?} {cause}"));
        if text.len() > MAX_PATH_BYTES {
            let message = format!("a path of {} bytes is over the limit of {MAX_PATH_BYTES}", text.len());
            return Err(ErrorKind::Invalid.error(message));
        }
        if text.contains('\0') {
            return Err(refuse("holds a NUL, which no path can"));
        }
        if text.split('/').any(|name| name.len() > MAX_NAME_BYTES) {
            return Err(refuse(&format!("has a name of more than {MAX_NAME_BYTES} bytes; shorten it")));
        }
        Ok(self.locate(text.as_ref()))
    }

    /// `path` is absolute or starts at the workdir. `None` if it is outside the workdir and the project.
    pub fn locate(&self, path: &Path) -> Option<WorkspacePath> {
        let whole = without_dots(&self.workdir.join(path));
        let beneath = |top: &PathBuf| {
            let inner = whole.strip_prefix(top).ok()?;
            inner.components().all(|part| matches!(part, Component::Normal(_))).then_some(inner)
        };
        if let Some(path) = beneath(&self.workdir) {
            let in_mount = |name: &String| Some((Area::Mount(name.clone()), path.strip_prefix(name).ok()?));
            let (area, inner) = self.mounts.iter().find_map(in_mount).unwrap_or((Area::Workdir, path));
            return Some(WorkspacePath { area, path: path.into(), inner: inner.into() });
        }
        let inner = self.project.iter().chain(&self.project_as_named).find_map(beneath)?;
        let path = self.project.as_ref()?.iter().chain(inner).collect();
        Some(WorkspacePath { area: Area::Project, path, inner: inner.into() })
    }

    /// Like [`locate`](Self::locate), but a relative path starts at the project if there is one, as for tools.
    pub fn locate_for_tool(&self, path: &Path) -> Option<WorkspacePath> {
        self.locate(&self.project.as_ref().unwrap_or(&self.workdir).join(path))
    }

    /// The path by which tools and commands reach `path`, which is absolute or starts at the workdir.
    pub fn sandbox_path(&self, path: &Path) -> String {
        self.workdir.join(path).components().collect::<PathBuf>().display().to_string()
    }

    pub fn mounts(&self) -> impl Iterator<Item = WorkspacePath> {
        self.mounts.iter().filter_map(|name| self.locate(name.as_ref()))
    }

    pub fn is_mount(&self, name: &OsStr) -> bool {
        self.mounts.iter().any(|mount| name == mount.as_str())
    }
}

impl WorkspacePath {
    pub fn child(&self, name: &OsStr) -> Self {
        Self { area: self.area.clone(), path: self.path.join(name), inner: self.inner.join(name) }
    }

    /// Whether this path is `<workdir>/<folder>` or inside it.
    pub fn is_in(&self, folder: &str) -> bool {
        self.area == Area::Workdir && self.inner.starts_with(folder)
    }

    pub fn is_offload(&self) -> bool {
        [SESSIONS_FOLDER, DATA_FOLDER].iter().any(|folder| self.path.starts_with(Path::new(OWN_FOLDER).join(folder)))
    }

    /// Whether this path is the root of the workdir, a mount or the project.
    pub fn is_top(&self) -> bool {
        self.inner.as_os_str().is_empty()
    }

    /// The path as text, or `.` for the workdir.
    pub fn name(&self) -> String {
        if self.path.as_os_str().is_empty() { ".".into() } else { self.path.display().to_string() }
    }
}
