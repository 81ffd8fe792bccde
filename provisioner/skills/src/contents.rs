//! All the files of a skill: walking, fingerprinting and copying them.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use cap_std::fs::{Dir, DirEntry, MetadataExt};
use napbox_shared::file_cache::FileCache;
use napbox_shared::hex;
use napbox_shared::tree::sha256_of;
use sha2::{Digest, Sha256};

use crate::folder::Origin;
use crate::{MANIFEST, MAX_SKILL_BYTES, SkillFolder};

const MAX_ENTRIES: usize = 20_000;
const MAX_DEPTH: usize = 32;

static DIGESTS: FileCache<[u8; 32]> = FileCache::new(|_| 0);

#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    Everything,
    /// Without installed packages and hidden folders.
    Authored,
}

pub enum Kind {
    Folder,
    File,
    Link(PathBuf),
    /// A pipe or a socket that the sandbox made.
    Special,
}

#[derive(Default)]
pub struct Contents {
    /// Shallow ones first, then by name.
    pub entries: Vec<(PathBuf, Kind)>,
    /// What was left out, and why.
    pub warnings: Vec<String>,
    pub excess: Option<String>,
    pub(crate) bytes: u64,
}

impl Contents {
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        let files = self.entries.iter().filter(|(_, kind)| matches!(kind, Kind::File | Kind::Link(_)));
        files.map(|(path, _)| path.as_path())
    }
}

impl SkillFolder {
    pub fn contents(&self, reach: Reach) -> Contents {
        let mut contents = Contents::default();
        if let Ok(manifest) = self.manifest() {
            contents.entries.push((MANIFEST.into(), Kind::File));
            contents.bytes = manifest.metadata().map_or(0, |metadata| metadata.len());
        }
        let mut folders = VecDeque::from([PathBuf::new()]);
        while let Some(parent) = folders.pop_front() {
            let first = contents.entries.len();
            if let Err(error) = self.add_children(&parent, reach, &mut contents) {
                contents.warnings.push(format!("cannot read all of {}/: {error}", parent.display()));
            }
            contents.entries[first..].sort_by(|(left, _), (right, _)| left.cmp(right));
            if contents.entries.len() > MAX_ENTRIES
                || contents.bytes > MAX_SKILL_BYTES
                || parent.iter().count() > MAX_DEPTH
            {
                contents.excess = Some(format!(
                    "it is too large to deliver: a skill may hold {MAX_ENTRIES} files and {} MiB, {MAX_DEPTH} folders deep; \
                     move the rest to a mount",
                    MAX_SKILL_BYTES >> 20
                ));
                break;
            }
            let added = contents.entries[first..].iter();
            folders.extend(added.filter(|(_, kind)| matches!(kind, Kind::Folder)).map(|(path, _)| path.clone()));
        }
        contents
    }

    /// Fails if the skill is over the limits.
    fn all_contents(&self) -> Result<Contents> {
        let contents = self.contents(Reach::Everything);
        match contents.excess {
            Some(excess) => bail!(excess),
            None => Ok(contents),
        }
    }

    fn add_children(&self, parent: &Path, reach: Reach, contents: &mut Contents) -> io::Result<()> {
        let is_behind_link = self.follow_link.is_some() && self.dir.metadata(Path::new(".").join(parent)).is_err();
        for entry in Dir::from_std_file(self.open_entry(parent)?).entries()?.take(2 * MAX_ENTRIES) {
            let entry = entry?;
            let name = entry.file_name();
            let path = parent.join(&name);
            if self.ignores(&name) || path == self.manifest_name || is_behind_link && self.open_entry(&path).is_err() {
                continue;
            }
            let is_installed = name == "node_modules" || name == "venv" || name.as_bytes().starts_with(b".");
            match self.kind_of(&entry, &path) {
                Ok((Kind::Folder, _)) if is_installed && reach == Reach::Authored => {}
                Ok((kind, size)) => {
                    contents.bytes = contents.bytes.saturating_add(size);
                    contents.entries.push((path, kind));
                }
                Err(error) => contents.warnings.push(format!("{} is left out: {error}", path.display())),
            }
        }
        Ok(())
    }

