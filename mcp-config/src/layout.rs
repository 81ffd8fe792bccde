//! Finds the entries in a file, wherever its tool keeps them.

use std::path::Path;

use indexmap::IndexMap;

use crate::document::{Document, Field, Invalid, nearest};
use crate::entry::URL_KEYS;
use crate::spelling::Spelling;
use crate::{Dialect, Surroundings, Variables};

pub struct Layout<'a> {
    pub dialect: Dialect,
    pub variables: Variables<'a>,
    pub entries: IndexMap<String, Field<'a>>,
    pub switches: Switches<'a>,
}

/// The lists with which a file turns servers off outside their entries.
#[derive(Default)]
pub struct Switches<'a> {
    off_in_project: Option<Vec<&'a str>>,
    excluded: Option<Vec<&'a str>>,
    allowed: Option<Vec<&'a str>>,
}

impl Switches<'_> {
    pub fn why_off(&self, name: &str) -> Option<&'static str> {
        let has = |list: &Option<Vec<&str>>| list.as_ref().map(|names| names.iter().any(|it| it.trim() == name));
        // Gemini CLI ignores letter case in this list alone.
        let is_excluded = self.excluded.iter().flatten().any(|it| it.trim().eq_ignore_ascii_case(name));
        match (has(&self.off_in_project), is_excluded, has(&self.allowed)) {
            (Some(true), ..) => Some("is turned off for this project"),
            (_, true, _) => Some("is turned off by `mcp.excluded`"),
            (.., Some(false)) => Some("is turned off, since `mcp.allowed` does not name it"),
            _ => None,
        }
    }
}

pub fn find<'a>(document: &'a Document, surroundings: &'a Surroundings) -> Result<Layout<'a>, Invalid> {
    let root = document.root();
    let mut layout = Layout {
        dialect: Dialect::Common,
        variables: Variables::new(surroundings, workspace_folder(document, surroundings)),
        entries: IndexMap::new(),
        switches: Switches::default(),
    };
    if root.is_list() || root.get("mcps").is_some() && root.get("version").is_some() {
        layout.dialect = Dialect::AgentScope;
        layout.variables = layout.variables.literal();
        for list in agentscope_lists(&root)? {
            layout.add_list(&list)?;
        }
        return Ok(layout);
    }

    let members = root.members()?;
    let is_json = document.path().extension().is_some_and(|extension| extension == "json");
    if !is_json && members.iter().any(|(key, _)| *key == "mcp_servers") {
        // Codex names its variables in keys of their own.
        layout.variables = layout.variables.literal();
    }
    let is_near_root_key = |key: &str| nearest(key, ["mcpServers", "servers"]).is_some();
    let project = claude_project(&root, surroundings);
    let settings = root.get("mcp").filter(|mcp| !is_entry(mcp));
    let tables = [
        root.get("mcpServers"),
        root.get("servers").filter(|servers| !is_entry(servers)),
        root.get("mcp.servers"),
        root.get("context_servers"),
        settings.as_ref().and_then(|mcp| mcp.get("servers").or_else(|| is_bare_map(mcp).then(|| mcp.clone()))),
        project.as_ref().and_then(|project| project.get("mcpServers")),
    ];
    if tables.iter().any(Option::is_some) {
        tables.iter().flatten().try_for_each(|table| layout.add_table(table))?;
    } else if is_bare_map(&root) {
        layout.add_table(&root)?;
    } else if is_entry(&root) {
        return Err(root.invalid("holds a server without a name; write {\"mcpServers\": {\"NAME\": {…}}}"));
    } else if let Some((_, typo)) = members.iter().find(|(key, value)| is_bare_map(value) && is_near_root_key(key)) {
        return Err(typo.invalid("is not where servers are looked for; did you mean `mcpServers`?"));
    } else {
        tracing::warn!("{}", root.invalid("defines no MCP servers; they go under `mcpServers`"));
    }

    let gemini_list =
        |name, older_name| names_in(settings.as_ref().and_then(|mcp| mcp.get(name)).or(root.get(older_name)));
    layout.switches = Switches {
        off_in_project: names_in(project.and_then(|project| project.get("disabledMcpServers"))),
        excluded: gemini_list("excluded", "excludeMCPServers"),
        allowed: gemini_list("allowed", "allowMCPServers"),
    };
    let has_gemini_list = layout.switches.excluded.is_some() || layout.switches.allowed.is_some();
    if root.get("mcpServers").is_some() && (has_gemini_list || has_gemini_name(document)) {
        layout.variables.spelling = Spelling::Bare;
    } else if settings.as_ref().is_some_and(is_bare_map) {
        layout.variables.spelling = Spelling::Opencode;
    }

    let inputs = [root.get("inputs"), root.get("mcp.inputs"), settings.and_then(|mcp| mcp.get("inputs"))];
    let inputs = inputs.into_iter().flatten().flat_map(|list| list.items().unwrap_or_default());
    layout.variables.inputs =
        inputs.filter_map(|input| Some((input.get("id")?.text().ok()?, input.get("default")?.word().ok()?))).collect();
    Ok(layout)
}

