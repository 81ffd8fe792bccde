//! Packs trees as a tar.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, OFlags};
use tar::{Builder, EntryType, Header};

use super::{Found, Limits, limit_error, walk_as_owner};

const LONG_NAME: &[u8] = b"././@LongLink";

/// Writes one tar of files, folders and links, with their modes and times and without their owners.
pub struct Packer<W: Write> {
    builder: Builder<W>,
    remaining: Limits,
}

impl<W: Write> Packer<W> {
    pub fn new(output: W, limits: Limits) -> Self {
        Self { builder: Builder::new(output), remaining: limits }
    }

    /// Adds `name` in `parent` under the name `top`, with all beneath it but the paths `except`. If it is not there,
    /// nothing is added.
    pub fn add_tree(&mut self, parent: &File, name: &OsStr, top: &Path, except: &[String]) -> io::Result<()> {
        let builder = &mut self.builder;
        walk_as_owner(parent, name, &mut self.remaining, &mut |found| {
            if except.iter().any(|path| found.path == Path::new(path)) {
                return Ok(false);
            }
            append(builder, found, &top.iter().chain(found.path).collect::<PathBuf>()).map(|()| true)
        })
    }

    /// Adds a file of `size` bytes that only its owner can read.
    pub fn add_file(&mut self, name: &str, size: u64, content: impl Read) -> io::Result<()> {
        let left = self.remaining.entries.checked_sub(1).zip(self.remaining.bytes.checked_sub(size));
        (self.remaining.entries, self.remaining.bytes) = left.ok_or_else(limit_error)?;
        self.builder.append_data(&mut header(EntryType::Regular, 0o600, size), name, content)
    }

    pub fn finish(self) -> io::Result<W> {
        self.builder.into_inner()
    }
}

fn append(builder: &mut Builder<impl Write>, found: &Found<'_>, path: &Path) -> io::Result<()> {
    let header_of = |kind, size| {
        // A mode is narrower on macOS.
        let mut header = header(kind, (found.stat.st_mode & 0o777) as _, size);
        header.set_mtime(found.stat.st_mtime.try_into().unwrap_or(0));
        header
    };
    match found.kind() {
        FileType::Directory => append_as_is(builder, header_of(EntryType::Directory, 0), path, io::empty()),
        FileType::Symlink => {
            let mut header = header_of(EntryType::Symlink, 0);
            let target = found.link_target()?;
            put_name(builder, &mut header.as_old_mut().linkname, EntryType::GNULongLink, &target)?;
            append_as_is(builder, header, path, io::empty())
        }
        FileType::RegularFile => {
            let file = found.open(OFlags::RDONLY)?;
            // The file may have been replaced since it was counted, and may still shrink.
            let size = file.metadata()?.len().min(found.size());
            append_as_is(builder, header_of(EntryType::Regular, size), path, file.chain(io::repeat(0)).take(size))
        }
        _ => Ok(()),
    }
}

/// The `tar` crate's own methods normalise link targets, and reject some long names when they truncate them.
fn append_as_is(
    builder: &mut Builder<impl Write>,
    mut header: Header,
    path: &Path,
    content: impl Read,
) -> io::Result<()> {
    put_name(builder, &mut header.as_old_mut().name, EntryType::GNULongName, path.as_os_str())?;
    header.set_cksum();
    builder.append(&header, content)
}

/// A name too long for `field` is written first, as a GNU long-name entry of type `kind`.
fn put_name(builder: &mut Builder<impl Write>, field: &mut [u8], kind: EntryType, name: &OsStr) -> io::Result<()> {
    let name = name.as_bytes();
    let fitting = name.len().min(field.len());
    field[..fitting].copy_from_slice(&name[..fitting]);
    if fitting == name.len() {
        return Ok(());
    }
    let mut header = header(kind, 0o644, name.len() as u64 + 1);
    header.as_old_mut().name[..LONG_NAME.len()].copy_from_slice(LONG_NAME);
    header.set_cksum();
    builder.append(&header, name.chain(&[0][..]))
}

fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header
}
