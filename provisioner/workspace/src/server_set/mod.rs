//! The servers that a workspace has: those of the configuration, with its changes, variables and secrets.

pub mod changes;
pub mod likeness;
mod rights;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use napbox_mcp_config::document::Invalid;
use napbox_mcp_config::{Location, ServerConfig, ServerEntry, read_agents_entry, read_operators_entry};
use napbox_shared::ServerName;
use napbox_shared::mcp::{ServerDefinition, Transport};
use napbox_store::{Author, ServerChange, SettingsRecord};

use rights::{check_names, is_guarded};

/// All workspaces without their own server changes, variables or secrets share one instance.
#[derive(Default)]
pub struct ServerSet {
    /// The earlier entry wins a name clash, so an agent's servers come last.
    pub entries: Vec<ServerEntry>,
    added: BTreeSet<ServerName>,
    /// Those of `added` that an agent wrote.
    agents: BTreeSet<ServerName>,
    /// The digest of the servers and variables that the app has given the sandbox, if there are any.
    pub additions: Option<String>,
    /// The workspace's own variables.
    pub env: BTreeMap<String, String>,
}

impl ServerSet {
    pub fn new(configured: &[ServerEntry], record: &SettingsRecord) -> Self {
        // Ignore an agent's change if the configuration has since reserved that name for the host.
        let is_in_force =
            |change: &&ServerChange| change.author != Author::Agent || !is_guarded(configured, &[], &change.name);
        let changes: Vec<_> = record.servers.iter().filter(is_in_force).collect();
        let unchanged = configured.iter().filter(|entry| changes.iter().all(|change| change.name != *entry.name()));
        let mut entries: Vec<_> = unchanged.cloned().collect();
        let (agents, operators): (Vec<&ServerChange>, Vec<_>) =
            changes.iter().partition(|change| change.author == Author::Agent);
        let mut added = BTreeSet::new();
        for change in operators.iter().chain(&agents) {
            let Some(json) = &change.entry else { continue };
            let disabled = |reason| ServerEntry::Disabled { name: change.name.clone(), reason };
            entries.push(match read_added(&change.name, json, &change.author) {
                Ok(server) if change.author == Author::Agent => check_names(&server, configured, &entries)
                    .map_or_else(disabled, |()| ServerEntry::Usable(server.into())),
                Ok(server) => ServerEntry::Usable(server.into()),
                Err(fault) => disabled(fault.to_string()),
            });
            added.insert(change.name.clone());
        }
        let entries = entries.iter().map(|entry| with_env(entry.with_secrets(&record.secrets), &record.env));
        let agents = agents.iter().map(|change| change.name.clone()).collect();
        let set = Self { entries: entries.collect(), added, agents, additions: None, env: record.env.clone() };
        let is_the_apps = |name| set.is_added(name) && !set.is_agents(name);
        let in_sandbox = set.usable().filter(|it| it.location == Location::Sandbox && is_the_apps(&it.definition.name));
        Self { additions: likeness::of_additions(in_sandbox, &set.env), ..set }
    }

    /// Disables every configured server, for a workspace whose changes cannot be read and may have removed any.
    pub fn unknown(configured: &[ServerEntry], reason: &str) -> Self {
        let disable = |entry: &ServerEntry| ServerEntry::Disabled { name: entry.name().clone(), reason: reason.into() };
        Self { entries: configured.iter().map(disable).collect(), ..Self::default() }
    }

    pub fn entry(&self, name: &str) -> Option<&ServerEntry> {
        self.entries.iter().find(|entry| entry.name().as_str() == name)
    }

    pub fn usable(&self) -> impl Iterator<Item = &ServerConfig> {
        self.entries.iter().filter_map(ServerEntry::usable)
    }

    pub fn server(&self, name: &ServerName) -> Option<&ServerConfig> {
        self.entry(name.as_str())?.usable()
    }

    pub fn is_added(&self, name: &ServerName) -> bool {
        self.added.contains(name)
    }

    pub fn is_agents(&self, name: &ServerName) -> bool {
        self.agents.contains(name)
    }

    /// The server with this very definition, unless it is gone or an agent's.
    pub fn operators(&self, definition: &ServerDefinition) -> Option<&ServerConfig> {
        self.server(&definition.name).filter(|it| *it.definition == *definition && !self.is_agents(&definition.name))
    }

    /// Whether this server was added at run time, or is affected by the workspace's own variables.
    pub fn differs_from_config(&self, server: &ServerConfig) -> bool {
        self.is_added(&server.definition.name) || (server.location == Location::Sandbox && !self.env.is_empty())
    }
}

pub fn read_added(name: &ServerName, json: &str, author: &Author) -> Result<ServerConfig, Invalid> {
    match author {
        Author::Agent => read_agents_entry(name.as_str(), json),
        Author::Operator { folder, .. } => read_operators_entry(name.as_str(), json, Path::new(folder)),
    }
}

/// The entry with `${secret:NAME}` in place of each secret that it spells out, for a copy that must hold none.
pub fn entry_without_secrets(change: &ServerChange) -> Option<String> {
    let entry = change.entry.clone()?;
    let placeholders = read_added(&change.name, &entry, &change.author).map(|server| server.placeholders);
    Some(placeholders.iter().flatten().fold(entry, |entry, placeholder| placeholder.remove_from(&entry)))
}

/// Merges the workspace's variables into a sandbox server's, which win, so that changing one restarts the server.
fn with_env(mut entry: ServerEntry, env: &BTreeMap<String, String>) -> ServerEntry {
    if let ServerEntry::Usable(server) = &mut entry
        && server.location == Location::Sandbox
        && !env.is_empty()
        && let Transport::Stdio(launch) | Transport::Http { launch: Some(launch), .. } =
            &mut Arc::make_mut(&mut server.definition).transport
    {
        launch.env = env.clone().into_iter().chain(std::mem::take(&mut launch.env)).collect();
    }
    entry
}
