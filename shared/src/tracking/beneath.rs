//! Reaches a tracked path one name at a time, so that no link that a sandbox makes meanwhile is followed.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use rustix::fs::{AtFlags, CWD, Stat, statat};
use rustix::io::Errno;

use super::{Area, area_of, join, parent_of};
use crate::disk::open_folder;

/// Keeps the last path's folders open, since paths come in order.
pub struct Cursor<'a> {
    areas: &'a [Area],
    root: File,
    folders: Vec<(BString, File)>,
    /// The last path's folder, and how many of `folders` lead to it.
    last: Option<(BString, usize)>,
}

impl<'a> Cursor<'a> {
    pub fn new(areas: &'a [Area]) -> io::Result<Self> {
        Ok(Self { areas, root: open_folder(CWD, "/".as_ref())?, folders: Vec::new(), last: None })
    }

    /// The folder that holds `path`, and its name there.
    pub fn open_parent<'p>(&mut self, path: &'p [u8]) -> Result<(&File, &'p OsStr), Errno>
    where
        'a: 'p,
    {
        let is_name = |name: &OsStr| !matches!(name.as_bytes(), b"" | b"." | b"..");
        if let Some(((last, depth), folder)) = self.last.as_ref().zip(parent_of(path))
            && let name = OsStr::from_bytes(&path[folder.len() + 1..])
            && last == folder
            && is_name(name)
        {
            return Ok((self.folder_at(*depth), name));
        }
        self.last = None;
        let name = area_of(path);
        let area = self.areas.iter().find(|area| area.name == name).ok_or(Errno::NOENT)?;
        let inner = path.split_str("/").skip(1).map(OsStr::from_bytes);
        let mut names = area.path.iter().skip(1).chain(inner).peekable();
        let mut depth = 0;
        while let Some(name) = names.next() {
            if !is_name(name) {
                break;
            }
            if names.peek().is_none() {
                self.last = parent_of(path).map(|folder| (folder.into(), depth));
                return Ok((self.folder_at(depth), name));
            }
            if self.folders.get(depth).is_none_or(|(known, _)| known != name.as_bytes()) {
                self.folders.truncate(depth);
                let folder = open_folder(self.folder_at(depth), name)?;
                self.folders.push((name.as_bytes().into(), folder));
            }
            depth += 1;
        }
        Err(Errno::INVAL)
    }

    /// `None` if nothing is there, or a folder on the way is a file or a link.
    pub fn stat(&mut self, path: &[u8]) -> Result<Option<Stat>, Errno> {
        match self.open_parent(path).and_then(|(folder, name)| statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
            found => found.map(Some),
        }
    }

    fn folder_at(&self, depth: usize) -> &File {
        depth.checked_sub(1).map_or(&self.root, |index| &self.folders[index].1)
    }
}

/// The tracked path of an absolute one.
pub fn tracked_path(areas: &[Area], absolute: &Path) -> Option<BString> {
    areas.iter().find_map(|area| {
        match absolute.as_os_str().as_bytes().strip_prefix(area.path.as_os_str().as_bytes())? {
            [] => Some(area.name.as_str().into()),
            [b'/', inner @ ..] => Some(join(area.name.as_bytes(), inner)),
            _ => None,
        }
    })
}

/// The absolute paths of all that is within the tracked path `path`.
pub fn absolute_paths(areas: &[Area], path: &[u8]) -> Vec<PathBuf> {
    let name = area_of(path);
    let areas = areas.iter().filter(|area| name.is_empty() || area.name == name);
    areas
        .map(|area| OsStr::from_bytes(&[area.path.as_os_str().as_bytes(), &path[name.len()..]].concat()).into())
        .collect()
}
