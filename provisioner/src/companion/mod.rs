//! The companion: plans, missions, watchers and screens for the agent, and what the dashboard shows the operator.
//!
//! The agent reasons; this keeps the record and the evidence. All of it lies in the database, so every process that
//! shares the state directory sees the same. `web/` holds the pages that the HTTP edge serves.

pub mod attendant;
pub mod files;
mod lease;
pub mod overview;
pub mod plans;
mod projects;
pub mod screen;
mod tools;
pub mod transfer;
pub mod watch;

use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::{Instant, sleep};

pub use tools::TOOLS;

use crate::config::Toolset;
use crate::store::Documents;
use crate::{Config, ErrorKind, Workspace};

/// Another process may make the change that is waited for, so waiting is polling.
const POLL: Duration = Duration::from_millis(100);

pub fn is_on(config: &Config) -> bool {
    config.toolsets.contains(&Toolset::Companion)
}

/// Gives the workspace a record, which a stdio server's lacks until it has something to keep.
pub fn enrol(workspace: &Workspace) -> Result<()> {
    let store = workspace.provisioner().store();
    if store.workspace(workspace.id())?.is_some() { Ok(()) } else { store.record_use(workspace.id()) }
}

fn read<T>(workspace: &Workspace, work: impl FnOnce(&Documents<'_>) -> Result<T>) -> Result<T> {
    workspace.provisioner().store().read_documents(workspace.id(), work)
}

fn change<T>(workspace: &Workspace, work: impl FnOnce(&Documents<'_>) -> Result<T>) -> Result<T> {
    workspace.provisioner().store().change_documents(workspace.id(), work)
}

/// Repeats `look` until it gives what `is_awaited`, or for `patience`, and gives its last answer.
async fn wait_for<T, F: Future<Output = Result<T>>>(
    patience: Duration,
    look: impl Fn() -> F,
    is_awaited: impl Fn(&T) -> bool,
) -> Result<T> {
    let deadline = Instant::now() + patience;
    loop {
        let began = Instant::now();
        let seen = look().await?;
        let left = deadline.saturating_duration_since(Instant::now());
        if is_awaited(&seen) || left.is_zero() {
            return Ok(seen);
        }
        // A look at a large folder must not take up a whole core.
        sleep(POLL.max(began.elapsed() * 4).min(left)).await;
    }
}

fn invalid(why: impl std::fmt::Display) -> anyhow::Error {
    ErrorKind::Invalid.error(why).into()
}

fn conflict(why: impl std::fmt::Display) -> anyhow::Error {
    ErrorKind::Conflict.error(why).into()
}

/// `text` without the space around it, unless that is empty or longer than `max_bytes`.
fn bounded(what: &str, text: &str, max_bytes: usize) -> Result<String> {
    let (text, bytes) = (text.trim(), text.trim().len());
    ensure!(bytes > 0, invalid(format!("{what} is empty; write something in it")));
    ensure!(bytes <= max_bytes, invalid(format!("{what} has {bytes} bytes and may have {max_bytes}; shorten it")));
    Ok(text.into())
}
