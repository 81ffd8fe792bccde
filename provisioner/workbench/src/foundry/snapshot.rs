//! Immutable copies of projects, and the working folders in which they run. Everything here blocks.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::Path;

use anyhow::{Context, Result};
use napbox_shared::sha256_hex;
use rustix::fs::FileType;
use serde_json::json;

use super::manifest::Manifest;
use crate::deps::Inventory;
use crate::refusal::refuse;
use crate::run::Job;
use crate::{Ecosystem, Folder, InnerPath, Patterns, Project};

/// Copies the project, with its dependencies, to `copy`. Returns a digest of the copy and `manifest`.
pub fn take(project: &Project, manifest: &Manifest, saved_at: &InnerPath, job: &Job, copy: &Path) -> Result<String> {
    let source = project.open()?;
    let excluded = Patterns::new(&manifest.exclude)?;
    let mut entries = Vec::new();
    let mut bytes = 0_u64;
    source.walk(&mut |found| {
        let is_installed = found.path.iter().next().is_some_and(|top| Ecosystem::is_installed_folder(top.as_ref()));
        // An earlier run's output would be in the way of the tool's own.
        let is_output =
            found.kind().is_file() && job.artifacts.matches(found.path) && found.path != Path::new(&*job.entry);
        // The manifest is saved only after its tests, and that must not make another digest.
        let is_unneeded = [".git", saved_at].iter().any(|path| found.path == Path::new(path));
        let is_taken = is_installed || !(is_unneeded || is_output || excluded.matches(found.path));
        if is_taken {
            entries.push((found.path.to_owned(), found.kind(), found.size(), found.stat.st_mode));
            bytes = bytes.saturating_add(found.size());
        }
        Ok(is_taken)
    })?;
    let max = project.workbench.posture().max_tool_size;
    if bytes > max {
        refuse!(
            QuotaExceeded,
            "the tool would hold {bytes} bytes and `workbench.max_tool_size` is {max}; name what it does not need in `exclude`"
        );
    }
    fs::create_dir(copy)?;
    for (path, kind, size, mode) in entries {
        let target = copy.join(&path);
        let copy_entry = || -> Result<()> {
            match kind {
                FileType::Directory => fs::create_dir(&target)?,
                FileType::Symlink => symlink(source.link_target(&path)?, &target)?,
                FileType::RegularFile => {
                    let original = source.file(&path)?;
                    let read_only = 0o400 | (mode & 0o100);
                    let mut file = File::options().write(true).create_new(true).mode(read_only as _).open(&target)?;
                    io::copy(&mut (&original).take(size), &mut file)?;
                    // Python checks bytecode against its source's mtime.
                    file.set_modified(original.metadata()?.modified()?)?;
                }
                _ => {}
            }
            Ok(())
        };
        copy_entry().with_context(|| format!("cannot copy `{}` into the snapshot", path.display()))?;
    }
    let files = Inventory::of(&Folder::open(copy)?, &Inventory::default())?;
    Ok(sha256_hex(json!([manifest, files.sha256()]).to_string()))
}

/// Makes `start` a writable folder in which relative paths find the snapshot's files, and `artifacts` can be written.
pub fn mirror(snapshot: &Path, start: &Path, artifacts: &Patterns) -> Result<()> {
    fs::create_dir(start)?;
    Ok(Folder::open(snapshot)?.walk(&mut |found| {
        let is_own = found.kind().is_dir() && artifacts.may_match_in(found.path);
        let target = start.join(found.path);
        if is_own { fs::create_dir(target) } else { symlink(snapshot.join(found.path), target) }.map(|()| is_own)
    })?)
}
