//! What a project and its user already have, as the settings of a new file.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use indexmap::IndexSet;
use napbox_base::{WorkspaceFolders, one_line, path_text};
use napbox_config::{BackendKind, Config, Overridden, workspace_id_of};
use napbox_mcp_config::Surroundings;
use napbox_protect::outside_repository;
use napbox_sandbox::backend::{Spec, View, choose};
use napbox_shared::resolve;
use napbox_skills::MANIFEST;
use napbox_workspace::toolchain::hidden_folders;

use super::secrets::ignored_secrets;
use super::servers::{FoundServers, folder_in};

/// Where clients keep skills, in a project and in the home.
const SKILL_FOLDERS: &[&str] =
    &[".agents/skills", ".claude/skills", ".cursor/skills", ".codex/skills", ".github/skills", ".copilot/skills"];
#[rustfmt::skip]
const TOOLCHAINS: &[&str] = &[
    "python3", "uv", "node", "npx", "pnpm", "yarn", "bun", "deno", "cargo", "go", "java", "mvn", "gradle", "ruby",
    "dotnet", "zig",
];

pub struct Findings {
    /// The project, or else the current directory.
    pub folder: PathBuf,
    pub home: Option<PathBuf>,
    /// By key, with absolute paths.
    pub settings: Overridden,
    pub servers: FoundServers,
    /// Files that probably hold secrets, relative to the project.
    pub secrets: Vec<String>,
    /// The project and the mounts that the sandbox can write.
    writable: Vec<PathBuf>,
    /// What the user should know or do.
    notes: Vec<String>,
}

impl Findings {
    /// What flags and variables set is kept, and comes before what is found.
    pub fn gather(config: &Config, mut settings: Overridden) -> Result<Self> {
        let mut surroundings = Surroundings::of_this_process()?;
        let folder = config.sandbox.project.clone().unwrap_or(surroundings.current_dir.clone());
        surroundings.project = folder.clone();
        let home = surroundings.home.clone();
        let mut notes = Vec::new();

        let mut spec = Spec::new(config, WorkspaceFolders::at(config.state_dir.clone()));
        let is_on_this_host = match config.sandbox.backend {
            None => config.sandbox.container.image.is_none(),
            Some(kind) => matches!(kind, BackendKind::Bubblewrap | BackendKind::Local),
        };
        let can_have_a_project = is_on_this_host || matches!(config.sandbox.backend, None | Some(BackendKind::Docker));
        if can_have_a_project && config.sandbox.project.is_none() {
            if project_folder(config)?.is_none() {
                notes.push("There is no project, since this folder holds your home. Name one with --project.".into());
            } else {
                spec.options.project_as_named = Some(folder.clone());
                settings.insert("sandbox.project", vec![path_text(&folder)?.into()]);
            }
        }
        settings.entry("workspace.id").or_insert(vec![workspace_id_of(&folder)?.to_string()]);

        let named = settings.remove("mcp_configs").unwrap_or_default();
        let servers = FoundServers::find(config, &named, &surroundings, &mut notes);
        let secrets = if settings.contains_key("sandbox.project") { ignored_secrets(&folder) } else { Vec::new() };
        if !secrets.is_empty() {
            let on_local = if is_on_this_host && choose(&spec).is_ok_and(|backend| !backend.has_mounts()) {
                " That takes bubblewrap or Docker: the `local` backend, which you get here, cannot hide files."
            } else {
                ""
            };
            notes.push(format!(
                "The agent can read these, though git ignores them: {}. If your tests and dev servers can do without \
                 them, uncomment `hide` in the file.{on_local}",
                secrets.join(", ")
            ));
        }
        if settings.contains_key("sandbox.project") && servers.programs_in_the_sandbox().next().is_some() {
            notes.push(
                "While a server or a job runs in the sandbox, napbox cannot tell your edits of hooks and of git's, \
                 editors' and clients' settings from the agent's. It undoes them and holds them for `napbox requests`."
                    .into(),
            );
        }
        let toolchains = match is_on_this_host {
            true => toolchains(&View::new(&spec)?, &servers, &mut notes),
            false => Vec::new(),
        };
        let has_project = settings.contains_key("sandbox.project");
        let repository = Vec::from_iter(outside_repository(&folder).filter(|_| has_project));
        let found = [
            ("mcp_configs", servers.files.iter().map(|file| file.path.clone()).collect()),
            ("skills.paths", skill_folders(&surroundings)),
            ("sandbox.writable", repository.clone()),
            ("sandbox.read_only", toolchains),
        ];
        for (key, paths) in found {
            let mut all: IndexSet<_> = settings.remove(key).unwrap_or_default().into_iter().collect();
            for path in &paths {
                all.insert(path_text(path)?.into());
            }
            settings.extend((!all.is_empty()).then(|| (key, all.into_iter().collect())));
        }
        let writable = config
            .sandbox
            .writable_folders()
            .chain(&spec.options.project_as_named)
            .chain(&repository)
            .cloned()
            .collect();
        Ok(Self { folder, home, settings, servers, secrets, writable, notes })
    }

