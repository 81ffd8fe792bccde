//! The MCP files that a project and its user already have.

use std::path::{Path, PathBuf};

use indexmap::{IndexMap, IndexSet};
use napbox_config::{Config, Network, settings_folder};
use napbox_mcp_config::{Location, Placeholder, ServerConfig, ServerEntry, Surroundings, load_in};

use super::clients::Client;

/// Programs that download the server which they start.
const DOWNLOADERS: &[&str] = &["npx", "uvx", "bunx", "pipx"];

pub struct FoundServers {
    /// The files to use. Of servers with the same name, the first wins.
    pub files: Vec<ServerFile>,
    /// Every file that was looked at.
    pub candidates: Vec<PathBuf>,
}

pub struct ServerFile {
    pub path: PathBuf,
    /// The clients that start its servers themselves.
    pub readers: &'static [Client],
    entries: Vec<ServerEntry>,
}

impl FoundServers {
    /// `named` are the user's own choice, which come first and are always kept.
    pub fn find(config: &Config, named: &[String], surroundings: &Surroundings, notes: &mut Vec<String>) -> Self {
        let mut candidates: IndexMap<_, _> = named.iter().map(|path| (PathBuf::from(path), &[][..])).collect();
        candidates.extend(usual_files(surroundings));
        let mut files = Vec::new();
        for (path, readers) in candidates.iter().filter(|(path, _)| path.is_file()) {
            let file = match load_in(path, surroundings) {
                Ok(servers) => ServerFile { path: path.clone(), readers, entries: servers.entries },
                Err(fault) => {
                    notes.push(format!("Left out until it is fixed: {fault}"));
                    continue;
                }
            };
            files.push((named.iter().any(|name| Path::new(name) == path), file));
        }
        // A file that only turns off another's servers, as Codex's in a project may, would do so for napbox too.
        let usable = files.iter().flat_map(|(_, file)| &file.entries).filter(|entry| entry.usable().is_some());
        let usable: IndexSet<_> = usable.map(|entry| entry.name().clone()).collect();
        let counts = |entry: &ServerEntry| entry.usable().is_some() || !usable.contains(entry.name());
        let files = files.into_iter().filter(|(is_named, file)| *is_named || file.entries.iter().any(counts));
        let found = Self { files: files.map(|(_, file)| file).collect(), candidates: candidates.into_keys().collect() };
        notes.extend(found.notes(config));
        found
    }

    /// The names of the servers that `client` would start beside napbox.
    pub fn also_run_by(&self, client: Client) -> IndexSet<&str> {
        let files = self.files.iter().filter(|file| file.readers.contains(&client));
        files.flat_map(|file| &file.entries).map(|entry| entry.name().as_str()).collect()
    }

    /// Each server's name and command.
    pub fn programs_in_the_sandbox(&self) -> impl Iterator<Item = (&str, &str)> {
        let servers =
            self.effective_entries().filter_map(ServerEntry::usable).filter(|it| it.location == Location::Sandbox);
        servers.filter_map(|it| Some((it.definition.name.as_str(), it.definition.launch()?.command.as_str())))
    }

    fn effective_entries(&self) -> impl Iterator<Item = &ServerEntry> {
        let mut seen = IndexSet::new();
        self.files.iter().flat_map(|file| &file.entries).filter(move |entry| seen.insert(entry.name()))
    }

    fn notes(&self, config: &Config) -> Vec<String> {
        let is_offline = config.sandbox.network == Network::None && config.sandbox.allow_hosts.is_empty();
        let notes = |entry: &ServerEntry| match entry {
            ServerEntry::Disabled { name, reason } => vec![format!("The server `{name}` is disabled: {reason}")],
            ServerEntry::Usable(server) => notes_on(server, is_offline),
        };
        self.effective_entries().flat_map(notes).collect()
    }
}

impl ServerFile {
    pub fn names(&self) -> String {
        self.entries.iter().map(|entry| entry.name().as_str()).collect::<Vec<_>>().join(", ")
    }
}

/// What changes for a server once it runs in the sandbox.
fn notes_on(server: &ServerConfig, is_offline: bool) -> Vec<String> {
    let name = &server.definition.name;
    let mut notes = Vec::new();
    let Some(launch) = server.definition.launch().filter(|_| server.location == Location::Sandbox) else {
        return notes;
    };
    let (unswappable, others): (Vec<_>, Vec<_>) = server.placeholders.iter().partition(|it| it.looks_unswappable());
    let names =
        |placeholders: &[&Placeholder]| Vec::from_iter(placeholders.iter().map(|it| it.name.as_str())).join(" and ");
    if !others.is_empty() {
        notes.push(format!(
            "The server `{name}` will run in the sandbox with a placeholder for its {}. You will be asked before the \
             value is first sent to a host.",
            names(&others)
        ));
    }
    if !unswappable.is_empty() {
        notes.push(format!(
            "The server `{name}` will get a placeholder for its {}, which works only in HTTPS headers and queries. If \
             it needs the value, give its entry \"location\": \"host\", or \"reveal_secrets\": true, with which the agent \
             can read it too.",
            names(&unswappable)
        ));
    }
    if is_offline && DOWNLOADERS.iter().any(|program| Path::new(&launch.command).ends_with(program)) {
        notes.push(format!(
            "The server `{name}` is downloaded by {}, but the sandbox has no network. Set `allow_hosts` or `network`.",
            launch.command
        ));
    }
    notes
}

/// The folder to which a variable moves a client's files.
pub fn folder_in(variable: &str, surroundings: &Surroundings) -> Option<PathBuf> {
    surroundings.variable(variable).map(PathBuf::from).filter(|folder| folder.is_absolute())
}

/// The project's come first, as they do in each client.
fn usual_files(surroundings: &Surroundings) -> Vec<(PathBuf, &'static [Client])> {
    let project = Some(surroundings.project.clone());
    let home = &surroundings.home;
    let settings = settings_folder(surroundings);
    let codex = folder_in("CODEX_HOME", surroundings).or_else(|| Some(home.as_ref()?.join(".codex")));
    let claude = folder_in("CLAUDE_CONFIG_DIR", surroundings).or(home.clone());
    let files: [(_, _, &[Client]); _] = [
        (&project, ".mcp.json", &[Client::ClaudeCode, Client::Vscode]),
        (&project, ".cursor/mcp.json", &[Client::Cursor]),
        (&project, ".vscode/mcp.json", &[Client::Vscode]),
        (&project, ".codex/config.toml", &[Client::Codex]),
        (&claude, ".claude.json", &[Client::ClaudeCode]),
        (home, ".cursor/mcp.json", &[Client::Cursor]),
        (&settings, "Code/User/mcp.json", &[Client::Vscode]),
        (&codex, "config.toml", &[Client::Codex]),
        (&settings, "Claude/claude_desktop_config.json", &[Client::ClaudeDesktop]),
    ];
    files.into_iter().filter_map(|(folder, name, readers)| Some((folder.as_ref()?.join(name), readers))).collect()
}
