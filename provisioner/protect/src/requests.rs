//! The queue of requests for the operator, shared by the processes that use one state directory.
//!
//! A request is one file, named by the digest of what it asks, so asking again adds none. Its id is random, and
//! so never comes to stand for anything else.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use napbox_shared::disk::{if_present, lock};
use napbox_shared::{atomic, random_token, sha256_hex};
use serde::{Deserialize, Serialize};

use crate::Content;
use crate::content::stored_path;
use crate::verdict::Kind;

const FORMAT: u32 = 1;
const POWER: &str = "power";
const MAX_REQUESTS: usize = 1000;
const MAX_TOTAL_BYTES: u64 = 256 << 20;

/// Something that only the operator can allow.
#[derive(Clone, Serialize, Deserialize)]
pub struct Request {
    format: u32,
    /// The id by which the operator approves or denies it.
    pub id: String,
    pub workspace: Option<String>,
    pub created: SystemTime,
    /// A denied power stays in the queue, so that it is not asked for again.
    pub is_denied: bool,
    pub ask: Ask,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ask {
    /// A power that a configuration file asks for.
    Power {
        file: PathBuf,
        /// The records that its approval goes into.
        records: Vec<PathBuf>,
        /// The power, as the configuration crate serialises it.
        power: serde_json::Value,
    },
    File(FileChange),
}

/// A version of a protected file that was held back.
#[derive(Clone, Serialize, Deserialize)]
pub struct FileChange {
    /// The project or writable folder that it lies in.
    pub root: PathBuf,
    /// Where it would go.
    #[serde(with = "stored_path")]
    pub path: PathBuf,
    pub(crate) kind: Kind,
    #[serde(with = "stored_path")]
    pub(crate) owner: PathBuf,
    /// What it would replace.
    pub before: Option<Content>,
    /// `None` would delete the file.
    pub after: Option<Content>,
}

pub struct Queue(PathBuf);

impl Queue {
    /// Reads and creates nothing.
    pub fn in_state_dir(state_dir: &Path) -> Self {
        Self(state_dir.join("requests"))
    }

    /// Stores a request for `ask`, or returns the existing one.
    pub fn add(&self, workspace: Option<&str>, ask: Ask) -> Result<Request> {
        let path = self.path_of(&ask)?;
        atomic::create_dir_all(&self.0).with_context(|| format!("cannot make {}", self.0.display()))?;
        let _lock = lock(&self.0)?;
        if let Some(earlier) = read(&path)? {
            if matches!(ask, Ask::File(_)) {
                // Other guards learn from this timestamp that the change was made again.
                File::open(&path)?.set_modified(SystemTime::now())?;
            }
            return Ok(earlier);
        }
        let sizes: Vec<_> = fs::read_dir(&self.0)?.flatten().filter_map(|it| Some(it.metadata().ok()?.len())).collect();
        ensure!(
            sizes.len() < MAX_REQUESTS && sizes.iter().sum::<u64>() < MAX_TOTAL_BYTES,
            "too many requests wait already; answer those that `napbox requests` lists"
        );
        let request = Request {
            format: FORMAT,
            id: random_token()[..8].into(),
            workspace: workspace.map(Into::into),
            created: SystemTime::now(),
            is_denied: false,
            ask,
        };
        self.save(&request).map(|()| request)
    }

    /// All of them, oldest first.
    pub fn list(&self) -> Result<Vec<Request>> {
        self.list_named("")
    }

    /// Only the requests for powers, which are small.
    pub fn list_powers(&self) -> Result<Vec<Request>> {
        self.list_named(POWER)
    }

    fn list_named(&self, prefix: &str) -> Result<Vec<Request>> {
        let names = self.names().into_iter().filter(|name| name.starts_with(prefix));
        let requests = names.filter_map(|name| self.by_name(&name).transpose());
        let mut requests = requests.collect::<Result<Vec<_>>>()?;
        requests.sort_by_key(|request| request.created);
        Ok(requests)
    }

    pub fn save(&self, request: &Request) -> Result<()> {
        let path = self.path_of(&request.ask)?;
        atomic::write(&path, &serde_json::to_vec(request)?).with_context(|| format!("cannot write {}", path.display()))
    }

    /// Removes `request`, if it is still there.
    pub fn remove(&self, request: &Request) -> Result<()> {
        let path = self.path_of(&request.ask)?;
        if_present(fs::remove_file(&path)).map(drop).with_context(|| format!("cannot remove {}", path.display()))
    }

    /// The names of the requests for files, each with when it was last asked.
    pub(crate) fn last_asked(&self) -> HashSet<(String, SystemTime)> {
        let with_time = |name: String| {
            let time = fs::metadata(self.0.join(&name)).ok()?.modified().ok()?;
            Some((name, time))
        };
        self.names().into_iter().filter(|name| !name.starts_with(POWER)).filter_map(with_time).collect()
    }

    fn names(&self) -> Vec<String> {
        let names = fs::read_dir(&self.0).into_iter().flatten().flatten().flat_map(|it| it.file_name().into_string());
        names.filter(|name| name.ends_with(".json")).collect()
    }

    pub(crate) fn by_name(&self, name: &str) -> Result<Option<Request>> {
        read(&self.0.join(name))
    }

    fn path_of(&self, ask: &Ask) -> Result<PathBuf> {
        let kind = if matches!(ask, Ask::Power { .. }) { POWER } else { "file" };
        Ok(self.0.join(format!("{kind}-{}.json", sha256_hex(serde_json::to_vec(ask)?))))
    }
}

fn read(path: &Path) -> Result<Option<Request>> {
    let bytes = if_present(fs::read(path)).with_context(|| format!("cannot read {}", path.display()))?;
    let Some(bytes) = bytes else { return Ok(None) };
    let request = serde_json::from_slice::<Request>(&bytes).ok().filter(|request| request.format == FORMAT);
    let unreadable = || format!("{} is damaged or from a newer napbox; upgrade napbox, or delete it", path.display());
    request.map(Some).with_context(unreadable)
}
