//! Keeps a project within its quota.
//!
//! What the host writes is counted beforehand. What a run writes can only be measured, and a large project takes long
//! to measure, so that happens beside and after the run and leaves a mark for the next one.

use std::fs;
use std::io::ErrorKind;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use napbox_base::blocking;

use crate::folder::{Folder, MAX_ENTRIES};
use crate::names::MAX_DEPTH;
use crate::project::Project;
use crate::refusal::refuse;

const MARK: &str = "over-quota";
const INTERVAL: Duration = Duration::from_secs(1);
/// So many are measured in about the time that a fence takes to end.
const FEW_ENTRIES: u64 = 200;

/// The bytes in the files of `folder`; `None` if it has more than `entries`, or they lie too deep.
fn measure(folder: &Folder, entries: u64) -> Result<Option<u64>> {
    let mut bytes = 0_u64;
    let walked = folder.walk_within(entries, u64::MAX, &mut |found| {
        bytes += found.size();
        Ok(true)
    });
    match walked {
        Err(error) if error.kind() == ErrorKind::QuotaExceeded => Ok(None),
        walked => walked.map(|()| Some(bytes)).context("cannot measure the project; remove what cannot be read"),
    }
}

pub fn bytes_in(folder: &Folder) -> Result<u64> {
    match measure(folder, MAX_ENTRIES)? {
        Some(bytes) => Ok(bytes),
        None => refuse!(QuotaExceeded, "a project's quota is {MAX_ENTRIES} files, {MAX_DEPTH} deep; remove some"),
    }
}

/// Refuses to let the project reach `bytes`.
pub fn admit(project: &Project, bytes: u64) -> Result<()> {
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

/// Measures the project, and sets or clears its mark.
async fn check(project: &Project) -> Result<()> {
    let project = project.clone();
    blocking(move || {
        let folder = project.open()?;
        mark(&project, bytes_in(&folder).and_then(|bytes| admit(&project, bytes)))
    })
    .await
}

fn mark(project: &Project, verdict: Result<()>) -> Result<()> {
    let file = project.records.join(MARK);
    let marked = if verdict.is_ok() { fs::remove_file(file) } else { fs::write(file, "") };
    // There may have been no mark, or the project may be gone.
    marked.ok();
    verdict
}

pub async fn before_run(project: &Project) -> Result<()> {
    if project.records.join(MARK).exists() { check(project).await } else { Ok(()) }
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
pub async fn after_run(project: &Project) -> Result<()> {
    let (project, measured) = (project.clone(), project.clone());
    if let Some(bytes) = blocking(move || measure(&measured.open()?, FEW_ENTRIES)).await? {
        return mark(&project, admit(&project, bytes));
    }
    // One measurement serves all the runs that end before it begins.
    if let Some(waiting) = project.try_lock_alone("measure")? {
        tokio::spawn(async move {
            tokio::time::sleep(INTERVAL).await;
            drop(waiting);
            check(&project).await.ok();
        });
    }
    Ok(())
}
