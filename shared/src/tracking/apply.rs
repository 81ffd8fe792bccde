//! Changes files as a list says. Each path changes atomically, and none that is not as expected.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};

use bstr::{BStr, BString, ByteSlice};
use rustix::fs::{AtFlags, Gid, Mode, OFlags, Uid, chownat, mkdirat, openat, renameat, symlinkat, unlinkat};

use super::beneath::Cursor;
use super::entry::Digesting;
use super::{Area, Change, Content, ContentSource, Entry, ancestors_of, area_of};
use crate::atomic::sync_file_system;
use crate::disk::{UNTRUSTED, open_file, open_folder};

/// A file's name while it is written. It is fixed, so that finishing after a kill removes it.
pub const TEMPORARY_NAME: &str = ".napbox-restoring";

struct Applier<'a> {
    cursor: Cursor<'a>,
    keeps_times: bool,
    /// The mode that each folder gets last, since that may forbid changing it.
    final_modes: BTreeMap<BString, u32>,
    /// The last folder that was made writable, with all above it.
    unlocked: BString,
    left: Vec<BString>,
}

pub fn apply(
    areas: &[Area],
    changes: &[Change],
    keeps_times: bool,
    from: &mut dyn ContentSource,
) -> io::Result<Vec<BString>> {
    let (final_modes, unlocked, left) = Default::default();
    let mut applier = Applier { cursor: Cursor::new(areas)?, keeps_times, final_modes, unlocked, left };
    let outcome = applier.change_all(changes, from);
    for (path, mode) in applier.final_modes.iter().rev() {
        if let Ok(folder) = applier.cursor.open_parent(path).and_then(|(parent, name)| open_folder(parent, name)) {
            set_mode(&folder, *mode).map_err(naming(path))?;
        }
    }
    outcome?;
    for area in areas.iter().filter(|area| changes.iter().any(|change| area.name == area_of(&change.path))) {
        sync_file_system(&area.path)?;
    }
    applier.left.sort();
    applier.left.dedup();
    Ok(applier.left)
}

