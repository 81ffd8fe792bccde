//! What a process leaves in the state directory for dashboards: whom it serves, and where it listens.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use napbox_http::Peer;
use napbox_shared::WorkspaceId;
use napbox_shared::atomic::Draft;
use napbox_workspace::Workspace;
use serde::{Deserialize, Serialize};

use crate::lease::Lease;

/// Follows the name of the card's lease. The number is the format.
const SUFFIX: &str = ".card-1";

#[derive(Clone, Serialize, Deserialize)]
pub struct Card {
    pub workspace: WorkspaceId,
    pub pid: u32,
    /// When it began to serve.
    pub since_ms: i64,
    pub peer: Peer,
    /// False for a dashboard's stand-in.
    pub has_client: bool,
    /// Each MCP server's name and state. With these here, a suspended process holds up no list.
    pub servers: Vec<(String, String)>,
    /// The configuration files whose powers wait for approval.
    pub waiting_files: Vec<PathBuf>,
}

/// Dropping it removes the card.
pub struct OwnCard {
    card: Card,
    path: PathBuf,
    _lease: Lease,
    _made: MadeFolders,
}

/// Innermost first. Those that are empty again are removed on drop.
struct MadeFolders(Vec<PathBuf>);

impl OwnCard {
    pub async fn put_out(workspace: &Workspace, peer: Peer, since_ms: i64) -> Result<Self> {
        // Nothing else may ever clear away those of killed servers.
        all(workspace);
        let folder = folder(workspace);
        let made = MadeFolders(folder.ancestors().take_while(|folder| !folder.exists()).map(Into::into).collect());
        let lease = Lease::take(workspace)?;
        let card = Card {
            workspace: workspace.id().clone(),
            pid: std::process::id(),
            since_ms,
            peer,
            has_client: workspace.site.is_served_on_stdio(),
            servers: Vec::new(),
            waiting_files: Vec::new(),
        };
        let mut own = Self { card, path: folder.join(format!("{}{SUFFIX}", lease.name)), _lease: lease, _made: made };
        own.update(workspace).await.map(|()| own)
    }

    pub async fn update(&mut self, workspace: &Workspace) -> Result<()> {
        let reports = workspace.servers.reports().await;
        self.card.servers = reports.into_iter().map(|report| (report.name, report.state.into())).collect();
        self.card.waiting_files = workspace.provisioner.config().trust.waiting().map(|(file, _)| file.into()).collect();
        // On this thread, so that no write can follow the removal.
        let draft = Draft::beside(&self.path)?;
        draft.file().write_all(&serde_json::to_vec(&self.card)?)?;
        Ok(draft.replace_unsynced()?)
    }
}

impl Drop for OwnCard {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
    }
}

impl Drop for MadeFolders {
    fn drop(&mut self) {
        self.0.iter().try_for_each(fs::remove_dir).ok();
    }
}

/// Those of running processes in `workspace`'s state directory, oldest first. The others are removed. This blocks.
pub fn all(workspace: &Workspace) -> Vec<Card> {
    let read = |entry: fs::DirEntry| {
        if !Lease::is_held(workspace, entry.file_name().to_str()?.strip_suffix(SUFFIX)?) {
            fs::remove_file(entry.path()).ok();
            return None;
        }
        serde_json::from_slice(&fs::read(entry.path()).ok()?).ok()
    };
    let mut cards: Vec<Card> =
        fs::read_dir(folder(workspace)).into_iter().flatten().flatten().filter_map(read).collect();
    cards.sort_by_key(|card| (card.since_ms, card.pid));
    cards
}

/// A card lies beside its lease.
fn folder(workspace: &Workspace) -> PathBuf {
    workspace.config().state_dir.join("leases")
}
