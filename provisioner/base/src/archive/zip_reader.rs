//! Reads the entries of a zip. The central directory is at the end, so the input must be a seekable file.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};

use anyhow::Result;
use napbox_shared::MAX_PATH_BYTES;
use rustix::fs::FileType;
use zip::read::ZipFile;
use zip::{CompressionMethod, ZipArchive};

use super::meter::{Meter, Metered};
use super::unpacker::{CLASH, check_entries};
use super::{ArchiveEntry, Kind, Limits, damaged, invalid, special_file};
use crate::ErrorKind;

const MAX_DIRECTORY_BYTES: u64 = 16 << 20;
const RECORD_MAGIC: &[u8] = b"PK\x01\x02";
const RECORD_BYTES: usize = 46;
const READABLE_METHODS: [CompressionMethod; 3] =
    [CompressionMethod::Stored, CompressionMethod::Deflated, CompressionMethod::Deflate64];

pub fn read_zip(file: &File, limits: Limits, mut visit: impl FnMut(ArchiveEntry<'_>) -> Result<()>) -> Result<()> {
    let meter = Meter::default();
    meter.allowance.set(MAX_DIRECTORY_BYTES);
    let opened = ZipArchive::new(Metered(BufReader::new(file), &meter));
    if meter.was_exceeded.get() {
        let entries = limits.entries;
        let megabytes = MAX_DIRECTORY_BYTES >> 20;
        let reason = format!(
            "its list of entries is cut off or over {megabytes} MiB; pack it again, with at most {entries} entries"
        );
        return Err(ErrorKind::TooLarge.error(reason).into());
    }
    let mut archive = opened.map_err(damaged)?;
    meter.allowance.set(u64::MAX);
    check_directory(file, archive.central_directory_start(), limits)?;
    for index in 0..archive.len() {
        let name = readable_name(&archive.by_index_raw(index).map_err(damaged)?)?;
        let mut entry = archive.by_index(index).map_err(|error| invalid(&name, format!("cannot be read: {error}")))?;
        let mode = entry.unix_mode().unwrap_or(0o644);
        let kind = match FileType::from_raw_mode(mode as _) {
            _ if name.ends_with(b"/") || name.ends_with(b"\\") => Kind::Folder,
            FileType::Directory => Kind::Folder,
            FileType::Symlink => {
                let mut target = Vec::new();
                entry.by_ref().take(MAX_PATH_BYTES as u64 + 1).read_to_end(&mut target).map_err(damaged)?;
                Kind::Link(target)
            }
            FileType::RegularFile | FileType::Unknown => {
                Kind::File { declared_size: entry.size(), content: &mut entry }
            }
            _ => return Err(special_file(&name)),
        };
        visit(ArchiveEntry { name, kind, mode, modified: None })?;
    }
    Ok(())
}

/// The entry's name in UTF-8. Fails if its content cannot be read.
fn readable_name(entry: &ZipFile<'_, impl Read>) -> Result<Vec<u8>> {
    // Finder and many other programs write UTF-8 without saying so.
    let name = str::from_utf8(entry.name_raw()).unwrap_or(entry.name()).as_bytes();
    if entry.encrypted() {
        Err(invalid(name, "is encrypted; pack it again without a password"))
    } else if !READABLE_METHODS.contains(&entry.compression()) {
        Err(invalid(name, "is compressed by a method that napbox does not read; pack it again with deflate"))
    } else {
        Ok(name.into())
    }
}

/// Parses the central directory itself, because the library hides all but the last of entries with the same name.
fn check_directory(file: &File, start: u64, limits: Limits) -> Result<()> {
    let mut directory = BufReader::new(file);
    directory.seek(SeekFrom::Start(start))?;
    let mut contents = HashMap::new();
    let mut record = [0; RECORD_BYTES];
    let mut count = 0;
    while directory.read_exact(&mut record).is_ok() && record.starts_with(RECORD_MAGIC) {
        let length_at = |offset: usize| u16::from_le_bytes([record[offset], record[offset + 1]]);
        let mut name = vec![0; length_at(28).into()];
        directory.read_exact(&mut name).map_err(damaged)?;
        directory.seek_relative(i64::from(length_at(30)) + i64::from(length_at(32)))?;
        count += 1;
        check_entries(limits, &name, count)?;
        let checksum_and_size = [&record[16..20], &record[24..28]].concat();
        if *contents.entry(name.clone()).or_insert_with(|| checksum_and_size.clone()) != checksum_and_size {
            return Err(invalid(&name, CLASH));
        }
    }
    Ok(())
}
