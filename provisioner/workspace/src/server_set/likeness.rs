//! Digests that are equal only where two workspaces run the very same thing.
//!
//! A server's fingerprint will not do. It leaves out what looks like a secret, and whoever writes an entry can put a
//! program's code there, or the key to another account.

use std::collections::{BTreeMap, BTreeSet};

use napbox_mcp_config::ServerConfig;
use napbox_shared::sha256_hex;
use serde_json::json;

/// Leaves out the name, the prefix and the filters, which the server never learns.
pub fn of_server(server: &ServerConfig) -> String {
    let mut transport = json!(server.definition.transport).to_string();
    let mut keys = Vec::new();
    for placeholder in &server.placeholders {
        // Its text depends on the server's name. A workspace's own secret counts by its name, which the error has.
        transport = transport.replace(&placeholder.text, &format!("\0{}\0", keys.len()));
        keys.push(placeholder.secret.value(&BTreeMap::new()));
    }
    sha256_hex(json!([transport, keys, server.definition.startup_timeout]).to_string())
}

/// Of all that an app has added to a sandbox. One server there can change the files of the next, so they count
/// together.
pub fn of_additions<'a>(
    servers: impl Iterator<Item = &'a ServerConfig>,
    env: &BTreeMap<String, String>,
) -> Option<String> {
    let servers: BTreeSet<_> = servers.map(of_server).collect();
    (!servers.is_empty() || !env.is_empty()).then(|| sha256_hex(json!([servers, env]).to_string()))
}
