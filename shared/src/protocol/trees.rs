//! Whole files and folders, for a host that cannot see the sandbox's disk.
//!
//! The link that a path itself names is followed, and none beneath it.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::tree::{Digest, Limits};

/// The name of a tree's top in the tar that carries it.
pub const TOP: &str = "top";

#[derive(Serialize, Deserialize)]
pub enum TreeRequest {
    /// The reply is [`Digests`] of these paths, and of each entry of the folder `each_in`.
    Digest {
        /// Where the other paths start.
        base: String,
        paths: Vec<String>,
        each_in: String,
        /// For each of them.
        limits: Limits,
    },
    /// The gateway sends the tree as a tar, in bulk. It has no entry if nothing is there.
    Pack {
        path: String,
        /// Names in it that are left out.
        except: Vec<String>,
        /// For all of it.
        limits: Limits,
    },
    /// The host sends a tar in bulk, which atomically replaces the path. The reply is `()`.
    Unpack {
        /// A file or a folder. Missing folders above it are made.
        path: String,
        /// What to do with the existing tree.
        old: Old,
    },
    /// Removes what is at this path, and no link's target. The reply says whether there was anything.
    Remove(String),
    /// The reply is the path's [`FileStat`], if there is one.
    Inspect(String),
    /// The reply is the path with its links followed, as far as it exists.
    Resolve(String),
    /// The gateway sends one file's bytes in bulk. Unlike `Pack`, it lifts no mode that is in the way.
    Load { path: String, max_bytes: u64 },
    /// The host sends one file's bytes in bulk, which atomically replace it, if a command could write it. Missing
    /// folders are made. The reply is its [`FileStat`].
    Store(String),
    /// The reply is a [`Listing`].
    List(List),
    /// The reply is `()`.
    LinkPrepared(LinkPrepared),
}

/// Makes the links in the workdir and the home lead to one [prepared environment](crate::prepared), or removes them.
#[derive(Clone, Serialize, Deserialize)]
pub struct LinkPrepared {
    /// The folder that holds its `workdir` and `home`.
    pub environment: Option<String>,
    pub workdir: String,
    /// Names in the workdir that are left alone.
    pub except: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Old {
    /// It is deleted.
    Replaced,
    /// It is renamed.
    Displaced,
    /// A folder keeps the files that the new one lacks. Only each file's replacement is atomic.
    Merged,
}

/// For each path that exists: its digest, or the error.
pub type Digests = BTreeMap<String, Result<Digest, String>>;

#[derive(Serialize, Deserialize)]
pub struct List {
    pub path: String,
    /// Names in it that are left out.
    pub except: Vec<String>,
    /// List instead all but folders, at any depth, that changed at this time or later.
    pub since: Option<SystemTime>,
    /// Only paths that sort after this one.
    pub after: Option<String>,
    pub limit: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Listing {
    /// By their paths from the folder.
    pub entries: BTreeMap<String, FileStat>,
    pub incomplete: bool,
    /// When the listing began, by the clock that stamps the sandbox's files.
    pub as_of: SystemTime,
}

#[derive(Serialize, Deserialize)]
pub struct FileStat {
    /// Its type and permissions, as `stat` gives them.
    pub mode: u32,
    /// In bytes; 0 for anything but a file.
    pub size: u64,
    pub modified: SystemTime,
}
