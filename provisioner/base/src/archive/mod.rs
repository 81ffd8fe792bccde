//! Reads archives that nobody vouches for.
//!
//! A reader turns its format into [`ArchiveEntry`]s, and an [`Unpacker`] alone decides what reaches the disk. Everything here
//! blocks, and keeps no file's content in memory.

mod bridge;
mod format;
mod meter;
mod skills;
mod tar_reader;
mod unpacker;
mod zip_reader;

use std::fmt::Display;
use std::io::Read;
use std::path::Path;
use std::time::SystemTime;

use napbox_shared::paths::MAX_NAME_BYTES;
use napbox_shared::tree::Limits;

pub use bridge::read_blocking;
pub use skills::{MAX_ARCHIVE_BYTES, unpack_skills};
use unpacker::Unpacker;

use crate::ErrorKind;

const MAX_SHOWN_NAME_CHARS: usize = 200;

pub struct ArchiveEntry<'a> {
    /// As the archive spells it.
    pub name: Vec<u8>,
    pub kind: Kind<'a>,
    pub mode: u32,
    pub modified: Option<SystemTime>,
}

pub enum Kind<'a> {
    Folder,
    /// `declared_size` may be a lie, so it can only be a reason to refuse.
    File {
        content: &'a mut dyn Read,
        declared_size: u64,
    },
    Link(Vec<u8>),
    /// Another name for an earlier entry.
    HardLink(Vec<u8>),
    /// It says something about the archive, and is no file.
    Comment,
}

/// Unpacks a tar or tar.gz of whole trees into `root`, which is empty. Its links may lead anywhere.
pub fn unpack_trees(input: &mut dyn Read, root: &Path, limits: Limits) -> anyhow::Result<()> {
    let format::Format::Tar(input) = format::Format::of(input)? else {
        return Err(ErrorKind::Invalid.error("it is a zip, and must be a tar or tar.gz").into());
    };
    // A command can make a path of any length, one name at a time.
    let mut unpacker = Unpacker::new(root, limits, limits.depth * (MAX_NAME_BYTES + 1))?;
    tar_reader::read_tar(input, |entry| unpacker.unpack(entry))
}

/// Refuses the archive because of one entry.
fn refusal(kind: ErrorKind, name: &[u8], reason: impl Display) -> anyhow::Error {
    kind.error(format!("the entry {} {reason}", quoted(name))).into()
}

fn invalid(name: &[u8], reason: impl Display) -> anyhow::Error {
    refusal(ErrorKind::Invalid, name, reason)
}

fn special_file(name: &[u8]) -> anyhow::Error {
    invalid(name, "is a device, a pipe or another special file; pack only files, folders and links")
}

fn damaged(cause: impl Display) -> anyhow::Error {
    ErrorKind::Invalid.error(format!("it is damaged or cut short ({cause}); pack or download it again")).into()
}

fn quoted(name: &[u8]) -> String {
    let name = String::from_utf8_lossy(name);
    let shown = name.chars().take(MAX_SHOWN_NAME_CHARS);
    format!("`{}`", shown.map(|letter| if letter.is_control() { '?' } else { letter }).collect::<String>())
}
