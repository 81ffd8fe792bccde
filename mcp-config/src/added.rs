//! Reads one `mcpServers` entry that was added to a workspace at run time.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::document::{Field, Invalid, Node};
use crate::entry::Keys;
use crate::{Dialect, EntryReader, Expansion, Location, ServerConfig, Surroundings, Variables, own_entry};

/// Reads an operator's entry as if it were in a file in `folder`.
pub fn read_operators_entry(name: &str, json: &str, folder: &Path) -> Result<ServerConfig, Invalid> {
    let surroundings = Surroundings { current_dir: folder.into(), ..Surroundings::of_this_process()? };
    let node = Node::from_json(json)?;
    let entry = node.named(name);
    let server = read(name, &entry, &find_keys(&entry)?, Variables::new(&surroundings, folder))?;
    if server.location == Location::Host && own_entry::starts_napbox(name, &entry) {
        return Err(entry.invalid("would start napbox inside napbox without end; name another server"));
    }
    Ok(server)
}

/// Reads an agent's entry. It runs in the sandbox, and reading it touches no variable, file or secret of the host.
pub fn read_agents_entry(name: &str, json: &str) -> Result<ServerConfig, Invalid> {
    let node = Node::from_json(json)?;
    let entry = node.named(name);
    let server = read_untrusted(name, &entry)?;
    if server.location == Location::Host {
        return Err(entry.invalid(
            "would be started or dialled on the host, and an agent can add servers in the sandbox only; give a \
             `command` without a `location`, or a `url` with \"location\": \"sandbox\"",
        ));
    }
    Ok(server)
}

/// Whether [`read_agents_entry`] refuses an entry for no other reason than that it is for the host.
pub fn is_for_the_host(name: &str, json: &str) -> bool {
    let server = Node::from_json(json).and_then(|node| read_untrusted(name, &node.named(name)));
    server.is_ok_and(|server| server.location == Location::Host)
}

/// Rejects the unknown keys that reading an entry would ignore.
pub fn refuse_unknown_keys(name: &str, json: &str) -> Result<(), Invalid> {
    let node = Node::from_json(json)?;
    let entry = node.named(name);
    match find_keys(&entry)?.unknown.first() {
        Some((field, _)) => Err(field.invalid("is not a known key; leave it out")),
        None => Ok(()),
    }
}

fn read_untrusted(name: &str, entry: &Field) -> Result<ServerConfig, Invalid> {
    let keys = find_keys(entry)?;
    let from_the_host =
        [&keys.env_vars, &keys.env_headers, &keys.bearer_variable, &keys.client_id, &keys.client_secret];
    if let Some(field) = from_the_host.into_iter().flatten().next() {
        return Err(field.invalid("would use the host's credentials, which an agent cannot; leave it out"));
    }
    let nothing = Surroundings {
        environment: BTreeMap::new(),
        // Left for the sandbox, which has a home of its own.
        home: Some("~".into()),
        current_dir: PathBuf::new(),
        project: PathBuf::new(),
        writable: Vec::new(),
        fixed_location: None,
    };
    let variables = Variables { expansion: Expansion::Untrusted, ..Variables::new(&nothing, Path::new("")) };
    read(name, entry, &keys, variables)
}

fn find_keys<'a>(entry: &Field<'a>) -> Result<Keys<'a>, Invalid> {
    let keys = Keys::find(entry, Dialect::Common)?;
    // It would be read again at each start, when the sandbox may have changed it.
    if let Some(field) = &keys.env_file {
        return Err(field.invalid("works in configuration files only; give the variables in `env`"));
    }
    match keys.unknown.iter().find_map(|(field, meant)| Some((field, (*meant)?))) {
        Some((field, meant)) => Err(field.invalid(format!("is not a known key; did you mean `{meant}`?"))),
        None => Ok(keys),
    }
}

fn read(name: &str, entry: &Field, keys: &Keys, variables: Variables) -> Result<ServerConfig, Invalid> {
    EntryReader::new(Dialect::Common, variables).server(name, entry, keys, &BTreeMap::new())
}