impl Applier<'_> {
    fn change_all(&mut self, changes: &[Change], from: &mut dyn ContentSource) -> io::Result<()> {
        let must_go = |change: &Change| {
            let old = change.old.as_ref();
            old.is_some_and(|old| change.new.as_ref().is_none_or(|new| new.is_folder() != old.is_folder()))
        };
        for change in changes.iter().rev().filter(|change| must_go(change)) {
            self.attempt(change.path.as_bstr(), change.old.as_ref(), |this| this.remove(change))?;
        }
        for change @ Change { path, old, new } in changes {
            let Some(new) = new else { continue };
            let mut is_copied = false;
            let expected = old.as_ref().filter(|_| !must_go(change));
            if new.is_folder()
                && self
                    .cursor
                    .stat(path)
                    .ok()
                    .flatten()
                    .is_some_and(|stat| Entry::of(&stat, Content::Folder).is_folder())
            {
                self.final_modes.insert(path.clone(), new.mode);
            } else {
                self.attempt(path.as_bstr(), expected, |this| this.create(path, new, from, &mut is_copied))?;
            }
            if let Some(digest) = new.digest().filter(|_| !is_copied) {
                from.copy(digest, new.size, &mut io::sink())?;
            }
        }
        Ok(())
    }

    /// Does `work` if the path is as `expected`. It is left if not, or if someone changes it meanwhile.
    fn attempt(
        &mut self,
        path: &BStr,
        expected: Option<&Entry>,
        work: impl FnOnce(&mut Self) -> io::Result<()>,
    ) -> io::Result<()> {
        let outcome = self.unlock_above(path).and_then(|()| {
            let found = self.cursor.stat(path)?.map(|stat| Entry::of(&stat, Content::Folder));
            let is_as_expected = match (found, expected) {
                (Some(found), Some(expected)) if expected.is_folder() => found.is_folder(),
                (Some(found), Some(expected)) => found.mode == expected.mode && found.is_same_version(expected),
                (found, expected) => found.is_none() && expected.is_none(),
            };
            if is_as_expected { work(self) } else { Err(ErrorKind::AlreadyExists.into()) }
        });
        use ErrorKind::{AlreadyExists, DirectoryNotEmpty, IsADirectory, NotADirectory, NotFound};
        match outcome {
            Err(error)
                if matches!(
                    error.kind(),
                    AlreadyExists | DirectoryNotEmpty | IsADirectory | NotADirectory | NotFound
                ) =>
            {
                self.left.push(path.into());
                Ok(())
            }
            outcome => outcome.map_err(naming(path)),
        }
    }

    /// Gives the owner the rights to the folders above `path` that a command has taken away.
    fn unlock_above(&mut self, path: &BStr) -> io::Result<()> {
        let folders: Vec<_> = ancestors_of(path).take_while(|it| !super::is_within(&self.unlocked, it)).collect();
        for path in folders.into_iter().rev() {
            let (parent, name) = self.cursor.open_parent(path)?;
            let folder = open_folder(parent, name)?;
            let mode = folder.metadata()?.mode();
            if mode & 0o700 != 0o700 && set_mode(&folder, mode | 0o700).is_ok() {
                self.final_modes.entry(path.into()).or_insert(mode);
            }
            self.unlocked = path.into();
        }
        Ok(())
    }

    fn remove(&mut self, Change { path, old, .. }: &Change) -> io::Result<()> {
        let is_folder = old.as_ref().is_some_and(Entry::is_folder);
        let (parent, name) = self.cursor.open_parent(path)?;
        unlinkat(parent, name, if is_folder { AtFlags::REMOVEDIR } else { AtFlags::empty() })?;
        self.final_modes.remove(path);
        Ok(())
    }

    fn create(
        &mut self,
        path: &BString,
        new: &Entry,
        from: &mut dyn ContentSource,
        is_copied: &mut bool,
    ) -> io::Result<()> {
        let (parent, name) = self.cursor.open_parent(path)?;
        let temporary = OsStr::new(TEMPORARY_NAME);
        let give_away = |name| {
            let owner = new.owner.filter(|(user, group)| *user != u32::MAX && *group != u32::MAX);
            let (user, group) = owner.map(|(user, group)| (Uid::from_raw(user), Gid::from_raw(group))).unzip();
            chownat(parent, name, user, group, AtFlags::SYMLINK_NOFOLLOW).ok()
        };
        if new.is_folder() {
            mkdirat(parent, name, Mode::RWXU)?;
            give_away(name);
            self.final_modes.insert(path.clone(), new.mode);
            return Ok(());
        }
        unlinkat(parent, temporary, AtFlags::empty()).ok();
        let _tidy = scopeguard::guard((), |()| _ = unlinkat(parent, temporary, AtFlags::empty()));
        match &new.content {
            Content::Link(target) => {
                symlinkat(target.as_bytes(), parent, temporary)?;
                give_away(temporary);
            }
            Content::File(digest) => {
                let mut file = open_file(parent, temporary, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
                file.set_permissions(Permissions::from_mode(new.mode & 0o777))?;
                let mut output = Digesting::new(&mut file);
                *is_copied = true;
                from.copy(digest, new.size, &mut output).map_err(io::Error::other)?;
                if output.finish() != (*digest, new.size) {
                    return Err(io::Error::other("its stored content is damaged"));
                }
                // A program must not come to run with the rights of someone who did not own it.
                let is_owned = new.owner.is_some_and(|(user, group)| fchown(&file, Some(user), Some(group)).is_ok());
                if is_owned && new.mode & 0o7000 != 0 {
                    file.set_permissions(Permissions::from_mode(new.mode & 0o7777))?;
                }
                self.keeps_times.then(|| file.set_modified(new.modified())).transpose()?;
            }
            Content::Folder | Content::Omitted(_) => return Err(io::Error::other("its content is not stored")),
        }
        Ok(renameat(parent, temporary, parent, name)?)
    }
}

/// `folder` may be a handle that gives no right to read it.
fn set_mode(folder: &File, mode: u32) -> io::Result<()> {
    let permissions = Permissions::from_mode(mode & 0o7777);
    if folder.metadata()?.mode() & 0o7777 == permissions.mode() {
        return Ok(());
    }
    match openat(folder, ".", OFlags::RDONLY | UNTRUSTED, Mode::empty()) {
        Ok(readable) => File::from(readable).set_permissions(permissions),
        Err(_) => fs::set_permissions(format!("/proc/self/fd/{}", folder.as_raw_fd()), permissions),
    }
}

fn naming(path: &[u8]) -> impl Fn(io::Error) -> io::Error {
    let inner = path.get(area_of(path).len() + 1..).unwrap_or(b".").as_bstr();
    move |error| io::Error::new(error.kind(), format!("cannot change {inner:?}: {error}"))
}
