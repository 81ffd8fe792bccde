//! Loads a [`Config`].

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Result, anyhow};
use napbox_base::path_text;
use napbox_mcp_config::document::{Document, Node};
use napbox_mcp_config::{Surroundings, Variables};
use napbox_shared::{WorkspaceId, random_token};

use crate::resolve::resolve;
use crate::sandbox::{credentials, network};
use crate::sources::{Override, overrides};
use crate::{AllowList, Config, Credential, Flags, KEYS, Setting, Sources, Trust, defaults};

/// What flags and variables set, by key, with absolute paths.
pub type Overridden = BTreeMap<&'static str, Vec<String>>;

/// All that a configuration is read from, besides the content of its files.
pub struct Origin {
    pub surroundings: Surroundings,
    pub overrides: BTreeMap<&'static str, Override>,
    pub file: Option<PathBuf>,
    /// On the command line the default file need not exist.
    pub is_command_line: bool,
    pub default_id: WorkspaceId,
}

impl Origin {
    pub fn load(self: &Arc<Self>) -> Result<Config> {
        self.load_without_asking().map(Config::with_requests)
    }

    pub fn load_without_asking(self: &Arc<Self>) -> Result<Config> {
        let read_at = SystemTime::now();
        let document = self.document()?;
        let sources = Sources::new(&self.surroundings, &self.overrides, document.as_ref())?;
        let config = resolve(sources, self.default_id.clone())?;
        Ok(Config { read_at, origin: Some(self.clone()), ..config })
    }

    /// Only the approved `allow_hosts` and `credentials`, for a configuration that is otherwise `config`.
    pub fn load_hosts(&self, config: &Config) -> Result<(AllowList, Vec<Credential>)> {
        let document = self.document()?;
        let unreviewed = Sources::new(&self.surroundings, &self.overrides, document.as_ref())?;
        let (trust, replacements) = Trust::review_settings(&unreviewed)?;
        if config.trust.is_remembered() {
            trust.remember_settings(&config.state_dir)?;
        }
        let sandbox = &config.sandbox;
        let sources = &unreviewed.with_replacements(&replacements);
        Ok((
            network::allow_list(sources, "sandbox.allow_hosts", sandbox.network)?,
            credentials::read_for(sources, sandbox)?,
        ))
    }

    fn document(&self) -> Result<Option<Document>> {
        let document = match self.file.as_deref() {
            Some(file) if self.is_command_line => file.symlink_metadata().is_ok().then(|| read_own_file(file)),
            file => file.map(|file| Ok(Document::read_toml(file)?)),
        };
        document.transpose()
    }
}

impl Config {
    /// Neither the user's own file nor any `NAPBOX_*` variable is read.
    pub fn for_library(file: Option<&Path>) -> Result<Self> {
        let surroundings = Surroundings::of_this_process()?;
        let file = file.map(|file| surroundings.current_dir.join(file));
        let (overrides, default_id) = (BTreeMap::new(), random_token().parse()?);
        Arc::new(Origin { surroundings, overrides, file, is_command_line: false, default_id }).load()
    }

    /// `file` is the value of `--config`. A file in the current directory is never read unasked, since it could start
    /// programs on the host and anyone's repository may hold one.
    pub fn for_command_line(file: Option<String>, flags: Flags) -> Result<Self> {
        let surroundings = Surroundings::of_this_process()?;
        let file =
            named_file(file, &surroundings, |setting| setting.file())?.or_else(|| defaults::config_file(&surroundings));
        let overrides = overrides(flags, &surroundings)?;
        let default_id = defaults::workspace_id_of(&surroundings.current_dir)?;
        let mut config =
            Arc::new(Origin { surroundings, overrides, file, is_command_line: true, default_id }).load()?;
        // The client starts it again, and it may be installed in the project.
        config.programs.extend(std::env::current_exe());
        Ok(config)
    }

    /// For `napbox init`, which has no file yet. Returns the path to write (if one is named), the configuration from
    /// flags and variables alone, and the values that those set.
    pub fn for_init(file: Option<String>, flags: Flags) -> Result<(Option<PathBuf>, Self, Overridden)> {
        let surroundings = Surroundings::of_this_process()?;
        let overrides = overrides(flags, &surroundings)?;
        let sources = Sources::new(&surroundings, &overrides, None)?;
        let mut overridden = Overridden::new();
        for key in KEYS.iter().filter(|key| sources.get_override(key.name).is_some()) {
            let text = |setting: &Setting| match key.holds_paths() {
                true => Ok(path_text(&setting.path()?)?.to_owned()),
                false => setting.word(),
            };
            overridden.insert(key.name, sources.read_each(key.name, text)?);
        }
        let config = resolve(sources, defaults::workspace_id_of(&surroundings.current_dir)?)?;
        Ok((named_file(file, &surroundings, |setting| setting.path())?, config, overridden))
    }

