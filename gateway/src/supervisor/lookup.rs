//! Resolves a path as the caller would. The result is checked afterwards.

use std::os::fd::OwnedFd;

use napbox_shared::MAX_LINKS;
use rustix::fs::{
    FileType, Mode, OFlags, PROC_SUPER_MAGIC, ResolveFlags, fstat, fstatfs, openat, openat2, readlink, readlinkat,
};
use rustix::io::{Errno, Result};

use super::caller::Caller;
use super::path_to;

/// Including the final NUL.
pub const MAX_PATH_BYTES: usize = libc::PATH_MAX as usize;
const PROC_ROOT_INODE: u64 = 1;

pub struct PathAt {
    /// The caller's descriptor at which a relative path starts.
    pub folder: i32,
    pub path: Vec<u8>,
    /// Whether a symlink at its end is followed.
    pub follows: bool,
}

impl PathAt {
    fn is_absolute(&self) -> bool {
        self.path.starts_with(b"/")
    }

    fn start(&self, caller: &Caller) -> Result<OwnedFd> {
        if self.is_absolute() { caller.root() } else { caller.descriptor(self.folder) }
    }
}

/// The kernel can do it in one step unless there is a symlink on the way, which might lead to /proc/self.
pub fn find(caller: &Caller, at: &PathAt) -> Result<OwnedFd> {
    let flags = if at.follows { OFlags::PATH } else { OFlags::PATH | OFlags::NOFOLLOW };
    let scope = if at.is_absolute() { ResolveFlags::IN_ROOT } else { ResolveFlags::empty() };
    match openat2(at.start(caller)?, &at.path[..], flags, Mode::empty(), scope | ResolveFlags::NO_SYMLINKS) {
        Err(Errno::LOOP | Errno::AGAIN | Errno::XDEV | Errno::NOSYS | Errno::PERM) => Ok(walk(caller, at)?.0),
        found => found,
    }
}

/// Goes name by name. Also gives the folder that the file was found in, if the last step was into one of its entries.
pub fn walk(caller: &Caller, at: &PathAt) -> Result<(OwnedFd, Option<OwnedFd>)> {
    let mut here = at.start(caller)?;
    let mut folder = None;
    let mut ahead = names_last_first(&at.path);
    let mut links = 0;
    let mut wants_folder = at.path.ends_with(b"/");
    while let Some(name) = ahead.pop() {
        let entry = openat(&here, &name[..], OFlags::PATH | OFlags::NOFOLLOW, Mode::empty())?;
        let is_followed = at.follows || wants_folder || !ahead.is_empty();
        if !is_followed || FileType::from_raw_mode(fstat(&entry)?.st_mode) != FileType::Symlink {
            folder = Some(std::mem::replace(&mut here, entry)).filter(|_| name != b"..");
            continue;
        }
        links += 1;
        if links > MAX_LINKS {
            return Err(Errno::LOOP);
        }
        folder = None;
        let is_in_proc = fstatfs(&here)?.f_type == PROC_SUPER_MAGIC;
        let target = match &name[..] {
            _ if is_in_proc && fstat(&here)?.st_ino != PROC_ROOT_INODE => {
                here = follow_into_process(&here, &name)?;
                continue;
            }
            b"self" if is_in_proc => caller.process()?.to_string().into_bytes(),
            b"thread-self" if is_in_proc => format!("{}/task/{}", caller.process()?, caller.thread).into_bytes(),
            _ => readlinkat(&entry, c"", Vec::new())?.into_bytes(),
        };
        if target.starts_with(b"/") {
            here = caller.root()?;
        }
        wants_folder |= ahead.is_empty() && target.ends_with(b"/");
        ahead.extend(names_last_first(&target));
    }
    if wants_folder && FileType::from_raw_mode(fstat(&here)?.st_mode) != FileType::Directory {
        return Err(Errno::NOTDIR);
    }
    Ok((here, folder))
}

/// A link such as `fd/3` or `cwd` leads to an open file, not to a path. The keeper's own are closed to the sandbox.
fn follow_into_process(folder: &OwnedFd, name: &[u8]) -> Result<OwnedFd> {
    let path = readlink(path_to(folder), Vec::new())?;
    let path = path.to_string_lossy();
    let mut ids = path.split('/').filter_map(|part| part.parse::<u32>().ok());
    if ids.any(|id| std::fs::exists(format!("/proc/self/task/{id}")).unwrap_or(true)) {
        return Err(Errno::ACCESS);
    }
    openat(folder, name, OFlags::PATH, Mode::empty())
}

fn names_last_first(path: &[u8]) -> Vec<Vec<u8>> {
    path.rsplit(|byte| *byte == b'/').filter(|name| !name.is_empty()).map(Vec::from).collect()
}
