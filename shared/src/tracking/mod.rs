//! Finds what changed in some folders, and puts files back. It runs where the files are: on the host, or in the gateway.
//!
//! A path here is an area's name and then the names beneath that, with `/` between them. Everything blocks.

mod apply;
mod beneath;
mod entry;
mod look;
mod rebuildable;
pub mod remote;
mod tracker;

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::path::PathBuf;

pub use bstr::{BStr, BString, ByteSlice};
use serde::{Deserialize, Serialize};

pub use apply::TEMPORARY_NAME;
pub use entry::{Content, Digest, Entry, Omission, Stamp, copy_and_digest};
pub use tracker::Tracker;

/// The most files, folders and links that one tracker follows, since it keeps them all in memory.
pub const MAX_ENTRIES: usize = 1_000_000;

pub type Entries = BTreeMap<BString, Entry>;
/// What is now at each of some paths.
pub type Updates = BTreeMap<BString, Option<Entry>>;

#[derive(Clone, Serialize, Deserialize)]
pub struct Area {
    pub name: String,
    /// Absolute, and without links.
    pub path: PathBuf,
    /// Whether folders that can be rebuilt are left out.
    pub is_project: bool,
}

/// What to track.
#[derive(Clone, Serialize, Deserialize)]
pub struct Rules {
    pub areas: Vec<Area>,
    /// Absolute paths that are never looked at.
    pub excluded: Vec<PathBuf>,
    pub max_file_bytes: u64,
    /// For all files that are there at one time.
    pub max_bytes: u64,
}

/// One path's change.
#[derive(Clone, Serialize, Deserialize)]
pub struct Change {
    pub path: BString,
    pub old: Option<Entry>,
    pub new: Option<Entry>,
}

/// Tracked folders, on this machine or at the other end of a stream.
pub trait Folders: Send {
    /// Whether it is certain, without blocking, that nothing has changed since the last look.
    fn is_quiet(&self) -> bool;

    /// Has the next look examine every path.
    fn rescan(&mut self) {}

    /// Finds the changes since the last look, and stores new contents. After an error it must not be used again.
    ///
    /// Everything at and beneath `wanted` is examined and stored, however large or easily rebuilt.
    fn look(&mut self, wanted: &[BString], store: &mut dyn ContentSink) -> io::Result<Updates>;

    /// Makes the `changes`, which are sorted by path. Returns the paths that it left since they were not as `old` says.
    ///
    /// A file gets the present time, so that build tools see it as changed, unless `keeps_times`.
    fn apply(
        &mut self,
        changes: &[Change],
        keeps_times: bool,
        from: &mut dyn ContentSource,
    ) -> io::Result<Vec<BString>>;

    /// Why each look scans the folders, if it does.
    fn reason_for_scanning(&self) -> Option<&'static str> {
        None
    }
}

pub trait ContentSink {
    fn has(&mut self, digest: &Digest, size: u64) -> bool;

    /// Whether a file of this size may be stored now.
    fn admits(&mut self, size: u64) -> Result<(), Omission>;

    /// Stores all of `content`, and returns its digest and size.
    fn put(&mut self, content: &mut dyn Read) -> io::Result<(Digest, u64)>;
}

pub trait ContentSource {
    /// Called once for each change whose new entry is a file, in their order.
    fn copy(&mut self, digest: &Digest, size: u64, to: &mut dyn Write) -> io::Result<()>;
}

/// Whether `path` is `folder` or lies beneath it. Every path lies beneath the empty one.
pub fn is_within(path: &[u8], folder: &[u8]) -> bool {
    folder.is_empty() || path.strip_prefix(folder).is_some_and(|rest| matches!(rest, [] | [b'/', ..]))
}

/// `None` for an area.
pub fn parent_of(path: &[u8]) -> Option<&BStr> {
    path.rfind_byte(b'/').map(|slash| path[..slash].as_bstr())
}

/// The folders above `path`, from its parent up to its area.
pub fn ancestors_of(path: &[u8]) -> impl Iterator<Item = &BStr> {
    std::iter::successors(parent_of(path), |folder| parent_of(folder))
}

pub fn area_of(path: &[u8]) -> &BStr {
    path[..path.find_byte(b'/').unwrap_or(path.len())].as_bstr()
}

pub fn join(folder: &[u8], name: &[u8]) -> BString {
    [folder, name].join(&b'/').into()
}

/// The range of the paths beneath `folder`. `0` is the character after `/`.
pub fn beneath(folder: &[u8]) -> std::ops::Range<BString> {
    join(folder, b"")..[folder, b"0"].concat().into()
}