fn names_in(list: Option<Field<'_>>) -> Option<Vec<&str>> {
    Some(list?.items().ok()?.iter().filter_map(|name| name.text().ok()).collect())
}

fn has_gemini_name(document: &Document) -> bool {
    let is_of_another = [".claude", ".vscode", "User"].iter().any(|folder| document.folder().ends_with(folder));
    document.path().ends_with("gemini-extension.json") || document.path().ends_with("settings.json") && !is_of_another
}

impl<'a> Layout<'a> {
    /// A later table wins, as a project's servers beat the user's.
    fn add_table(&mut self, table: &Field<'a>) -> Result<(), Invalid> {
        if table.is_list() {
            return self.add_list(table);
        }
        let entries = table.members()?.into_iter().filter(|(name, value)| !is_comment(name, value));
        self.entries.extend(entries.map(|(name, entry)| (name.trim().to_owned(), entry)));
        Ok(())
    }

    /// Entries that hold their own names. The first of a name wins.
    fn add_list(&mut self, list: &Field<'a>) -> Result<(), Invalid> {
        for entry in list.items()? {
            let name = entry.get("name").and_then(|name| name.word().ok()).unwrap_or_default().trim();
            self.entries.entry(name.to_owned()).or_insert_with(|| entry.called(name));
        }
        Ok(())
    }
}

/// Version 1 is one list. Version 2 has one per agent and session: use the one with both names empty, or else all.
fn agentscope_lists<'a>(root: &Field<'a>) -> Result<Vec<Field<'a>>, Invalid> {
    let (Some(version), Some(agents)) = (root.get("version"), root.get("mcps")) else {
        return Ok(vec![root.clone()]);
    };
    if version.word()?.parse() != Ok(2.0) {
        return Err(version.invalid("must be 2; napbox knows no other version of AgentScope's file with this layout"));
    }
    let mut lists = Vec::new();
    for (agent, sessions) in agents.members()? {
        for (session, list) in sessions.members()? {
            if agent.is_empty() && session.is_empty() {
                return Ok(vec![list]);
            }
            lists.push(list);
        }
    }
    Ok(lists)
}

/// The part of `~/.claude.json` for the project, or for the nearest folder above it that has one.
fn claude_project<'a>(root: &Field<'a>, surroundings: &Surroundings) -> Option<Field<'a>> {
    let projects = root.get("projects")?.members().ok()?;
    let above = projects.into_iter().filter(|(path, _)| surroundings.project.starts_with(path));
    above.max_by_key(|(path, _)| path.len()).map(|(_, project)| project)
}

/// The project that a file belongs to. One among the user's own settings belongs to whichever is open.
fn workspace_folder<'a>(document: &'a Document, surroundings: &'a Surroundings) -> &'a Path {
    let folder = document.folder();
    let is_tool_folder = [".vscode", ".cursor", ".codex", ".claude", ".gemini", ".roo", ".zed"]
        .iter()
        .any(|name| folder.ends_with(name));
    let owner = folder.parent().filter(|_| is_tool_folder).unwrap_or(folder);
    let is_users_own = surroundings.home.as_ref().is_some_and(|home| {
        let is_in_settings = [".config", "Library"].iter().any(|name| owner.starts_with(home.join(name)));
        owner == home || is_in_settings && !is_tool_folder
    });
    if is_users_own && !document.path().ends_with(".mcp.json") { &surroundings.project } else { owner }
}

fn is_entry(field: &Field) -> bool {
    let is_value = |field: Field| field.items().is_ok();
    ["command"].iter().chain(URL_KEYS).any(|key| field.get(key).is_some_and(is_value))
}

/// `"$schema": "…"` and `"//": "…"`, with which people annotate JSON.
fn is_comment(name: &str, value: &Field) -> bool {
    name.starts_with(['$', '/', '_', '#']) && value.members().is_err()
}

/// A map of names to entries with no wrapper key. At least half must look like entries, to rule out other settings.
fn is_bare_map(field: &Field) -> bool {
    let members = field.members().unwrap_or_default();
    let entries = members.iter().filter(|(_, value)| is_entry(value)).count();
    entries > 0 && entries * 2 >= members.iter().filter(|(name, value)| !is_comment(name, value)).count()
}
