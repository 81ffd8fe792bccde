//! Keeps a project within its quota.
//!
//! Writes by the host are checked in advance. Writes by a run can only be measured, which is slow for a large project,
//! so that happens during and after the run and leaves a marker file for the next one. A run that nobody measured,
//! because it was cancelled or its process ended, is measured before the next.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use napbox_base::blocking;
use napbox_base::locks::{Lock, Mode};
use napbox_shared::{random_token, task};
use parking_lot::Mutex;
use scopeguard::ScopeGuard;

use crate::folder::MAX_ENTRIES;
use crate::names::MAX_DEPTH;
use crate::refusal::refuse;
use crate::{Folder, Project};

const MARKER_FILE: &str = "over-quota";
const UNMEASURED_FOLDER: &str = "unmeasured";
const INTERVAL: Duration = Duration::from_secs(1);
/// This many can be measured in about the time that a fence takes to stop.
const FEW_ENTRIES: u64 = 200;

/// The runs that have ended, by their project's records, until the measurement that is due begins.
static DUE: Mutex<BTreeMap<PathBuf, Vec<Unmeasured>>> = Mutex::new(BTreeMap::new());

/// A file that stands for a run's writes until they have been measured. It is locked while a process is seeing to that.
pub struct Unmeasured {
    path: PathBuf,
    _lock: Lock,
}

impl Unmeasured {
    pub async fn note(project: &Project) -> Result<Self> {
        let (folder, name) = (project.records.join(UNMEASURED_FOLDER), random_token());
        Ok(Self { _lock: Lock::take(&folder, &name, Mode::Exclusive).await?, path: folder.join(name) })
    }

    fn abandoned(project: &Project) -> Vec<Self> {
        let folder = project.records.join(UNMEASURED_FOLDER);
        let adopt = |entry: fs::DirEntry| {
            let lock = Lock::try_take(&folder, entry.file_name().to_str()?, Mode::Exclusive).ok()??;
            Some(Self { path: entry.path(), _lock: lock })
        };
        fs::read_dir(&folder).into_iter().flatten().flatten().filter_map(adopt).collect()
    }

    fn settle(self) {
        fs::remove_file(&self.path).ok();
    }
}

/// The bytes in the files of `folder`; `None` if it has more than `entries`, or they lie too deep.
fn measure(folder: &Folder, entries: u64) -> Result<Option<u64>> {
    let mut bytes = 0_u64;
    let walked = folder.walk_within(entries, &mut |found| {
        bytes += found.size();
        Ok(true)
    });
    match walked {
        Err(error) if error.kind() == ErrorKind::QuotaExceeded => Ok(None),
        walked => walked.map(|()| Some(bytes)).context("cannot measure the project; remove what cannot be read"),
    }
}

pub fn bytes_in(folder: &Folder) -> Result<u64> {
    bytes_before_adding(folder, 0)
}

/// Fails unless `folder` has room for `new_entries` more files and folders.
pub fn bytes_before_adding(folder: &Folder, new_entries: u64) -> Result<u64> {
    match measure(folder, MAX_ENTRIES.saturating_sub(new_entries))? {
        Some(bytes) => Ok(bytes),
        None => refuse!(QuotaExceeded, "a project's quota is {MAX_ENTRIES} files, {MAX_DEPTH} deep; remove some"),
    }
}

/// Refuses to let the project reach `bytes`.
pub fn check_size(project: &Project, bytes: u64) -> Result<()> {
    let quota = project.workbench.posture().quota;
    if bytes > quota {
        refuse!(
            QuotaExceeded,
            "the project `{}` needs {bytes} bytes and its quota is {quota}; delete files with code_project_remove and \
             its `path`, or ask the operator to raise `workbench.quota`",
            project.name
        );
    }
    Ok(())
}

/// Measures the project, and creates or removes its marker file.
async fn check(project: &Project) -> Result<()> {
    let project = project.clone();
    blocking(move || {
        let folder = project.open()?;
        update_marker(&project, bytes_in(&folder).and_then(|bytes| check_size(&project, bytes)))
    })
    .await
}

fn update_marker(project: &Project, verdict: Result<()>) -> Result<()> {
    let file = project.records.join(MARKER_FILE);
    let marked = if verdict.is_ok() { fs::remove_file(file) } else { fs::write(file, "") };
    // There may have been no marker, or the project may be gone.
    marked.ok();
    verdict
}

async fn check_for(project: &Project, runs: Vec<Unmeasured>) -> Result<()> {
    let verdict = check(project).await;
    runs.into_iter().for_each(Unmeasured::settle);
    verdict
}

pub async fn before_run(project: &Project) -> Result<()> {
    let abandoned = Unmeasured::abandoned(project);
    if abandoned.is_empty() && !project.records.join(MARKER_FILE).exists() {
        return Ok(());
    }
    check_for(project, abandoned).await
}

/// Returns, with the reason, once the project is over its quota.
pub async fn exceeded(project: &Project) -> String {
    let mut pause = INTERVAL;
    loop {
        tokio::time::sleep(pause).await;
        let began = Instant::now();
        // A tree that changes under the walk can fail it once.
        if check(project).await.is_err()
            && let Err(error) = check(project).await
        {
            return format!("{error:#}");
        }
        pause = INTERVAL.max(10 * began.elapsed());
    }
}

/// Fails if the project is small enough to measure at once, and over its quota.
pub async fn after_run(project: &Project, run: Unmeasured) -> Result<()> {
    let measured = project.clone();
    if let Some(bytes) = blocking(move || measure(&measured.open()?, FEW_ENTRIES)).await? {
        let verdict = update_marker(project, check_size(project, bytes));
        run.settle();
        return verdict;
    }
    // One measurement serves all the runs that end before it begins.
    let is_first = {
        let mut due = DUE.lock();
        let runs = due.entry(project.records.clone()).or_default();
        runs.push(run);
        runs.len() == 1
    };
    if is_first {
        let project = project.clone();
        // In the library, a runtime can end before the process does.
        let taking = scopeguard::guard(project.records.clone(), |records| drop(DUE.lock().remove(&records)));
        task::spawn(async move {
            tokio::time::sleep(INTERVAL).await;
            let runs = DUE.lock().remove(&ScopeGuard::into_inner(taking)).unwrap_or_default();
            check_for(&project, runs).await.ok();
        });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_project_has_room_for_a_million_files_and_folders() {
        let project = tempfile::tempdir().unwrap();
        fs::create_dir(project.path().join("src")).unwrap();
        fs::write(project.path().join("src/main.sh"), "true").unwrap();
        let folder = Folder::open(project.path()).unwrap();
        assert_eq!(bytes_before_adding(&folder, 999_998).unwrap(), 4);
        assert!(bytes_before_adding(&folder, 999_999).unwrap_err().to_string().contains("1000000 files"));
    }
}
