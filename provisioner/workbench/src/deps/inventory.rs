//! The digest of each file in a tree, to report which files changed.

use std::collections::BTreeMap;

use anyhow::Result;
use napbox_shared::file_cache::Stamp;
use napbox_shared::tree::sha256_of;
use napbox_shared::{hex, sha256_hex};
use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use crate::Folder;

/// By path.
#[derive(Default, Serialize, Deserialize)]
pub struct Inventory(BTreeMap<String, Item>);

/// A file's digest or a link's target, and its stamp.
#[derive(Serialize, Deserialize)]
struct Item(String, Option<Stamp>);

impl Inventory {
    /// Reads only the files that have changed since `earlier`.
    pub fn of(folder: &Folder, earlier: &Self) -> Result<Self> {
        let mut entries = Vec::new();
        folder.walk(&mut |found| {
            if !found.kind().is_dir() {
                let is_executable = found.stat.st_mode & 0o100 != 0;
                entries.push((found.path.to_owned(), found.kind(), is_executable, Stamp::of(&found.stat)));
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
