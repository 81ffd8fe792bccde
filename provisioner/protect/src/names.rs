//! The names of the files from which hook managers, editors and agent clients start programs.
//!
//! Letter case does not count, as on some file systems. A pattern that ends in `.*` takes any of [`FORMATS`], and one
//! that starts with `*` is an ending.

use std::ffi::OsStr;
use std::path::Path;

use Scope::{Client, Only, Whole};

/// How much of a file or folder is protected.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Whole,
    /// An agent client's folder: all but [`DOCUMENTS`], and of its skills what starts programs.
    Client,
    Only(&'static [&'static str]),
}

const FORMATS: &[&str] = &["json", "jsonc", "yml", "yaml", "toml", "js", "cjs", "mjs", "ts"];

#[rustfmt::skip]
const PROTECTED: &[(Scope, &[&str])] = &[
    // Hook managers.
    (Whole, &[
        ".pre-commit-config.*", "prek.toml", "lefthook.*", "lefthook-local.*", ".lefthook", ".lefthook.*",
        ".lefthook-local", ".lefthook-local.*", ".husky", ".huskyrc", ".huskyrc.*", "husky.config.*", ".lintstagedrc",
        ".lintstagedrc.*", "lint-staged.config.*", ".simple-git-hooks.*", "simple-git-hooks.*", ".overcommit.yml",
        ".git-hooks", ".githooks", "hk.pkl",
    ]),
    (Only(&["lefthook.*", "lefthook-local.*", "lefthook", "lefthook-local", "hk.pkl"]), &[".config"]),
    // Editors, and what a shell reads on entering a folder.
    (Whole, &[
        ".vscode", "*.code-workspace", ".devcontainer", ".devcontainer.json", ".idea", ".zed", ".helix",
        "*.sublime-project", ".exrc", ".nvimrc", ".nvim.lua", ".lazy.lua", ".dir-locals.el", ".envrc", "mise.toml",
        ".mise.toml", "mise.local.toml", ".mise.local.toml",
    ]),
    // Agent clients.
    (Whole, &[".mcp.json", "opencode.*", "crush.json", ".crush.json", ".aider.conf.yml"]),
    (Client, &[
        ".claude", ".codex", ".cursor", ".gemini", ".qwen", ".opencode", ".windsurf", ".roo", ".kilocode", ".kiro",
        ".continue", ".amazonq", ".augment", ".factory", ".junie", ".trae", ".amp",
    ]),
    (Only(&["hooks", "copilot", "agents", "chatmodes", "mcp.json", "lsp.json"]), &[".github"]),
    (Only(&["hooks"]), &[".clinerules"]),
];

/// Entries of a client's folder that are read but never run.
const DOCUMENTS: &[&str] =
    &["*.md", "*.log", "*.lock", "rules", "plans", "specs", "steering", "memory", "agent-memory", "worktrees"];
pub const SKILLS: &str = "skills";
pub const SKILL_MANIFEST: &str = "SKILL.md";

/// In the home, such folders also hold caches and transcripts, which their programs write all the time.
#[rustfmt::skip]
pub const IN_THE_HOME: Scope = Only(&[
    "settings.*", "settings.local.json", "config.toml", "mcp.json", "hooks.json", "argv.json", "hooks", "commands",
    "agents",
]);

/// Packages come with their authors' editor settings, which nobody opens.
const DEPENDENCY_FOLDERS: &[&str] = &["node_modules", "site-packages"];

pub fn scope_of(path: &Path) -> Option<Scope> {
    let name = path.file_name()?;
    let (scope, _) = PROTECTED.iter().find(|(_, patterns)| matches(patterns, name))?;
    Some(*scope)
}

/// Whether the file, or the folder that it is in, has a protected name.
pub fn has_protected_name(file: &Path) -> bool {
    file.ancestors().take(2).any(|path| scope_of(path).is_some())
}

/// Whether a path from a root leads into a package.
pub fn is_in_dependency(relative: &Path) -> bool {
    relative.iter().any(|name| matches(DEPENDENCY_FOLDERS, name))
}

impl Scope {
    /// Whether all of `name`, which lies directly in a folder of this scope, is protected.
    pub fn includes(self, name: &OsStr) -> bool {
        match self {
            Whole => true,
            Client => !matches(DOCUMENTS, name) && !name.eq_ignore_ascii_case(SKILLS),
            Only(patterns) => matches(patterns, name),
        }
    }
}

pub fn matches(patterns: &[&str], name: &OsStr) -> bool {
    let name = name.as_encoded_bytes();
    patterns.iter().any(|pattern| match pattern.as_bytes() {
        [b'*', ending @ ..] => {
            name.len() >= ending.len() && name[name.len() - ending.len()..].eq_ignore_ascii_case(ending)
        }
        [start @ .., b'*'] => name.split_at_checked(start.len()).is_some_and(|(head, format)| {
            head.eq_ignore_ascii_case(start)
                && FORMATS.iter().any(|known| format.eq_ignore_ascii_case(known.as_bytes()))
        }),
        whole => name.eq_ignore_ascii_case(whole),
    })
}
