//! The digest of each file in a tree, to report which files changed.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use napbox_base::since_epoch;
use napbox_shared::names::{hex, sha256_hex};
use napbox_shared::tree::{Found, sha256_of};
use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use crate::folder::Folder;

/// By path.
#[derive(Default, Serialize, Deserialize)]
pub struct Inventory(BTreeMap<String, Item>);

/// A file's digest or a link's target, and its stamp.
#[derive(Serialize, Deserialize)]
struct Item(String, Option<Stamp>);

/// Device, inode, size and ctime (which no program can set). A file with the same stamp is not read again.
type Stamp = (u64, u64, u64, u64);

impl Inventory {
    /// Reads only the files that have changed since `earlier`.
    pub fn of(folder: &Folder, earlier: &Self) -> Result<Self> {
        let mut entries = Vec::new();
        folder.walk(&mut |found| {
            if !found.kind().is_dir() {
                entries.push((found.path.to_owned(), found.kind(), found.stat.st_mode & 0o100 != 0, stamp(found)));
            }
            Ok(true)
        })?;
        let mut items = BTreeMap::new();
        for (path, kind, is_executable, stamp) in entries {
            let name = path.to_string_lossy().into_owned();
            let content = match (earlier.0.get(&name), kind) {
                (Some(Item(content, known)), _) if stamp.is_some() && *known == stamp => content.clone(),
                (_, FileType::Symlink) => format!("a link to {}", folder.link_target(&path)?.display()),
                (_, FileType::RegularFile) => {
                    hex(&sha256_of(folder.file(&path)?)?) + if is_executable { " (executable)" } else { "" }
                }
                _ => "no regular file".into(),
            };
            items.insert(name, Item(content, stamp));
        }
        Ok(Self(items))
    }

    pub fn contents(&self) -> BTreeMap<&str, String> {
        self.0.iter().map(|(path, Item(content, _))| (path.as_str(), content.clone())).collect()
    }

    pub fn sha256(&self) -> String {
        sha256_hex(serde_json::json!(self.contents()).to_string())
    }
}

/// `None` if the file changed so recently that another change could get the same ctime.
fn stamp(found: &Found<'_>) -> Option<Stamp> {
    let stat = &found.stat;
    let changed = Duration::new(stat.st_ctime.try_into().ok()?, stat.st_ctime_nsec.try_into().ok()?);
    let tick = Duration::from_millis(if changed.subsec_nanos() == 0 { 2000 } else { 20 });
    let is_settled = since_epoch(SystemTime::now()) > changed + tick;
    is_settled.then_some((stat.st_dev as _, stat.st_ino, found.size(), changed.as_nanos().try_into().ok()?))
}
