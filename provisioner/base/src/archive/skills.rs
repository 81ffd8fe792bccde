//! Unpacks an archive of skills, tolerating the quirks of macOS and Windows tools.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cap_std::ambient_authority;
use cap_std::fs::Dir;
use napbox_shared::{MAX_PATH_BYTES, without_dots};

use super::format::Format;
use super::tar_reader::read_tar;
use super::zip_reader::read_zip;
use super::{ArchiveEntry, Kind, Limits, Unpacker, invalid, quoted};
use crate::ErrorKind;

/// Applies to both the packed and the unpacked size.
pub const MAX_ARCHIVE_BYTES: u64 = 256 << 20;
const LIMITS: Limits = Limits { entries: 20_000, bytes: MAX_ARCHIVE_BYTES, depth: 40 };
/// What Finder and Explorer add, besides names that start with `._`.
const JUNK_NAMES: [&str; 4] = ["__MACOSX", ".DS_Store", "Thumbs.db", "desktop.ini"];

/// Returns the new folder in `staging` that holds the archive's files. No link in it leads outside.
pub fn unpack_skills(input: &mut dyn Read, staging: &Path) -> Result<PathBuf> {
    let mut packed = input.take(MAX_ARCHIVE_BYTES + 1);
    let unpacked = unpack_all(&mut packed, staging).and_then(|root| {
        // What follows a tar's end counts too, as it does where the size is known beforehand.
        io::copy(&mut packed, &mut io::sink()).context("cannot read it")?;
        Ok(root)
    });
    if packed.limit() == 0 { Err(too_large()) } else { unpacked }
}

fn too_large() -> anyhow::Error {
    ErrorKind::TooLarge.error(format!("it is over {} MiB; pack less", MAX_ARCHIVE_BYTES >> 20)).into()
}

fn unpack_all(input: &mut dyn Read, staging: &Path) -> Result<PathBuf> {
    let format = Format::of(input)?;
    let root = staging.join("unpacked");
    fs::create_dir(&root)?;
    let mut unpacker = Unpacker::new(&root, LIMITS, MAX_PATH_BYTES)?;
    let mut links = Vec::new();
    let visit = |entry: ArchiveEntry<'_>| unpack(&mut unpacker, entry, &mut links);
    match format {
        Format::Tar(input) => read_tar(input, visit)?,
        Format::Zip(input) => read_zip(&copy_to_file(input, staging)?, LIMITS, visit)?,
    }
    // Symlink chains can only be resolved once every entry is unpacked.
    let dir = Dir::open_ambient_dir(&root, ambient_authority())?;
    for link in links {
        let is_dangling = |error: &io::Error| matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENOTDIR));
        if dir.metadata(&link).is_err_and(|error| !is_dangling(&error)) {
            let reason = "is a link that leads, by way of others, out of the archive or in a circle; pack a copy";
            return Err(invalid(link.as_os_str().as_bytes(), reason));
        }
    }
    Ok(root)
}

fn copy_to_file(input: impl Read, staging: &Path) -> Result<File> {
    let mut file = tempfile::tempfile_in(staging)?;
    let size = io::copy(&mut input.take(MAX_ARCHIVE_BYTES + 1), &mut file).context("cannot store it")?;
    if size > MAX_ARCHIVE_BYTES { Err(too_large()) } else { Ok(file) }
}

fn unpack(unpacker: &mut Unpacker, mut entry: ArchiveEntry<'_>, links: &mut Vec<PathBuf>) -> Result<()> {
    // GNU tar gives its comments an absolute name.
    if matches!(entry.kind, Kind::Comment) {
        return unpacker.skip(entry);
    }
    let raw_name = entry.name.clone();
    use_slashes(&mut entry.name);
    if entry.name.ends_with(b"/") && matches!(entry.kind, Kind::File { declared_size: 0, .. }) {
        entry.kind = Kind::Folder;
    }
    if matches!(entry.name[..], [drive, b':', b'/', ..] if drive.is_ascii_alphabetic()) {
        return Err(invalid(&raw_name, "leads out of the archive; pack it with a relative path"));
    }
    let path = unpacker.checked_path(&entry.name)?;
    if path.iter().any(|name| name.as_bytes().starts_with(b"._") || JUNK_NAMES.iter().any(|junk| name == *junk)) {
        return unpacker.skip(entry);
    }
    match &mut entry.kind {
        Kind::HardLink(target) => use_slashes(target),
        Kind::Link(target) => {
            use_slashes(target);
            let end = without_dots(&path.with_file_name("").join(OsStr::from_bytes(target)));
            if end.is_absolute() || end.starts_with("..") {
                let reason = format!("is a link out of the archive, to {}; pack a copy", quoted(target));
                return Err(invalid(&raw_name, reason));
            }
            links.push(path);
        }
        _ => {}
    }
    unpacker.unpack(entry)
}

fn use_slashes(name: &mut [u8]) {
    name.iter_mut().filter(|byte| **byte == b'\\').for_each(|byte| *byte = b'/');
}
