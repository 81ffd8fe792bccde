//! Reads MCP server definitions from the files that other tools keep, as they are.
//!
//! A file becomes a [`document`], whatever its syntax; its layout says where the entries are; and one reader takes an
//! entry in any tool's spelling. Only a file that cannot be parsed is an error: a bad entry is disabled by name.

mod added;
pub mod document;
mod entry;
mod env_file;
mod fingerprint;
mod layout;
mod own_entry;
mod secrets;
mod variables;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use napbox_shared::mcp::ServerDefinition;
use napbox_shared::names::ServerName;

pub use added::{is_for_the_host, read_agents_entry, read_operators_entry};
use document::{Document, Field, Invalid};
use entry::{Dialect, EntryReader};
pub use fingerprint::is_secret_name;
pub use secrets::is_valid_secret_name;
pub use variables::{Surroundings, Variables, is_variable_name};

/// The servers of one file, for a program that runs them all where it runs itself, and has no secrets.
pub fn load(path: &Path) -> Result<Vec<ServerEntry>, Invalid> {
    let surroundings = Surroundings { fixed_location: Some(Location::Host), ..Surroundings::of_this_process()? };
    Ok(load_in(path, &surroundings)?.entries.iter().map(|entry| entry.with_secrets(&BTreeMap::new())).collect())
}

/// The servers of another tool's file, less napbox's own entry.
pub fn load_in(path: &Path, surroundings: &Surroundings) -> Result<Servers, Invalid> {
    let document = Document::read(&surroundings.current_dir.join(path))?;
    let layout = layout::find(&document, surroundings)?;
    let mut reader = EntryReader::new(layout.dialect, layout.variables);
    reader.files.push(document.path().to_owned());
    let mut entries = Vec::new();
    for (name, field) in layout.entries {
        if own_entry::starts_napbox(&name, &field) {
            tracing::debug!("{}", field.invalid("is napbox's own entry, and is skipped"));
        } else if layout.turned_off.contains(&name.as_str()) {
            entries.push(entry::disabled(&name, &field.invalid("is turned off for this project")));
        } else {
            entries.push(reader.read(&name, &field)?);
        }
    }
    Ok(Servers { entries, files: reader.files })
}

/// The servers of the `[mcp]` table of napbox's own file, where an unknown key is an error.
pub fn read_own_table(table: &Field, variables: Variables) -> Result<Servers, Invalid> {
    let mut reader = EntryReader::new(Dialect::Napbox, variables);
    let entries = table.members()?.into_iter().map(|(name, field)| reader.read(name, &field));
    Ok(Servers { entries: entries.collect::<Result<_, _>>()?, files: reader.files })
}

/// What a file defines.
pub struct Servers {
    /// In the file's order, each name once.
    pub entries: Vec<ServerEntry>,
    /// The files that the entries depend on, `envFile`s among them.
    pub files: Vec<PathBuf>,
}

/// One entry of a file.
#[derive(Clone, PartialEq)]
pub enum ServerEntry {
    /// It can be used.
    Usable(Box<ServerConfig>),
    /// It cannot, and its neighbours are not affected.
    Disabled {
        /// The entry's name.
        name: ServerName,
        /// The file, the cause and the fix.
        reason: String,
    },
}

impl ServerEntry {
    /// The operator's label for it.
    pub fn name(&self) -> &ServerName {
        match self {
            Self::Usable(server) => &server.definition.name,
            Self::Disabled { name, .. } => name,
        }
    }

    /// Its server, unless it is disabled.
    pub fn usable(&self) -> Option<&ServerConfig> {
        match self {
            Self::Usable(server) => Some(server),
            Self::Disabled { .. } => None,
        }
    }
}

/// A server, and how napbox is to treat it.
#[derive(Clone, PartialEq)]
pub struct ServerConfig {
    /// How to reach it.
    pub definition: std::sync::Arc<ServerDefinition>,
    /// Where it runs, or is dialled from.
    pub location: Location,
    /// When its catalogue is first asked for.
    pub discovery: Discovery,
    /// A digest of what decides its catalogue, without secrets, so that rotating a key does not change it.
    pub fingerprint: String,
    /// The secrets that it refers to. With any, it works only after [`ServerEntry::with_secrets`].
    pub secret_names: BTreeSet<String>,
    /// For a URL whose authorization server does not register clients by itself.
    pub oauth: OAuthClient,
}

/// Where a server runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    /// In the sandbox, on the same files as the shell.
    Sandbox,
    /// On the host, where calling it wakes nothing.
    Host,
}

/// When a server's catalogue is first asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Discovery {
    /// At the first list request, waking the sandbox if need be.
    Once,
    /// Never in order to list.
    Deferred,
}

/// An OAuth client that the operator registered.
#[derive(Clone, Default, PartialEq)]
pub struct OAuthClient {
    /// Its id.
    pub client_id: Option<String>,
    /// Its secret, if it has one.
    pub client_secret: Option<String>,
    /// The scopes to ask for.
    pub scopes: Vec<String>,
    /// The loopback port of its registered redirect address.
    pub callback_port: Option<u16>,
}
