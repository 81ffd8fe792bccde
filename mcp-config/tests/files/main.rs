//! Files as other tools save them, read through the crate's public functions.

mod dialects;
mod faults;
mod fingerprints;
mod variables;

use std::fs;
use std::path::PathBuf;

use napbox_mcp_config::{ServerConfig, ServerEntry, Servers, Surroundings, load_in};
use napbox_shared::mcp::{HttpEndpoint, Launch, Transport};
use serde_json::{Value, json};
use tempfile::TempDir;

/// A scratch folder with `home` and `project` in it, and an environment of its own.
struct Machine {
    root: TempDir,
    surroundings: Surroundings,
}

impl Machine {
    fn new(environment: &[(&str, &str)]) -> Self {
        let root = TempDir::new().expect("a scratch folder");
        let surroundings = Surroundings {
            environment: environment.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect(),
            home: Some(root.path().join("home")),
            current_dir: root.path().to_owned(),
            project: root.path().join("project"),
            writable: Vec::new(),
            fixed_location: None,
        };
        Self { root, surroundings }
    }

    fn path(&self, relative: &str) -> String {
        self.root.path().join(relative).display().to_string()
    }

    fn write(&self, relative: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.root.path().join(relative);
        fs::create_dir_all(path.parent().expect("a folder")).expect("a writable folder");
        fs::write(&path, content).expect("a writable file");
        path
    }

    fn try_load(&self, relative: &str, content: impl AsRef<[u8]>) -> Result<Servers, String> {
        load_in(&self.write(relative, content), &self.surroundings).map_err(|error| error.to_string())
    }

    fn load(&self, relative: &str, content: impl AsRef<[u8]>) -> Vec<ServerEntry> {
        self.try_load(relative, content).expect("a readable file").entries
    }

    /// One entry, as `server` in a project's `.mcp.json`.
    fn entry(&self, entry: Value) -> ServerEntry {
        self.load("project/.mcp.json", json!({"mcpServers": {"server": entry}}).to_string()).remove(0)
    }
}

fn names(entries: &[ServerEntry]) -> Vec<&str> {
    entries.iter().map(|entry| entry.name().as_str()).collect()
}

#[track_caller]
fn usable(entry: &ServerEntry) -> &ServerConfig {
    match entry {
        ServerEntry::Usable(server) => server,
        ServerEntry::Disabled { reason, .. } => panic!("disabled: {reason}"),
    }
}

#[track_caller]
fn reason(entry: &ServerEntry) -> &str {
    match entry {
        ServerEntry::Disabled { reason, .. } => reason,
        ServerEntry::Usable(_) => panic!("{} is usable", entry.name()),
    }
}

#[track_caller]
fn launch(entry: &ServerEntry) -> &Launch {
    usable(entry).definition.launch().expect("a command")
}

/// With the values that the host keeps in place of its placeholders.
#[track_caller]
fn launch_with_values(entry: &ServerEntry) -> Launch {
    let mut launch = launch(entry).clone();
    for placeholder in &usable(entry).placeholders {
        let value = placeholder.secret.value(&Default::default()).expect("no secret of a workspace");
        launch
            .args
            .iter_mut()
            .chain(launch.env.values_mut())
            .for_each(|it| *it = it.replace(&placeholder.text, &value));
    }
    launch
}

#[track_caller]
fn endpoint(entry: &ServerEntry) -> &HttpEndpoint {
    match &usable(entry).definition.transport {
        Transport::Http { endpoint, .. } => endpoint,
        Transport::Stdio(_) => panic!("{} has no URL", entry.name()),
    }
}

#[track_caller]
fn assert_mentions(message: &str, parts: &[&str]) {
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in: {message}");
    }
}
