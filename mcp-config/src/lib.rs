//! Reads MCP server definitions from the files that other tools keep, as they are.
//!
//! A file becomes a [`document`], whatever its syntax; its layout says where the entries are; and one reader takes an
//! entry in any tool's spelling. Only a file that cannot be parsed is an error: a bad entry is disabled by name.

mod added;
pub mod document;
mod endpoint;
mod entry;
mod env_file;
mod fingerprint;
mod host_use;
mod layout;
mod own_entry;
mod placeholders;
mod secrets;
mod server;
mod spelling;
mod variables;
mod written_secrets;

use std::collections::BTreeMap;
use std::path::Path;

pub use added::{is_for_the_host, read_agents_entry, read_operators_entry, refuse_unknown_keys};
use document::{Document, Field, Invalid};
pub use endpoint::OAuthClient;
use entry::{Dialect, EntryReader};
use env_file::EnvFile;
pub use env_file::EnvFilePath;
pub use host_use::{HostUse, Location};
pub use placeholders::{PLACEHOLDER_PREFIX, Placeholder, holds_placeholder};
pub use secrets::{Secret, is_secret_name, is_valid_secret_name};
pub use server::{Discovery, ServerConfig, ServerEntry, Servers};
use variables::Expansion;
pub use variables::{Surroundings, Variables, is_variable_name};
pub use written_secrets::gets_placeholder;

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
    let mut entries = Vec::new();
    for (name, field) in layout.entries {
        if own_entry::starts_napbox(&name, &field) {
            tracing::debug!("{}", field.invalid("is napbox's own entry, and is skipped"));
        } else if let Some(cause) = layout.switches.why_off(&name) {
            entries.push(entry::disabled(&name, &field.invalid(cause)));
        } else {
            entries.push(reader.read(&name, &field)?);
        }
    }
    Ok(Servers { entries, host_use: reader.host_use })
}

/// The servers of the `[mcp]` table of napbox's own file, where an unknown key is an error.
pub fn read_own_table(table: &Field, variables: Variables) -> Result<Servers, Invalid> {
    let mut reader = EntryReader::new(Dialect::Napbox, variables);
    let entries = table.members()?.into_iter().map(|(name, field)| reader.read(name, &field));
    Ok(Servers { entries: entries.collect::<Result<_, _>>()?, host_use: reader.host_use })
}
