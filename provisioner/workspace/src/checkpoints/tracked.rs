//! A workspace as its recorder sees it. Everything here blocks.

use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::Result;
use napbox_base::block_on;
use napbox_sandbox::Awake;
use napbox_shared::journal::QUOTA_FOLDER;
use napbox_shared::protocol::Request;
use napbox_shared::tracking::remote::RemoteFolders;
use napbox_shared::tracking::{Entries, Folders, Rules, Tracker};
use napbox_skills::ADDED_FOLDER;
use parking_lot::Mutex;

use super::mirroring::MirroringFolders;
use super::records::Records;
use super::stored::StoredFolders;
use crate::{EventGuard, EventKind, ProtectedFiles, Remote, Site, coverage};

pub struct Tracked {
    pub site: Arc<Site>,
    pub remote: Arc<Remote>,
    pub protected: Arc<ProtectedFiles>,
    pub place: Place,
    /// `None` for a recorder that serves one operation while the sandbox sleeps.
    pub liveness: Option<Arc<Mutex<Liveness>>>,
}

/// Where the workdir and the home are.
#[derive(Clone)]
pub enum Place {
    Host,
    /// With the workdir as commands see it.
    Remote(Arc<Awake>, String),
    /// In the history, but for what the host has staged or mirrors.
    Stored,
}

#[derive(Clone, Default)]
pub enum Liveness {
    #[default]
    Starting,
    Awake(Weak<Awake>),
    Ended {
        idle_time: Duration,
        at: Instant,
    },
}

impl Place {
    pub fn track(&self, site: &Arc<Site>, last_known: Entries, watches: bool) -> Result<Box<dyn Folders>> {
        Ok(match self {
            Self::Host => {
                on_host(site, coverage::own_rules_on_host(&site.config(), &site.folders()), last_known, watches)
            }
            Self::Stored => Box::new(StoredFolders::new(site.clone(), last_known)),
            Self::Remote(awake, workdir) => {
                let rules = coverage::own_rules(&site.config(), workdir.into(), "~".into());
                let channel = block_on(awake.open(&Request::Track))?;
                let changes = awake.changes.clone();
                Box::new(RemoteFolders::start(channel, rules, last_known, Box::new(move || changes.counts()))?)
            }
        })
    }
}

fn on_host(site: &Site, rules: Rules, last_known: Entries, watches: bool) -> Box<dyn Folders> {
    let quota_dir = watches.then(|| site.config().state_dir.join(QUOTA_FOLDER));
    Box::new(Tracker::new(rules, last_known, quota_dir.as_deref()))
}

impl napbox_history::Workspace for Tracked {
    fn track(&self, is_own: bool, last_known: Entries) -> Result<Option<Box<dyn Folders>>> {
        let watches = self.liveness.is_some();
        match is_own {
            true => {
                let folders = self.place.track(&self.site, last_known, watches)?;
                Ok(Some(match self.place {
                    Place::Remote(..) => Box::new(MirroringFolders::new(folders, &self.site, self.remote.clone())),
                    Place::Host | Place::Stored => folders,
                }))
            }
            false => {
                Ok(coverage::user_rules(&self.site.config())
                    .map(|rules| on_host(&self.site, rules, last_known, watches)))
            }
        }
    }

    fn records(&self) -> Result<Vec<u8>> {
        Ok(serde_json::to_vec(&block_on(Records::of(self.site.store()))?)?)
    }

    fn restore_records(&self, records: &[u8]) -> Result<()> {
        block_on(serde_json::from_slice::<Records>(records)?.restore_file_records(self.site.store()))
    }

    fn added_skills(&self) -> PathBuf {
        self.site.folders().root.join(ADDED_FOLDER)
    }

    fn has_run_since(&self, time: Instant) -> bool {
        let liveness = self.liveness.as_ref().map(|liveness| liveness.lock().clone());
        match liveness {
            None | Some(Liveness::Starting) => false,
            Some(Liveness::Ended { idle_time, at }) => idle_time < at.saturating_duration_since(time),
            Some(Liveness::Awake(awake)) => {
                let since = time.elapsed();
                let idle_time =
                    awake.upgrade().and_then(|awake| block_on(awake.ask::<Duration>(&Request::IdleTime)).ok());
                idle_time.is_none_or(|idle_time| idle_time < since)
            }
        }
    }

    fn guard(&self) -> Result<Box<dyn FnOnce() -> Vec<String>>> {
        let finish = self.protected.guard_own_changes()?;
        Ok(Box::new(|| finish().iter().map(|held| napbox_base::printable(&held.path.to_string_lossy())).collect()))
    }

    fn note_checkpoint(&self, call: &napbox_history::Call, recorded: &napbox_history::Recorded) {
        let subject = if call.tool.is_empty() { "background" } else { &call.tool };
        let change = EventGuard::begin(&self.site, EventKind::Change, subject);
        change.remark(&(call.subject)());
        change.note_changes(recorded);
        change.finish(true);
    }
}
