//! Adds and removes a workspace's servers, as changes on top of the configuration.

use anyhow::Context;
use napbox_mcp_config::{Location, is_for_the_host};
use napbox_shared::names::ServerName;
use serde_json::Value;

use super::catalogues::prefix_of_added;
use super::rights::{Rights, is_guarded, may_stand};
use super::roster::{Roster, read_added};
use crate::store::{Author, ServerChange, SettingsRecord};
use crate::{Error, ErrorKind, Workspace};

const MAX_ADDED_SERVERS: usize = 64;
const MAX_ENTRY_BYTES: usize = 64 << 10;

impl Workspace {
    /// Gives this workspace the MCP server `name`, in place of any of that name. It starts and wakes nothing.
    ///
    /// `entry` is one member of an `mcpServers` object, such as `{"command": "mcp-server-time"}`. It has the rights of
    /// the configuration and can run a program on the host, so never pass one that a user or a model wrote.
    pub async fn add_mcp(&self, name: &str, entry: Value) -> Result<(), Error> {
        self.add_mcp_as(Rights::Operator, name, entry).await
    }

    /// Takes the MCP server `name` from this workspace and ends its processes. Says whether there was one.
    pub async fn remove_mcp(&self, name: &str) -> Result<bool, Error> {
        self.remove_mcp_as(Rights::Operator, name).await
    }

    pub(crate) async fn add_mcp_as(&self, rights: Rights, name: &str, entry: Value) -> Result<(), Error> {
        let name = parse_name(name)?;
        let cannot_add = |fault: String| ErrorKind::Invalid.error(format!("cannot add the MCP server: {fault}"));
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
        let (prefix, fingerprint) = (prefix_of_added(&name), server.fingerprint.clone());
        let _operation = self.operation().await?;
        self.change_settings(move |workspace, record| {
            workspace.check_rights(rights, record, &name)?;
            if rights == Rights::Agent {
                let configured = &workspace.provisioner().config().servers;
                may_stand(&server, configured, &Roster::new(configured, record).entries).map_err(cannot_add)?;
            }
            let others = record.servers.iter().filter(|change| change.entry.is_some() && change.name != name);
            if others.count() >= MAX_ADDED_SERVERS {
                return Err(ErrorKind::TooLarge.error(format!(
                    "cannot add `{name}`: {MAX_ADDED_SERVERS} servers were added already, which is the limit; remove one"
                )));
            }
            put(record, ServerChange { name, entry: Some(json), author });
            Ok(())
        })
        .await?;
        Ok(self.provisioner().store().forget_catalogues_under(self.id(), &prefix, Some(&fingerprint))?)
    }

    pub(crate) async fn remove_mcp_as(&self, rights: Rights, name: &str) -> Result<bool, Error> {
        let (name, author) = (parse_name(name)?, author_with(rights)?);
        let prefix = prefix_of_added(&name);
        let _operation = self.operation().await?;
        let removing = self.change_settings(move |workspace, record| {
            workspace.check_rights(rights, record, &name)?;
            let configured = &workspace.provisioner().config().servers;
            let was_there = Roster::new(configured, record).entry(name.as_str()).is_some();
            if configured.iter().any(|entry| *entry.name() == name) {
                put(record, ServerChange { name, entry: None, author });
            } else {
                record.servers.retain(|change| change.name != name);
            }
            Ok(was_there)
        });
        let was_there = removing.await?;
        self.provisioner().store().forget_catalogues_under(self.id(), &prefix, None)?;
        Ok(was_there)
    }

    /// Drops the added servers and brings the removed ones back, as far as `rights` reach. The next
    /// request applies that.
    pub(crate) fn forget_server_changes(&self, rights: Rights) -> Result<(), Error> {
        let forgotten = self.provisioner().store().edit_settings(self.id(), |record| {
            let (configured, changes) = (&self.provisioner().config().servers, record.servers.clone());
            let may_forget = |change: &mut ServerChange| {
                rights == Rights::Operator
                    || change.author == Author::Agent
                    || !is_guarded(configured, &changes, &change.name)
            };
            Ok(record.servers.extract_if(.., may_forget).collect::<Vec<_>>())
        });
        for change in forgotten? {
            self.provisioner().store().forget_catalogues_under(self.id(), &prefix_of_added(&change.name), None)?;
        }
        Ok(())
    }

    fn check_rights(&self, rights: Rights, record: &SettingsRecord, name: &ServerName) -> Result<(), Error> {
        if rights == Rights::Agent && is_guarded(&self.provisioner().config().servers, &record.servers, name) {
            return Err(ErrorKind::Forbidden.error(format!(
                "the MCP server `{name}` is the operator's to change: an agent can add, replace and remove servers in \
                 the sandbox only. Ask the operator, or use another name."
            )));
        }
        Ok(())
    }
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

fn parse_name(name: &str) -> Result<ServerName, Error> {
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
