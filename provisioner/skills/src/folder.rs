//! Reads beneath a directory handle, so that no link leads out and no pipe blocks.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use cap_std::ambient_authority;
use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use napbox_shared::view::{Selection, View};

pub const MANIFEST: &str = "SKILL.md";
/// The most entries that are read from one folder.
pub const MAX_FOLDER_ENTRIES: usize = 20_000;
pub const MAX_SKILL_BYTES: u64 = 256 << 20;
const MAX_SHOWN_NAMES: usize = 500;
/// Never blocks on a pipe, nor adopts a terminal.
pub const OPEN_FLAGS: i32 = libc::O_NONBLOCK | libc::O_NOCTTY;
/// Caches and the like. They are not delivered, and do not count as edits.
const IGNORED_NAMES: [&str; 5] = ["__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".DS_Store"];

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Source,
    Workspace,
}

pub enum Node {
    File(File),
    /// The names in it, sorted, with `/` after each folder's.
    Folder(Vec<String>),
}

impl Node {
    /// As [`View::of`] shows a file; `path` is where commands find it.
    pub fn show(self, path: &Path, selection: Selection) -> Result<Option<View>> {
        let window = selection.window;
        let name = path.display().to_string();
        match self {
            Self::File(file) => {
                let size = file.metadata()?.len();
                ensure!(
                    size <= MAX_SKILL_BYTES,
                    "{name} has {size} bytes, too many for a skill's file; look into it with a command"
                );
                View::of(file.take(size), &name, size, selection).with_context(|| format!("cannot read {name}"))
            }
            Self::Folder(names) => {
                let first = (window.offset as usize).saturating_sub(1).min(names.len());
                let limit =
                    if window.limit == 0 { MAX_SHOWN_NAMES } else { MAX_SHOWN_NAMES.min(window.limit as usize) };
                let end = names.len().min(first + limit);
                let mut text =
                    format!("{name} is a folder with {} entries:\n{}", names.len(), names[first..end].join("\n"));
                if end < names.len() {
                    text += &format!("\n[Go on with offset {}.]", end + 1);
                }
                Ok(Some(View::text(text)))
            }
        }
    }
}

/// Opens a path of a skill that leads out of it, if it may.
pub type FollowLink = Box<dyn Fn(&Path) -> io::Result<File> + Send>;

/// A skill's folder, or one that skills share. A manifest is presented as `SKILL.md` whatever its letter case or link target.
pub struct SkillFolder {
    pub(crate) dir: Dir,
    pub(crate) origin: Origin,
    pub(crate) manifest_name: OsString,
    manifest: Option<File>,
    pub(crate) follow_link: Option<FollowLink>,
}

impl SkillFolder {
    /// `None` if `dir` has no manifest. `follow` opens one that is a link out of the folder.
    pub fn new(dir: Dir, origin: Origin, follow: impl FnOnce(&OsStr) -> io::Result<File>) -> io::Result<Option<Self>> {
        if let Ok(manifest) = open_regular(&dir, MANIFEST.as_ref()) {
            return Ok(Some(Self {
                manifest_name: MANIFEST.into(),
                manifest: Some(manifest),
                ..Self::without_manifest(dir, origin)
            }));
        }
        let names = dir.entries()?.take(MAX_FOLDER_ENTRIES).flatten().map(|entry| entry.file_name());
        let spellings = names.filter(|name| name.eq_ignore_ascii_case(MANIFEST));
        let Some(manifest_name) = spellings.min() else { return Ok(None) };
        let manifest = open_regular(&dir, manifest_name.as_ref()).or_else(|_| regular(follow(&manifest_name)?))?;
        Ok(Some(Self { manifest_name, manifest: Some(manifest), ..Self::without_manifest(dir, origin) }))
    }

    pub fn without_manifest(dir: Dir, origin: Origin) -> Self {
        Self { dir, origin, manifest_name: OsString::new(), manifest: None, follow_link: None }
    }

