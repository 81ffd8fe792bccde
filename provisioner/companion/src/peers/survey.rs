//! What the list of workspaces needs to know of stdio servers, and of MCP servers that have failed.

use std::collections::HashSet;
use std::sync::atomic::Ordering;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use napbox_shared::WorkspaceId;
use napbox_store::ListedWorkspace;
use napbox_workspace::Provisioner;
use serde_json::{Value, json};

use super::{Card, StandIn, cards, is_awake_here, server_of};

const SHOWN_FAILURES: usize = 20;
/// How many workspaces are looked at to find those. A stored failure may be of a server that is defined no more.
const CHECKED_FAILURES: usize = 200;

pub struct Survey {
    provisioner: Provisioner,
    /// Those of stdio servers.
    pub cards: Vec<Card>,
    /// The workspaces that have stored failures, and those of them with the latest.
    suspects: HashSet<WorkspaceId>,
    latest_suspects: Vec<WorkspaceId>,
}

impl Survey {
    pub async fn take(provisioner: &Provisioner) -> Result<Self> {
        let cards = cards(provisioner).await?.into_iter().filter(|card| card.has_client).collect();
        let suspects = provisioner.store().workspaces_with_failed_servers().await?;
        let latest_suspects = suspects.iter().take(CHECKED_FAILURES).cloned().collect();
        Ok(Self { provisioner: provisioner.clone(), cards, suspects: HashSet::from_iter(suspects), latest_suspects })
    }

    /// With their MCP servers' states, so that the list changes whenever a page of theirs does.
    pub fn stdio_servers(&self) -> Vec<Value> {
        let describe = |card: &Card| json!({ "workspace": card.workspace, "pid": card.pid, "servers": card.servers });
        self.cards.iter().map(describe).collect()
    }

    /// A conversation that has only talked has no record.
    pub fn add_unrecorded(&self, listed: &mut Vec<ListedWorkspace>) {
        for Card { workspace, since_ms, .. } in &self.cards {
            if listed.iter().all(|it| it.record.id != *workspace) {
                let since = UNIX_EPOCH + Duration::from_millis(since_ms.unsigned_abs());
                listed.push(ListedWorkspace::unrecorded(workspace.clone(), since));
            }
        }
    }

    /// The names of the workspace's failed servers, as its own page has them.
    pub async fn failed_servers(&self, id: &WorkspaceId) -> Vec<String> {
        let is_own = is_awake_here(&self.provisioner, id);
        if let Some(card) = server_of(&self.provisioner, id, &self.cards).filter(|_| !is_own) {
            return card.servers.iter().filter(|(_, state)| state == "failed").map(|(name, _)| name.clone()).collect();
        }
        if !self.suspects.contains(id) {
            return Vec::new();
        }
        // A stdio server makes lists only to notice that they change.
        let needs_none = is_own || self.provisioner.host().serves_stdio.load(Ordering::Relaxed);
        let stand_in = if needs_none { None } else { StandIn::briefly(&self.provisioner, id).await.ok().flatten() };
        let workspace = stand_in.map_or_else(|| self.provisioner.workspace(id.clone()), |it| it.workspace.clone());
        workspace.servers.failed().await
    }

    pub async fn failures(&self) -> Vec<Value> {
        let (mut failures, mut seen) = (Vec::new(), HashSet::new());
        for id in self.cards.iter().map(|card| &card.workspace).chain(&self.latest_suspects) {
            if failures.len() < SHOWN_FAILURES && seen.insert(id) {
                let servers = self.failed_servers(id).await;
                failures.extend((!servers.is_empty()).then(|| json!({ "workspace": id, "servers": servers })));
            }
        }
        failures
    }
}