    /// Whether the sandbox can change what `path` leads to.
    pub fn is_writable(&self, path: &Path) -> bool {
        resolve(path).route().any(|step| self.writable.iter().any(|folder| step.starts_with(folder)))
    }

    pub fn summary(&self) -> String {
        let list = |key| self.settings.get(key).cloned().unwrap_or_default();
        let files = self.servers.files.iter().map(|file| format!("{}: {}", file.path.display(), file.names()));
        let rows = [
            ("Project", list("sandbox.project")),
            ("Writable", list("sandbox.writable")),
            ("Skills", list("skills.paths")),
            ("MCP servers", files.collect()),
            ("Toolchains", list("sandbox.read_only")),
        ];
        let mut summary = String::new();
        for (label, mut items) in rows.into_iter().filter(|(label, items)| *label != "Writable" || !items.is_empty()) {
            items.extend(items.is_empty().then(|| "none".into()));
            for (index, item) in items.iter().enumerate() {
                summary += &format!("  {:11}  {}\n", if index == 0 { label } else { "" }, one_line(item));
            }
        }
        summary.extend(self.notes.iter().map(|note| format!("\nNote: {}\n", one_line(note))));
        summary
    }
}

/// The project, or else the current directory. `None` if it contains the home folder, and so is no repository.
pub fn project_folder(config: &Config) -> Result<Option<PathBuf>> {
    let Surroundings { current_dir, home, .. } = Surroundings::of_this_process()?;
    let folder = config.sandbox.project.clone().unwrap_or(current_dir);
    let holds_home = home.and_then(|home| home.canonicalize().ok()).is_some_and(|home| home.starts_with(&folder));
    Ok(Some(folder).filter(|folder| folder.parent().is_some() && !holds_home))
}

/// The project's come first. A folder that is a link to another is named once.
fn skill_folders(surroundings: &Surroundings) -> Vec<PathBuf> {
    let (project, home) = (surroundings.project.as_path(), surroundings.home.as_deref());
    let claude = folder_in("CLAUDE_CONFIG_DIR", surroundings).or_else(|| Some(home?.join(".claude")));
    let in_home = SKILL_FOLDERS.iter().filter_map(|name| match name.strip_prefix(".claude/") {
        Some(name) => Some(claude.as_ref()?.join(name)),
        None => Some(home?.join(name)),
    });
    let usual = SKILL_FOLDERS.iter().map(|name| project.join(name)).chain(in_home);
    let plugins = claude.as_ref().map(|folder| folder.join("plugins")).filter(|folder| folder.join("cache").is_dir());
    let mut seen = IndexSet::new();
    let is_new = |folder: &PathBuf| folder.canonicalize().is_ok_and(|real| seen.insert(real));
    // napbox follows no link out of a folder that the sandbox can write.
    let leaves_the_project = |folder: &PathBuf| {
        folder.starts_with(project)
            && Some(project) != home
            && !folder.canonicalize().is_ok_and(|real| real.starts_with(project))
    };
    let all = [project.join("skills")].into_iter().chain(usual);
    all.filter(|folder| !leaves_the_project(folder) && holds_a_skill(folder, 2)).chain(plugins).filter(is_new).collect()
}

/// Hidden folders do not count: Codex keeps the skills that it comes with in one.
fn holds_a_skill(folder: &Path, depth: usize) -> bool {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")).any(|entry| {
        entry.file_name().eq_ignore_ascii_case(MANIFEST) || depth > 0 && holds_a_skill(&entry.path(), depth - 1)
    })
}

/// What the sandbox lacks in order to run the usual tools and the servers. Only `PATH` is searched, so that a project's
/// file cannot choose which folders are shown.
fn toolchains(view: &View, servers: &FoundServers, notes: &mut Vec<String>) -> Vec<PathBuf> {
    let mut folders: Vec<_> = TOOLCHAINS.iter().filter_map(|name| hidden_folders(name, view)).flatten().collect();
    for (name, program) in servers.programs_in_the_sandbox() {
        let path = Path::new(program);
        match hidden_folders(program, view) {
            Some(needed) => folders.extend(needed),
            None if program.contains('/') && (path.is_relative() || view.shows(path)) => {}
            None => notes.push(format!(
                "The server `{name}` runs {program}, which is not on your PATH. Install it with `setup` or \
                 `extra_pip` or, if it is on this host, add its folder to `read_only`."
            )),
        }
    }
    // Each sorts after the folder that holds it.
    folders.sort();
    folders.dedup_by(|inner, outer| inner.starts_with(outer));
    folders
}