    /// A skill in a folder that napbox alone writes to.
    pub fn open_own(path: &Path) -> io::Result<Self> {
        let dir = Dir::open_ambient_dir(path, ambient_authority())?;
        Self::new(dir, Origin::Source, |_| Err(ErrorKind::NotFound.into()))?.ok_or(ErrorKind::NotFound.into())
    }

    pub fn manifest(&self) -> io::Result<&File> {
        self.manifest.as_ref().ok_or(ErrorKind::NotFound.into())
    }

    /// Opens a file or a folder in it, also through a link that it may follow.
    pub(crate) fn open_entry(&self, path: &Path) -> io::Result<File> {
        open_beneath(&self.dir, &Path::new(".").join(path)).or_else(|error| match &self.follow_link {
            Some(follow) if error.kind() == ErrorKind::PermissionDenied => follow(path).map_err(|_| error),
            _ => Err(error),
        })
    }

    /// Whether a file or folder with this name is no part of the skill.
    pub(crate) fn ignores(&self, name: &OsStr) -> bool {
        // A source's `.git` may hold credentials, and so may any hidden file around skills. In the workspace they are the agent's.
        let is_private = name == ".git"
            || self.manifest.is_none() && name.as_encoded_bytes().starts_with(b".") && name != ".claude-plugin";
        IGNORED_NAMES.iter().any(|ignored| name == *ignored) || (is_private && self.origin == Origin::Source)
    }

    pub fn open_file(&self, path: &Path) -> io::Result<File> {
        if path == Path::new(MANIFEST) || path == self.manifest_name {
            let mut manifest = self.manifest()?.try_clone()?;
            manifest.rewind()?;
            return Ok(manifest);
        }
        self.refuse_ignored(path)?;
        regular(self.open_entry(path)?)
    }

    /// `path` is empty for the folder itself.
    pub fn open(&self, path: &Path) -> io::Result<Node> {
        if let Ok(file) = self.open_file(path) {
            return Ok(Node::File(file));
        }
        self.refuse_ignored(path)?;
        let mut node = node_of(self.open_entry(path)?)?;
        if let Node::Folder(names) = &mut node {
            names.retain(|name| !self.ignores(name.trim_end_matches('/').as_ref()));
            if path.as_os_str().is_empty()
                && let Some(name) = names.iter_mut().find(|name| self.manifest_name == name.as_str())
            {
                *name = MANIFEST.into();
            }
        }
        Ok(node)
    }

    fn refuse_ignored(&self, path: &Path) -> io::Result<()> {
        if path.iter().any(|name| self.ignores(name)) { Err(ErrorKind::NotFound.into()) } else { Ok(()) }
    }
}

pub fn open_beneath(dir: &Dir, path: &Path) -> io::Result<File> {
    Ok(dir.open_with(path, OpenOptions::new().read(true).custom_flags(OPEN_FLAGS))?.into_std())
}

fn open_regular(dir: &Dir, path: &Path) -> io::Result<File> {
    regular(open_beneath(dir, path)?)
}

fn regular(file: File) -> io::Result<File> {
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
}

pub fn node_of(file: File) -> io::Result<Node> {
    if !file.metadata()?.is_dir() {
        return regular(file).map(Node::File);
    }
    let mut names = Vec::new();
    for entry in Dir::from_std_file(file).entries()?.take(MAX_FOLDER_ENTRIES) {
        let entry = entry?;
        let slash = if entry.file_type()?.is_dir() { "/" } else { "" };
        names.push(format!("{}{slash}", entry.file_name().display()));
    }
    names.sort();
    Ok(Node::Folder(names))
}

/// The first `bytes` of `file`. Room for them is reserved, so pass no more than its size.
pub fn read_start(mut file: &File, bytes: u64) -> io::Result<Vec<u8>> {
    let mut content = Vec::with_capacity(bytes as usize);
    file.rewind()?;
    file.take(bytes).read_to_end(&mut content)?;
    Ok(content)
}
