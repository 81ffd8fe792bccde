//! Reads untrusted archives.
//!
//! A reader turns its format into [`ArchiveEntry`]s, and only the [`Unpacker`] writes to disk. Unpacking blocks, and
//! never holds a whole file in memory.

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

use anyhow::Result;
use napbox_shared::MAX_NAME_BYTES;
use napbox_shared::bridge::{self, CHUNK_BYTES};
use napbox_shared::tree::Limits;
use tokio::io::AsyncRead;
use tokio_util::io::ReaderStream;

use crate::ErrorKind;
pub use skills::{MAX_ARCHIVE_BYTES, unpack_skills};
use unpacker::Unpacker;

const MAX_SHOWN_NAME_CHARS: usize = 200;

pub struct ArchiveEntry<'a> {
    /// The raw name, not yet checked.
    pub name: Vec<u8>,
    pub kind: Kind<'a>,
    pub mode: u32,
    pub modified: Option<SystemTime>,
}

pub enum Kind<'a> {
    Folder,
    /// `declared_size` is untrusted: use it to reject early, never to accept.
    File {
        content: &'a mut dyn Read,
        declared_size: u64,
    },
    Link(Vec<u8>),
    /// Another name for an earlier entry.
    HardLink(Vec<u8>),
    /// Metadata about the archive, not a file.
    Comment,
}

/// Runs blocking `work` on an async stream. A read error counts as invalid input.
pub async fn read_blocking<T: Send + 'static>(
    input: impl AsyncRead,
    work: impl FnOnce(&mut dyn Read) -> Result<T> + Send + 'static,
) -> Result<T> {
    let reading = bridge::read_blocking(ReaderStream::with_capacity(input, CHUNK_BYTES), work);
    reading.await.map_err(|error| ErrorKind::Invalid.error(format!("cannot read it: {error}")))?
}

/// Unpacks a tar or tar.gz into the empty folder `root`. Symlink targets are not checked.
pub fn unpack_trees(input: &mut dyn Read, root: &Path, limits: Limits) -> Result<()> {
    let format::Format::Tar(input) = format::Format::of(input)? else {
        return Err(ErrorKind::Invalid.error("it is a zip, and must be a tar or tar.gz").into());
    };
    // No `PATH_MAX` limit: a command can build a longer path one component at a time.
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
