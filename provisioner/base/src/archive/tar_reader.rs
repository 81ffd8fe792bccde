//! The entries of a tar, in its ustar, GNU and pax forms.

use std::io::{self, Read};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use tar::{Archive, EntryType};

use super::meter::{Meter, Metered};
use super::{ArchiveEntry, Kind, damaged, invalid, quoted, special_file};

/// The header budget that each entry adds, besides its name (which `visit` limits). Unused budget carries over.
const HEADER_BYTES: u64 = 16 << 10;
const MAX_SAVED_HEADER_BYTES: u64 = 1 << 20;

/// `visit` must read each file to its end.
pub fn read_tar(input: impl Read, mut visit: impl FnMut(ArchiveEntry<'_>) -> Result<()>) -> Result<()> {
    let meter = Meter::default();
    meter.allowance.set(MAX_SAVED_HEADER_BYTES);
    let mut archive = Archive::new(Metered(input, &meter));
    let mut last_name = None;
    for entry in archive.entries().map_err(damaged)? {
        let mut entry = entry.map_err(|error| damaged_after(last_name.as_deref(), error))?;
        let name = entry.path_bytes().into_owned();
        let mode = entry.header().mode().unwrap_or(0o644);
        let seconds = entry.header().mtime().ok().map(Duration::from_secs);
        let modified = seconds.and_then(|seconds| UNIX_EPOCH.checked_add(seconds));
        let target = || entry.link_name_bytes().unwrap_or_default().into_owned();
        let kind = match entry.header().entry_type() {
            EntryType::Directory => Kind::Folder,
            EntryType::Regular if name.ends_with(b"/") => Kind::Folder,
            EntryType::Symlink => Kind::Link(target()),
            EntryType::Link => Kind::HardLink(target()),
            EntryType::XGlobalHeader => Kind::Comment,
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                if is_pax_sparse(&mut entry) {
                    return Err(invalid(&name, "is a sparse file in pax form; pack it again without --sparse"));
                }
                Kind::File { declared_size: entry.size(), content: &mut entry }
            }
            _ => return Err(special_file(&name)),
        };
        let saved = meter.allowance.replace(u64::MAX);
        visit(ArchiveEntry { name: name.clone(), kind, mode, modified })?;
        meter.allowance.set(MAX_SAVED_HEADER_BYTES.min(saved + HEADER_BYTES + name.len() as u64));
        last_name = Some(name);
    }
    if meter.reached_end.get() {
        return Err(damaged_after(last_name.as_deref(), io::Error::other("the end marker is missing")));
    }
    // The checksum of a gzip comes after the padding.
    let Metered(rest, _) = archive.into_inner();
    io::copy(&mut rest.take(MAX_SAVED_HEADER_BYTES), &mut io::sink()).map(drop).map_err(damaged)
}

fn is_pax_sparse(entry: &mut tar::Entry<'_, impl Read>) -> bool {
    let mut attributes = entry.pax_extensions().ok().flatten().into_iter().flatten().flatten();
    attributes.any(|attribute| attribute.key_bytes().starts_with(b"GNU.sparse."))
}

fn damaged_after(name: Option<&[u8]>, error: io::Error) -> anyhow::Error {
    match name {
        Some(name) => damaged(format!("after the entry {}: {error}", quoted(name))),
        None => damaged(error),
    }
}