    /// Loads the file as a napbox started by an MCP client will: without flags or `NAPBOX_*` variables. Queues nothing.
    pub fn for_client(document: &Document) -> Result<Self> {
        let surroundings = Surroundings::of_this_process()?;
        resolve(Sources::new(&surroundings, &BTreeMap::new(), Some(document))?, random_token().parse()?)
    }

    /// Queues a request for each unapproved power. They stay off even if this fails.
    pub fn with_requests(self) -> Self {
        if let Err(error) = self.trust.update_queue(&self.queue()) {
            tracing::warn!("cannot update the requests: {error:#}");
        }
        self
    }
}

/// The file named by `--config` (`flag`), or else by `NAPBOX_CONFIG`.
fn named_file(
    flag: Option<String>,
    surroundings: &Surroundings,
    read: impl FnOnce(&Setting) -> Result<PathBuf>,
) -> Result<Option<PathBuf>> {
    let from_variable = || Some(("NAPBOX_CONFIG", surroundings.variable("NAPBOX_CONFIG")?.to_owned()));
    let Some((name, file)) = flag.map(|file| ("--config", file)).or_else(from_variable) else { return Ok(None) };
    let variables = Variables::new(surroundings, &surroundings.current_dir).literal();
    read(&Setting { field: Node::text(file).named(name), variables }).map(Some)
}

/// A JSON file after `--config` was probably meant for `--mcp-config`.
pub fn is_json(file: &Path) -> bool {
    file.extension().is_some_and(|it| it.eq_ignore_ascii_case("json") || it.eq_ignore_ascii_case("jsonc"))
}

fn read_own_file(file: &Path) -> Result<Document> {
    Document::read_toml(file).map_err(|error| match is_json(file) {
        true => anyhow!("{error}. --config takes napbox's own file; give another tool's MCP servers with --mcp-config"),
        false => error.into(),
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use napbox_mcp_config::ServerEntry;

    use super::*;

    #[test]
    fn the_library_makes_up_a_workspace_id_unless_the_file_has_one() {
        assert_ne!(Config::for_library(None).unwrap().workspace.id, Config::for_library(None).unwrap().workspace.id);
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("napbox.toml");
        fs::write(&file, "state_dir = 'state'\nworkspace.id = 'named'").unwrap();
        let config = Config::for_library(Some(&file)).unwrap();
        assert_eq!(config.workspace.id.as_str(), "named");
        assert_eq!(config.state_dir, folder.path().join("state"));
    }

    #[test]
    fn the_first_server_of_a_name_wins() {
        let folder = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| {
            fs::write(folder.path().join(name), text).unwrap();
            folder.path().join(name).display().to_string()
        };
        let one = write("one.json", r#"{"a": {"command": "one"}, "b": {"command": "one"}}"#);
        let two = write("two.json", r#"{"b": {"command": "two"}, "c": {"command": "two"}}"#);
        let own = write("own.toml", "mcp_configs = ['one.json', 'two.json']\nmcp.a.command = 'own'\nmcp.d.url = 4");
        let read = |flags: Vec<String>| {
            let config = Config::for_command_line(Some(own.clone()), [("mcp-config", flags)].into()).unwrap();
            let servers = config.servers.iter().map(|entry| match entry {
                ServerEntry::Usable(server) => {
                    format!("{}={}", entry.name(), server.definition.launch().unwrap().command)
                }
                ServerEntry::Disabled { name, .. } => format!("{name}=disabled"),
            });
            servers.collect::<Vec<_>>().join(" ")
        };
        assert_eq!(read(Vec::new()), "a=own d=disabled b=one c=two");
        assert_eq!(read(vec![two, one]), "b=two c=two a=one d=disabled");
    }

    #[test]
    fn the_default_limits_are_the_documented_ones() {
        let Config { http, pool, workspace, .. } = Config::for_library(None).unwrap();
        assert_eq!((http.max_connections, http.max_sessions), (4096, 10_000));
        assert_eq!((http.session_timeout.as_secs(), http.read_timeout.as_secs()), (24 * 3600, 30));
        assert_eq!((pool.max_awake, pool.max_awake_per_owner, pool.max_queued), (64, 56, 256));
        assert_eq!((pool.max_workspaces, workspace.max_upload_size), (100_000, 1 << 30));
    }
}
