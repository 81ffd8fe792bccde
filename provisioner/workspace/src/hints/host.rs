//! Hints for parts of the user's machine that the sandbox hides: files, git settings and the system package manager.

use std::path::Path;

use napbox_base::shell_quoted;
use napbox_sandbox::backend::View;
use napbox_shared::mcp::ServerDefinition;

use super::Hints;
use super::hidden::{VisiblePaths, is_miss};

const NO_REPOSITORY: &str = "fatal: not a git repository: ";
const NO_IDENTITY: &[&str] = &["Author identity unknown", "Committer identity unknown"];
const SYSTEM_INSTALLS: &[&str] = &["sudo: command not found", "sudo: not found", "dpkg frontend lock"];

impl Hints {
    /// A hint if a built-in tool's `error` is about a path that the sandbox does not show.
    pub fn for_tool_error(&self, error: &str) -> Option<String> {
        // Skip startup failures, which name host paths, and later lines, which quote file contents.
        self.sandbox.awake()?;
        let first = [error.lines().next()?];
        self.protection_hint(&first).or_else(|| self.hidden_path_hint(&first))
    }

    /// A hint if `path` looks like a host path but was written to the sandbox's temporary file system.
    pub fn for_write(&self, path: &str) -> Option<String> {
        Path::new(path).is_absolute().then_some(())?;
        self.visible_paths()?.hides(Path::new(path)).then(|| {
            "Hint: this is outside the project and the workdir, so the user cannot see the file, and it goes when the \
             sandbox sleeps."
                .into()
        })
    }

    /// A hint if a server cannot find a file that its definition names by a relative path, and there is no project.
    pub fn for_relative_script(&self, server: &ServerDefinition, stderr: &str) -> Option<String> {
        let launch = server.launch().filter(|_| self.site.config().sandbox.project.is_none())?;
        let is_missed = |word: &&String| {
            let name = word.trim_start_matches("./");
            let is_relative_file = !name.starts_with(['/', '-']) && name.contains(['.', '/']);
            is_relative_file && stderr.lines().any(|line| is_miss(line) && line.contains(name))
        };
        let script = launch.args.iter().find(is_missed)?;
        Some(format!(
            "Hint: `{script:.200}` was looked for in the sandbox's workdir. If it is in the user's project, the user \
             can pass `--project` with that folder, and restart napbox."
        ))
    }

    pub(super) fn hidden_path_hint(&self, lines: &[&str]) -> Option<String> {
        // On `local`, an interactive shell says so and goes on.
        let is_harmless = |line: &str| line.contains("/etc/bash.bashrc: ") || line.contains("/etc/profile: ");
        let misses: Vec<&str> = lines.iter().copied().filter(|line| is_miss(line) && !is_harmless(line)).collect();
        let visible_paths = misses.first().and_then(|_| self.visible_paths())?;
        let path = misses.iter().find_map(|line| visible_paths.missed_in(line))?;
        let flag = if self.site.config().sandbox.project.is_some() { "--writable" } else { "--project" };
        Some(format!(
            "Hint: the sandbox does not see the host's {path}. To show it, the user can name it or its folder with \
             `--read-only`, or with `{flag}` to let it be changed, and restart napbox."
        ))
    }

    pub(super) fn git_hint(&self, lines: &[&str]) -> Option<String> {
        if lines.iter().any(|line| NO_IDENTITY.contains(&line.trim_end())) {
            self.confining_backend()?;
            return Some(
                "Hint: git has no name and address from the user's own settings here. Ask the user which to \
                 commit under; `git config --global` then keeps them for this workspace."
                    .into(),
            );
        }
        let repository = lines.iter().find_map(|line| line.strip_prefix(NO_REPOSITORY))?;
        self.visible_paths()?.hides(Path::new(repository)).then(|| {
            let folder = shell_quoted(repository.rsplit_once("/worktrees/").map_or(repository, |(common, _)| common));
            format!(
                "Hint: this is a worktree or a submodule whose repository, {repository:.500}, lies outside the \
                 project. The user can pass `--writable {folder:.500}` and restart napbox."
            )
        })
    }

    pub(super) fn system_package_hint(&self, lines: &[&str]) -> Option<String> {
        let is_install = |line: &&str| SYSTEM_INSTALLS.iter().any(|phrase| line.contains(phrase));
        lines.iter().any(is_install).then(|| self.visible_paths())??;
        Some(
            "Hint: the system is the host's, and read-only here. Install into the workdir or the home, as with a \
             virtual environment, or ask the user to install the package on the host."
                .into(),
        )
    }

    /// `None` unless the sandbox is a confined view of this host.
    fn visible_paths(&self) -> Option<VisiblePaths> {
        self.confining_backend()?;
        self.placement.as_ref().filter(|placement| !placement.backend.runs_an_image())?;
        let project = self.site.config().sandbox.project.clone();
        Some(VisiblePaths {
            view: View::new(&self.site.spec()).ok()?,
            workdir: self.placement.as_ref()?.workdir.as_ref()?.into(),
            user_folders: project.into_iter().chain(std::env::current_dir().ok()).collect(),
        })
    }
}
