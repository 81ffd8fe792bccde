//! Links a prepared environment into the workdir and the home. What the workspace has at a path stays.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::Path;

use napbox_shared::disk::if_present;
use napbox_shared::prepared::{is_link_target, is_own_folder};

/// Brings the links in `own` into step with `shared`. A failure does not stop the others.
pub fn link(shared: Option<&Path>, own: &Path, except: &[String]) -> io::Result<()> {
    link_folder(shared, own, "".as_ref(), except)
}

fn link_folder(shared: Option<&Path>, own: &Path, inner: &Path, except: &[String]) -> io::Result<()> {
    let (wanted, present) = (shared.map(entries).transpose()?.unwrap_or_default(), entries(own)?);
    let only_present = present.iter().filter(|(name, kind)| !kind.is_file() && !wanted.contains_key(*name));
    let link_entry = |name| {
        let (inner, path) = (inner.join(name), own.join(name));
        let source = shared.filter(|_| wanted.contains_key(name)).map(|shared| shared.join(name));
        let is_folder = is_own_folder(&inner) && wanted.get(name).is_some_and(fs::FileType::is_dir);
        let mut kind = present.get(name);
        if kind.is_some_and(fs::FileType::is_symlink)
            && let Some(target) = if_present(path.read_link())?.filter(|target| is_link_target(target))
            && (is_folder || Some(&target) != source.as_ref())
        {
            if_present(fs::remove_file(&path))?;
            kind = None;
        }
        match (kind, source) {
            (Some(kind), source) if kind.is_dir() && is_own_folder(&inner) => {
                link_folder(source.as_deref().filter(|_| is_folder), &path, &inner, &[])
            }
            (None, Some(source)) if is_folder => {
                unless_made(fs::create_dir(&path))?;
                link_folder(Some(&source), &path, &inner, &[])
            }
            // A venv's `lib64` must lead to the workspace's own `lib`.
            (None, Some(source)) if name == "lib64" => unless_made(symlink(source.read_link().unwrap_or(source), path)),
            (None, Some(source)) => unless_made(symlink(source, path)),
            _ => Ok(()),
        }
    };
    let names = wanted.keys().chain(only_present.map(|(name, _)| name));
    names.filter(|name| !except.iter().any(|it| *name == it.as_str())).map(link_entry).fold(Ok(()), Result::and)
}

fn entries(folder: &Path) -> io::Result<BTreeMap<std::ffi::OsString, fs::FileType>> {
    fs::read_dir(folder)?.map(|entry| entry.and_then(|entry| Ok((entry.file_name(), entry.file_type()?)))).collect()
}

/// Another process's sandbox may be doing the same.
fn unless_made(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
}
