//! What waits for the operator, by the workspace or the MCP server that it holds up. All of this blocks, and only reads.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use anyhow::Result;
use napbox_base::printable;
use napbox_config::Config;
use serde_json::{Value, json, to_value};

use crate::peers::Card;

/// How many of the requests with these `ids` each workspace has. A power counts for the stdio servers that lack it.
pub fn requests_by_workspace(config: &Config, ids: &[String], cards: &[Card]) -> Result<HashMap<String, usize>> {
    let mut counts = HashMap::new();
    if ids.is_empty() {
        return Ok(counts);
    }
    let ids: HashSet<_> = ids.iter().collect();
    let mut count = |workspace: &str| *counts.entry(workspace.to_owned()).or_default() += 1;
    for request in config.access_requests().read()?.iter().filter(|request| ids.contains(&request.id)) {
        count(&request.asker.workspace);
    }
    for request in config.queue().list()?.iter().filter(|request| ids.contains(&request.id)) {
        if let Some(workspace) = &request.workspace {
            count(workspace);
        } else if let Some(file) = to_value(&request.ask)?["power"]["file"].as_str() {
            let askers = cards.iter().filter(|card| card.waiting_files.iter().any(|it| it == Path::new(file)));
            askers.map(|card| card.workspace.as_str()).collect::<HashSet<_>>().into_iter().for_each(&mut count);
        }
    }
    Ok(counts)
}

/// By name, the servers that are off because their request has no answer or was denied.
pub fn unapproved_servers(config: &Config) -> Result<BTreeMap<String, Value>> {
    let mut servers = BTreeMap::new();
    let asks = config.trust.asks()?;
    if asks.is_empty() {
        return Ok(servers);
    }
    let requests = config.queue().list_powers()?;
    for ((_, power), ask) in config.trust.waiting().zip(asks) {
        let (fields, ask) = (to_value(power)?, to_value(ask)?);
        let request = requests.iter().find(|request| to_value(&request.ask).is_ok_and(|it| it == ask));
        if let Some((name, request)) = fields["server"]["name"].as_str().zip(request) {
            let about = json!({
                "is_denied": request.is_denied,
                "description": printable(&power.describe()),
                "command": config.command(&format!("approve {}", request.id)),
            });
            servers.insert(name.to_owned(), about);
        }
    }
    Ok(servers)
}
