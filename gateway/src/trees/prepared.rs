//! Links a prepared environment into the workdir and the home. What the workspace has at a path stays.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, FileType};
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::Path;

use napbox_shared::disk::if_present;
use napbox_shared::prepared::{is_own_folder, split_target};

/// The workdir or the home.
pub struct Area<'a> {
    pub environment: Option<&'a Path>,
    /// Its name in the environment.
    pub name: &'a str,
    /// Paths in it that are left alone.
    pub except: &'a [String],
}

impl Area<'_> {
    /// Brings the links in `top` into step with the environment. A failure does not stop the others.
    pub fn link(&self, top: &Path) -> io::Result<()> {
        self.link_folder(self.environment.map(|folder| folder.join(self.name)).as_deref(), top, "".as_ref())
    }

    fn link_folder(&self, shared: Option<&Path>, own: &Path, inner: &Path) -> io::Result<()> {
        let (wanted, present) = (shared.map(entries).transpose()?.unwrap_or_default(), entries(own)?);
        let only_present = present.iter().filter(|(name, kind)| !kind.is_file() && !wanted.contains_key(*name));
        let link_entry = |name: &OsString| {
            let (inner, path) = (inner.join(name), own.join(name));
            let source = shared.filter(|_| wanted.contains_key(name)).map(|shared| shared.join(name));
            let is_folder = is_own_folder(&inner) && wanted.get(name).is_some_and(FileType::is_dir);
            let mut kind = present.get(name);
            if kind.is_some_and(FileType::is_symlink) && !self.renew(&path, &inner, source.is_some() && !is_folder)? {
                kind = None;
            }
            match (kind, source) {
                (Some(kind), source) if kind.is_dir() && is_own_folder(&inner) => {
                    self.link_folder(source.as_deref().filter(|_| is_folder), &path, &inner)
                }
                (None, Some(source)) if is_folder => {
                    unless_made(fs::create_dir(&path))?;
                    self.link_folder(Some(&source), &path, &inner)
                }
                // A venv's `lib64` must lead to the workspace's own `lib`.
                (None, Some(source)) if name == "lib64" => {
                    unless_made(symlink(source.read_link().unwrap_or(source), path))
                }
                (None, Some(source)) => unless_made(symlink(source, path)),
                _ => Ok(()),
            }
        };
        let names = wanted.keys().chain(only_present.map(|(name, _)| name));
        let is_excepted = |name: &OsString| self.except.iter().any(|path| inner.join(name) == Path::new(path));
        names.filter(|name| !is_excepted(name)).map(link_entry).fold(Ok(()), Result::and)
    }

    /// Makes a link into any environment lead into this one, or removes it if it is napbox's and no longer wanted.
    /// Returns whether it is still there.
    fn renew(&self, link: &Path, inner: &Path, is_wanted: bool) -> io::Result<bool> {
        let Some(target) = if_present(link.read_link())? else { return Ok(false) };
        let Some((area, path)) = split_target(&target) else { return Ok(true) };
        if area == self.name && path == inner && !is_wanted {
            return if_present(fs::remove_file(link)).map(|_| false);
        }
        if let Some(renewed) = self.environment.map(|it| it.join(area).join(path)).filter(|it| *it != target) {
            if_present(fs::remove_file(link))?;
            unless_made(symlink(renewed, link))?;
        }
        Ok(true)
    }
}

fn entries(folder: &Path) -> io::Result<BTreeMap<OsString, FileType>> {
    fs::read_dir(folder)?.map(|entry| entry.and_then(|entry| Ok((entry.file_name(), entry.file_type()?)))).collect()
}

/// Another process's sandbox may be doing the same.
fn unless_made(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
}
