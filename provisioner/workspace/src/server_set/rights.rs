//! What an agent may do to a workspace's servers.

use napbox_mcp_config::{Location, ServerConfig, ServerEntry};
use napbox_shared::ServerName;
use napbox_shared::mcp::router::legal_name;
use napbox_store::ServerChange;

/// Whether only the operator may change the server `name`, because it runs or may run on the host.
pub fn is_guarded(configured: &[ServerEntry], changes: &[ServerChange], name: &ServerName) -> bool {
    let is_in_sandbox = |entry: &ServerEntry| entry.usable().is_some_and(|server| server.location == Location::Sandbox);
    configured.iter().any(|entry| entry.name() == name && !is_in_sandbox(entry))
        || changes.iter().any(|change| change.name == *name && change.is_on_host())
}

/// Refuses an agent's server whose tool names could impersonate those of another server, which the client may trust.
pub fn check_names(server: &ServerConfig, configured: &[ServerEntry], present: &[ServerEntry]) -> Result<(), String> {
    let name = &server.definition.name;
    let prefix = &server.definition.prefix;
    if prefix.is_empty() {
        return Err(format!("{name} has an empty `prefix`, which an agent's server cannot; leave that out"));
    }
    let start_of = |label: &str| legal_name(label) + "__";
    let starts = |name: &ServerName, prefix: &str| [start_of(name.as_str()), start_of(prefix)];
    let overlaps = |other: &&ServerEntry| {
        let others =
            starts(other.name(), other.usable().map_or(other.name().as_str(), |other| &other.definition.prefix));
        let clashes = |own: &String| others.iter().any(|other| own.starts_with(other) || other.starts_with(own));
        other.name() != name && starts(name, prefix).iter().any(clashes)
    };
    match configured.iter().chain(present).find(overlaps) {
        Some(other) => Err(format!(
            "{name} would name its tools like those of `{}`; choose another name or `prefix`",
            other.name()
        )),
        None => Ok(()),
    }
}
