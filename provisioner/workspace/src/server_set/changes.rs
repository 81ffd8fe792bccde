//! Adds and removes a workspace's servers, as changes to its settings on top of the configuration.

use anyhow::{Context, Result};
use napbox_base::{Error, ErrorKind};
use napbox_mcp_config::{Location, ServerConfig, ServerEntry, is_for_the_host};
use napbox_shared::{ServerName, sha256_hex};
use napbox_store::{Author, ServerChange, SettingsRecord};
use serde_json::Value;

use super::rights::{check_names, is_guarded};
use super::{ServerSet, read_added};
use crate::Rights;

const MAX_ADDED_SERVERS: usize = 64;
const MAX_ENTRY_BYTES: usize = 64 << 10;

/// A server that is about to be added. It has passed the checks that do not depend on other servers.
pub struct Addition {
    pub server: ServerConfig,
    change: ServerChange,
}

impl Addition {
    pub fn read(rights: Rights, name: &str, entry: &Value) -> Result<Self, Error> {
        let name = parse_name(name)?;
        let json = entry.to_string();
        if json.len() > MAX_ENTRY_BYTES {
            let limit = MAX_ENTRY_BYTES >> 10;
            return Err(ErrorKind::TooLarge.error(format!("the entry of `{name}` is over {limit} KiB; shorten it")));
        }
        if entry.get("mcpServers").is_some() {
            return Err(cannot_add(format!("{name} holds `mcpServers`; give one entry from inside that")));
        }
        let mut author = author_with(rights)?;
        let server = read_added(&name, &json, &author).map_err(|fault| {
            match rights == Rights::Agent && is_for_the_host(name.as_str(), &json) {
                true => ErrorKind::Forbidden.error(cannot_add(fault.to_string())),
                false => cannot_add(fault.to_string()),
            }
        })?;
        if let Author::Operator { on_host, .. } = &mut author {
            *on_host = server.location == Location::Host;
        }
        Ok(Self { server, change: ServerChange { name, entry: Some(json), author } })
    }

    pub fn apply(self, configured: &[ServerEntry], record: &mut SettingsRecord) -> Result<(), Error> {
        let name = &self.change.name;
        if self.change.author == Author::Agent {
            check_unguarded(configured, record, name)?;
            check_names(&self.server, configured, &ServerSet::new(configured, record).entries).map_err(cannot_add)?;
        }
        let others = record.servers.iter().filter(|change| change.entry.is_some() && change.name != *name);
        if others.count() >= MAX_ADDED_SERVERS {
            return Err(ErrorKind::TooLarge.error(format!(
                "cannot add `{name}`: {MAX_ADDED_SERVERS} servers were added already, which is the limit; remove one"
            )));
        }
        put(record, self.change);
        Ok(())
    }
}

/// Returns whether the server existed.
pub fn remove(
    rights: Rights,
    name: ServerName,
    configured: &[ServerEntry],
    record: &mut SettingsRecord,
) -> Result<bool, Error> {
    if rights == Rights::Agent {
        check_unguarded(configured, record, &name)?;
    }
    let was_there = ServerSet::new(configured, record).entry(name.as_str()).is_some();
    if configured.iter().any(|entry| *entry.name() == name) {
        put(record, ServerChange { name, entry: None, author: author_with(rights)? });
    } else {
        record.servers.retain(|change| change.name != name);
    }
    Ok(was_there)
}

/// Drops added servers and restores removed ones, as far as `rights` allow. Returns the changes that were undone.
pub fn forget(rights: Rights, configured: &[ServerEntry], record: &mut SettingsRecord) -> Vec<ServerChange> {
    let changes = record.servers.clone();
    let may_forget = |change: &mut ServerChange| {
        rights == Rights::Operator || change.author == Author::Agent || !is_guarded(configured, &changes, &change.name)
    };
    record.servers.extract_if(.., may_forget).collect()
}

/// The key prefix of an added server's catalogues, used to delete them with it. The fingerprint follows the prefix.
pub fn prefix_of_added(name: &ServerName) -> String {
    format!("added {} ", sha256_hex(name.as_str()))
}

fn check_unguarded(configured: &[ServerEntry], record: &SettingsRecord, name: &ServerName) -> Result<(), Error> {
    if is_guarded(configured, &record.servers, name) {
        return Err(ErrorKind::Forbidden.error(format!(
            "the MCP server `{name}` is the operator's to change: an agent can add, replace and remove servers in \
                 the sandbox only. Ask the operator, or use another name."
        )));
    }
    Ok(())
}

fn cannot_add(fault: String) -> Error {
    ErrorKind::Invalid.error(format!("cannot add the MCP server: {fault}"))
}

/// Refuses imported servers that could not have been added here.
pub fn check_imported(servers: &[(ServerName, Option<String>)]) -> Result<(), Error> {
    let mut added = servers.iter().filter_map(|(name, entry)| Some((name, entry.as_ref()?)));
    if added.clone().count() > MAX_ADDED_SERVERS || servers.len() > 16 * MAX_ADDED_SERVERS {
        return Err(
            ErrorKind::TooLarge.error(format!("it adds more than {MAX_ADDED_SERVERS} MCP servers; remove some"))
        );
    }
    let is_unfit =
        |(name, json): &(&ServerName, &String)| json.len() > MAX_ENTRY_BYTES || is_for_the_host(name.as_str(), json);
    match added.find(is_unfit) {
        None => Ok(()),
        Some((name, _)) => Err(ErrorKind::Invalid.error(format!(
            "its MCP server `{name}` is for the host or over {} KiB, which no export is; remove it",
            MAX_ENTRY_BYTES >> 10
        ))),
    }
}

pub fn parse_name(name: &str) -> Result<ServerName, Error> {
    name.parse().map_err(|error| ErrorKind::Invalid.error(error))
}

fn author_with(rights: Rights) -> anyhow::Result<Author> {
    if rights == Rights::Agent {
        return Ok(Author::Agent);
    }
    let folder = std::env::current_dir().context("the current directory cannot be used")?;
    Ok(Author::Operator { folder: folder.display().to_string(), on_host: false })
}

fn put(record: &mut SettingsRecord, change: ServerChange) {
    match record.servers.iter_mut().find(|known| known.name == change.name) {
        Some(known) => *known = change,
        None => record.servers.push(change),
    }
}
