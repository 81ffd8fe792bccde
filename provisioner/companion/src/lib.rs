//! The companion: plans, missions, watchers and screens for the agent, and what the dashboard shows the operator.
//!
//! All state is in the database, so every process that shares the state directory sees the same. `web` adds its routes
//! to the HTTP server.

mod contents;
mod documents;
mod export;
mod export_record;
mod files;
mod lease;
mod overview;
mod peers;
pub mod plans;
mod projects;
mod remote_control;
mod screen;
mod timeline;
mod tools;
mod usage;
mod waiting;
mod watch;
pub mod web;

use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use napbox_base::ErrorKind;
use napbox_config::{Config, Toolset};
use napbox_shared::task;
use napbox_workspace::{DocumentFilter, Extension, Owner, Tool, Workspace};
use tokio::time::{Instant, sleep};

/// Another process may make the change that is waited for, so waiting is polling.
const POLL: Duration = Duration::from_millis(100);

pub static EXTENSION: &dyn Extension = &Companion;

struct Companion;

#[async_trait]
impl Extension for Companion {
    fn tools(&self) -> &[Tool] {
        &tools::TOOLS
    }

    fn is_on(&self, config: &Config) -> bool {
        is_on(config)
    }

    fn document_filter(&self, owner: Owner) -> Option<DocumentFilter> {
        Some(export::filter(owner))
    }

    async fn after_import(&self, workspace: &Workspace) {
        if let Err(error) = screen::rewrite_events(workspace).await {
            tracing::warn!("cannot write the imported clicks of `{}`: {error:#}", workspace.id());
        }
    }
}

/// Begins a server's work in the background. `workspace` is the server's own.
pub async fn start(workspace: &Workspace) -> Result<()> {
    if workspace.provisioner.owner() == Owner::Operator {
        peers::attend(workspace, web::routes_of);
    }
    if !is_on(&workspace.config()) {
        return Ok(());
    }
    // A stdio server's settings, such as its project, are for its own workspace alone.
    let only = (workspace.provisioner.owner() == Owner::Operator).then(|| workspace.id().clone());
    task::spawn(plans::run_scheduler(workspace.provisioner.clone(), only));
    Ok(())
}

fn is_on(config: &Config) -> bool {
    config.toolsets.contains(&Toolset::Companion)
}

/// A stdio server's workspace has no record until it has something to keep.
async fn ensure_record(workspace: &Workspace) -> Result<()> {
    if workspace.store().record().await?.is_some() { Ok(()) } else { workspace.store().record_use().await }
}

/// Calls `poll` until `is_done` accepts its result or `timeout` has passed. Returns the last result.
async fn wait_for<T, F: Future<Output = Result<T>>>(
    timeout: Duration,
    poll: impl Fn() -> F,
    is_done: impl Fn(&T) -> bool,
) -> Result<T> {
    let deadline = Instant::now() + timeout;
    loop {
        let began = Instant::now();
        let seen = poll().await?;
        let left = deadline.saturating_duration_since(Instant::now());
        if is_done(&seen) || left.is_zero() {
            return Ok(seen);
        }
        // Polling a large folder must not take up a whole core.
        sleep(POLL.max(began.elapsed() * 4).min(left)).await;
    }
}

fn invalid(why: impl std::fmt::Display) -> anyhow::Error {
    ErrorKind::Invalid.error(why).into()
}

fn conflict(why: impl std::fmt::Display) -> anyhow::Error {
    ErrorKind::Conflict.error(why).into()
}

/// Trims `text`, and refuses it if it is then empty or longer than `max_bytes`.
fn checked_text(what: &str, text: &str, max_bytes: usize) -> Result<String> {
    let text = text.trim();
    let bytes = text.len();
    ensure!(bytes > 0, invalid(format!("{what} is empty; write something in it")));
    ensure!(bytes <= max_bytes, invalid(format!("{what} has {bytes} bytes and may have {max_bytes}; shorten it")));
    Ok(text.into())
}