    fn kind_of(&self, entry: &DirEntry, path: &Path) -> Result<(Kind, u64)> {
        let metadata = entry.metadata()?;
        let is_source = self.origin == Origin::Source;
        if metadata.is_file() {
            Ok((Kind::File, metadata.len()))
        } else if metadata.is_dir() {
            Ok((Kind::Folder, 0))
        } else if metadata.is_symlink() {
            if !is_source || self.dir.metadata(path).is_ok() {
                return Ok((Kind::Link(self.dir.read_link_contents(path)?), 0));
            }
            // What it leads to is delivered in its place.
            match self.open_entry(path).and_then(|target| target.metadata()) {
                Ok(target) if target.is_dir() => Ok((Kind::Folder, 0)),
                Ok(target) if target.is_file() => Ok((Kind::File, target.len())),
                _ => bail!("it is a link that leads nowhere or out of the skill; copy the file in"),
            }
        } else if is_source {
            bail!("it is neither a file nor a folder")
        } else {
            Ok((Kind::Special, 0))
        }
    }

    /// Equal for a source and an untouched copy of it. Delivery records keep it, so its form must not change.
    pub fn fingerprint(&self) -> Result<String> {
        let mut hasher = Sha256::new();
        hasher.update(self.folder_mark(".".as_ref())?);
        for (path, kind) in self.all_contents()?.entries {
            hasher.update(path.as_os_str().as_bytes());
            match kind {
                Kind::Folder => hasher.update(self.folder_mark(&path)?),
                Kind::Special => hasher.update(b"\0s"),
                Kind::Link(target) => hasher.update([b"\0l", target.as_os_str().as_bytes(), b"\0"].concat()),
                Kind::File => {
                    let file = self.open_file(&path)?;
                    hasher.update(if is_executable(&file)? { b"\0x" } else { b"\0f" });
                    hasher.update(digest(&file)?);
                }
            }
        }
        Ok(format!("1:{}", hex(&hasher.finalize())))
    }

    /// A copy with a folder that its owner cannot change counts as edited, because it could not be replaced.
    fn folder_mark(&self, path: &Path) -> io::Result<&'static [u8]> {
        let is_locked = self.origin == Origin::Workspace && self.dir.metadata(path)?.mode() & 0o700 != 0o700;
        Ok(if is_locked { b"\0r" } else { b"\0d" })
    }

    /// Copies the skill to `target`, which must not exist and which nobody else may write to.
    pub fn copy_to(&self, target: &Path) -> Result<()> {
        self.copy_contents(&self.all_contents()?, target)
    }

    pub(crate) fn copy_contents(&self, contents: &Contents, target: &Path) -> Result<()> {
        fs::create_dir(target)?;
        for (path, kind) in &contents.entries {
            let copy = target.join(path);
            match kind {
                Kind::Folder => fs::create_dir(copy),
                Kind::Link(link_target) => symlink(link_target, copy),
                Kind::File => self.open_file(path).and_then(|file| copy_file(&file, &copy)),
                Kind::Special => Ok(()),
            }
            .with_context(|| format!("cannot copy {}", path.display()))?;
        }
        Ok(())
    }
}

fn copy_file(file: &File, target: &Path) -> io::Result<()> {
    let mode = if is_executable(file)? { 0o755 } else { 0o644 };
    let mut copy = File::options().write(true).create_new(true).mode(mode).open(target)?;
    io::copy(&mut file.take(MAX_SKILL_BYTES), &mut copy).map(drop)
}

/// Archives and Windows lose the execute bit, so a `#!` line counts as one.
fn is_executable(file: &File) -> io::Result<bool> {
    let mut start = [0; 2];
    Ok(file.metadata()?.permissions().mode() & 0o111 != 0 || (file.read_at(&mut start, 0)? == 2 && start == *b"#!"))
}

/// The SHA-256 of a file that was just opened.
pub fn digest(file: &File) -> io::Result<[u8; 32]> {
    DIGESTS.get(file, |size| sha256_of(file.take(size.min(MAX_SKILL_BYTES))))
}
