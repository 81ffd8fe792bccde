//! The digest that a server's catalogue is cached under.
//!
//! Secrets are recognised by name. A wrong guess costs little either way: one more discovery, or a cached catalogue
//! that is corrected when the server next starts.

use std::collections::BTreeMap;

use napbox_shared::mcp::{Launch, ServerDefinition, Transport};
use napbox_shared::sha256_hex;

use crate::{Location, is_secret_name};

/// `transport` is the definition's, read again without its secret variables.
pub fn of(definition: &ServerDefinition, mut transport: Transport, location: Location) -> String {
    match &mut transport {
        Transport::Stdio(launch) => clear_launch(launch),
        Transport::Http { endpoint, launch } => {
            endpoint.url = without_secrets(&endpoint.url);
            clear_values(&mut endpoint.headers);
            launch.iter_mut().for_each(clear_launch);
        }
    }
    let on_host = location == Location::Host;
    sha256_hex(serde_json::json!([transport, on_host, definition.prefix, definition.tools]).to_string())
}

fn clear_launch(launch: &mut Launch) {
    clear_values(&mut launch.env);
    let mut follows_secret_flag = false;
    for argument in &mut launch.args {
        let is_flag = argument.starts_with('-');
        let is_secret = follows_secret_flag && !is_flag;
        follows_secret_flag =
            is_flag && !argument.contains('=') && !argument.starts_with("--no-") && is_secret_name(argument);
        *argument = if is_secret { String::new() } else { without_secrets(argument) };
    }
}

fn clear_values(table: &mut BTreeMap<String, String>) {
    for (name, value) in table {
        *value = if is_secret_name(name) { String::new() } else { without_secrets(value) };
    }
}

/// Drops a URL's password and secret parameters, and the value of `--token=…` or `Authorization: …`.
fn without_secrets(text: &str) -> String {
    if let Some(name) = secret_assignment(text) {
        return name.to_owned();
    }
    let Some((scheme, rest)) = text.split_once("://") else { return text.to_owned() };
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    let host = authority.rsplit('@').next().unwrap_or(authority);
    let query: Vec<_> = query.split('&').map(|pair| secret_assignment(pair).unwrap_or(pair)).collect();
    format!("{scheme}://{host}/{path}?{}", query.join("&"))
}

fn secret_assignment(text: &str) -> Option<&str> {
    let (name, _) = text.split_once(['=', ':'])?;
    (!name.contains([' ', '/', '\n']) && is_secret_name(name)).then_some(name)
}
