//! Which sandboxes can write which folders, across all processes, and whether each is active.
//!
//! A sandbox's file starts with a counter, which is odd from the start of a call until its processes are gone and its
//! changes have been checked. A change is the user's if every counter was even throughout. The file is locked for as
//! long as a napbox or a keeper is responsible for that check.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use napbox_shared::disk::lock;
use napbox_shared::{atomic, random_token};
use serde::{Deserialize, Serialize};

use crate::Policy;
use crate::ledger::Ledger;
use crate::mounts::Seal;

/// The number is the version of the stored format.
const FOLDER: &str = "protected/1";

#[derive(Serialize, Deserialize)]
pub struct Sandbox {
    boot: String,
    pub policy: Policy,
    pub seals: Vec<Seal>,
}

pub struct Member {
    pub path: PathBuf,
    pub file: File,
    pub sandbox: Sandbox,
    /// As it was last read or written.
    counter: u64,
}

/// The registry under its exclusive lock, which is needed to judge or repair a file.
pub struct Registry {
    pub members: Vec<Member>,
    pub ledger: Ledger,
    folder: PathBuf,
    _lock: File,
}

pub fn folder_in(state_dir: &Path) -> PathBuf {
    state_dir.join(FOLDER)
}

impl Registry {
    pub fn lock(state_dir: &Path) -> Result<Self> {
        let folder = folder_in(state_dir);
        let open = || {
            let ledger = Ledger(folder.join("approved"));
            atomic::create_dir_all(&ledger.0)?;
            let _lock = lock(&folder)?;
            let files = fs::read_dir(&folder)?.flatten().map(|entry| entry.path());
            let files = files.filter(|path| path.extension().is_some_and(|ending| ending == "sandbox"));
            let boot = boot_id();
            let read = |path: PathBuf| {
                let member = Member::read(&path).filter(|member| member.sandbox.boot == boot);
                member.or_else(|| fs::remove_file(&path).ok().and(None))
            };
            let members = files.filter_map(read).collect();
            std::io::Result::Ok(Self { members, ledger, folder: folder.clone(), _lock })
        };
        open().with_context(|| format!("cannot use {}", folder.display()))
    }

    /// The registry in `held`, which is locked first if that is empty.
    pub fn lock_once<'a>(held: &'a mut Option<Self>, state_dir: &Path) -> Result<&'a Self> {
        let registry = held.take().map_or_else(|| Self::lock(state_dir), Ok)?;
        Ok(held.insert(registry))
    }

    /// Adds a sandbox that is not active yet.
    pub fn join(&self, policy: Policy, seals: Vec<Seal>) -> Result<Member> {
        let path = self.folder.join(random_token() + ".sandbox");
        let sandbox = Sandbox { boot: boot_id(), policy, seals };
        let create = || {
            let mut file = File::create_new(&path)?;
            file.lock()?;
            file.write_all(&[&0_u64.to_le_bytes()[..], &serde_json::to_vec(&sandbox)?].concat())?;
            anyhow::Ok(file)
        };
        let file = create().with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Member { path, file, sandbox, counter: 0 })
    }

    /// Removes a sandbox, with the approved versions that only it needed.
    pub fn leave(&mut self, path: &Path) {
        fs::remove_file(path).ok();
        self.members.retain(|member| member.path != path);
        self.ledger.retain(|path| self.is_guarded(path));
    }

    pub fn is_guarded(&self, path: &Path) -> bool {
        self.members.iter().any(|member| member.sandbox.policy.covers(path))
    }

    /// The sandboxes that cover `path`, and were active when the lock was taken or have been since.
    pub fn suspects(&self, path: &Path) -> impl Iterator<Item = &Member> {
        let has_worked = |member: &&Member| member.is_active() || counter_in(&member.file) != Some(member.counter);
        self.members.iter().filter(move |member| member.sandbox.policy.covers(path)).filter(has_worked)
    }
}

impl Member {
    fn read(path: &Path) -> Option<Self> {
        let mut file = File::open(path).ok()?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).ok()?;
        let (counter, sandbox) = bytes.split_first_chunk()?;
        let sandbox = serde_json::from_slice(sandbox).ok()?;
        Some(Self { path: path.into(), file, sandbox, counter: u64::from_le_bytes(*counter) })
    }

    pub fn is_active(&self) -> bool {
        self.counter % 2 == 1
    }

    /// Whether its napbox and its keeper are both gone. Not valid for this process's own member.
    pub fn is_abandoned(&self) -> bool {
        self.file.try_lock_shared().is_ok()
    }

    pub fn set_active(&mut self, is_active: bool) -> Result<()> {
        if is_active != self.is_active() {
            let written = self.file.write_all_at(&(self.counter + 1).to_le_bytes(), 0);
            written.with_context(|| format!("cannot write {}", self.path.display()))?;
            self.counter += 1;
        }
        Ok(())
    }
}

fn counter_in(file: &File) -> Option<u64> {
    let mut bytes = [0; 8];
    file.read_exact_at(&mut bytes, 0).ok().map(|()| u64::from_le_bytes(bytes))
}

fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}
