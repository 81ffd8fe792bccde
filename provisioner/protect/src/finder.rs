//! Finds the protected files: the paths that the journal has reported, and all that they refer to.
//!
//! Each file is judged before it is followed. So a planted link or setting never makes others count as protected.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs;
use std::path::{Component, Path, PathBuf};

use napbox_shared::MAX_LINKS;

use crate::candidates::beneath;
use crate::disk::{self, SET_ASIDE_ENDING, TEMPORARY_NAME};
use crate::git::{self, config, keys};
use crate::names::{self, Scope};
use crate::verdict::Kind;
use crate::{Content, Policy};

/// git's own limit.
const MAX_INCLUDE_DEPTH: usize = 10;

#[derive(Clone, Copy)]
pub struct Rule<'a> {
    pub kind: Kind,
    /// The folder that it configures, and with which it may be deleted.
    pub owner: &'a Path,
}

/// Decides which version of a protected file is in force.
pub trait Judge {
    /// Returns that version. It may return `None` for an unchanged file of [`Kind::Program`] or [`Kind::Skill`].
    fn judge(&mut self, path: &Path, rule: Rule) -> Option<Content>;

    /// Called for a folder whose present and future entries are all protected.
    fn note_folder(&mut self, _: &Path) {}
}

/// The paths in a repository's settings, relative to the top of a work tree or to the git directory.
#[derive(Clone, Default)]
struct Paths {
    hooks: Vec<PathBuf>,
    programs: Vec<PathBuf>,
    remotes: BTreeSet<PathBuf>,
    work_trees: Vec<PathBuf>,
}

pub struct Finder<'a, J> {
    policy: &'a Policy,
    judge: &'a mut J,
    links: &'a BTreeSet<PathBuf>,
    /// From the user's global settings, which apply to every repository.
    global: Paths,
    git_dirs: HashMap<PathBuf, Paths>,
    folders: BTreeSet<PathBuf>,
}

impl<'a, J: Judge> Finder<'a, J> {
    /// Judges what the policy names.
    pub fn new(policy: &'a Policy, judge: &'a mut J, links: &'a BTreeSet<PathBuf>) -> Self {
        let mut finder =
            Self { policy, judge, links, global: Paths::default(), git_dirs: HashMap::new(), folders: BTreeSet::new() };
        for program in &policy.programs {
            finder.protect(program, Rule { kind: Kind::Program, owner: "/".as_ref() });
        }
        for file in &policy.kept {
            finder.protect(file, Rule { kind: Kind::Kept, owner: "/".as_ref() });
        }
        let mut global = Paths::default();
        for file in &policy.git_configs {
            finder.read_config(file, "/".as_ref(), 0, &mut global);
        }
        finder.global = global;
        // A repository that holds a root may keep its hooks there.
        for root in &policy.roots {
            if let Some(top) = root.ancestors().find(|above| above.join(".git").exists()).filter(|top| top != root) {
                finder.work_tree(top);
            }
        }
        finder
    }

    /// Judges the candidates, drops those that are not protected, and returns the git directories.
    pub fn follow(mut self, candidates: &mut BTreeSet<PathBuf>) -> Vec<PathBuf> {
        candidates.retain(|path| self.follow_candidate(path));
        self.git_dirs.into_keys().collect()
    }

    fn follow_candidate(&mut self, path: &Path) -> bool {
        let (Some(folder), Some(root)) = (path.parent(), self.policy.root_of(path)) else { return false };
        if git::is_marker(path) {
            let is_git_dir = self.git_dirs.contains_key(folder) || git::is_git_dir(folder, None);
            return is_git_dir.then(|| self.git_dir(folder)).is_some();
        }
        if fs::symlink_metadata(path).is_err() {
            return false;
        }
        if git::is_dot_git(path) {
            self.work_tree(folder);
            return true;
        }
        let scope = scope_in(root, path, self.policy);
        scope.map(|scope| self.tool_files(path, scope, folder)).is_some()
    }

    fn tool_files(&mut self, path: &Path, scope: Scope, owner: &Path) {
        let rule = Rule { kind: Kind::Program, owner };
        if scope == Scope::Whole {
            return self.protect(path, rule);
        }
        let Some(folder) = self.resolve(path, owner) else { return };
        for name in list(&folder) {
            if scope.includes(&name) {
                self.protect(&folder.join(name), rule);
            } else if scope == Scope::Client && name.eq_ignore_ascii_case(names::SKILLS) {
                let Some(skills) = self.resolve(&folder.join(name), owner) else { continue };
                for skill in list(&skills) {
                    self.protect(&skills.join(skill).join(names::SKILL_MANIFEST), Rule { kind: Kind::Skill, owner });
                }
            }
        }
    }

    /// For a folder with a `.git` in it.
    fn work_tree(&mut self, top: &Path) {
        let Some(dot_git) = self.resolve(&top.join(".git"), top) else { return };
        let git_dir = match dot_git.is_dir() {
            true => Some(dot_git),
            false => (self.read(&dot_git, Rule { kind: Kind::GitFile, owner: top }))
                .and_then(|bytes| self.resolve(&git::target_of_git_file(top, &bytes)?, top)),
        };
        if let Some(paths) = git_dir.map(|git_dir| self.git_dir(&git_dir)) {
            self.named_paths(&paths, top);
        }
    }

    fn git_dir(&mut self, git_dir: &Path) -> Paths {
        if let Some(known) = self.git_dirs.get(git_dir) {
            return known.clone();
        }
        let mut paths = self.global.clone();
        self.git_dirs.insert(git_dir.into(), paths.clone());
        let rule = |kind| Rule { kind, owner: git_dir };
        // git writes its logs and messages through a link, to wherever that leads.
        for link in beneath(self.links, git_dir) {
            self.resolve(link, git_dir);
        }
        for name in list(git_dir) {
            let path = git_dir.join(&name);
            match name.to_ascii_lowercase().to_str().unwrap_or_default() {
                "config" | "config.worktree" => self.read_config(&path, git_dir, 0, &mut paths),
                "hooks" | "remotes" | "branches" => self.protect(&path, rule(Kind::Program)),
                "commondir" => {
                    let named = self.read(&path, rule(Kind::CommonDir));
                    if let Some(common) = named.and_then(|it| self.resolve(&git_dir.join(git::path_in(&it)), git_dir)) {
                        let shared = self.git_dir(&common);
                        paths.hooks.extend(shared.hooks);
                        paths.programs.extend(shared.programs);
                        paths.remotes.extend(shared.remotes);
                    }
                }
                "rebase-merge" | "rebase-apply" => {
                    self.protect(&path.join("git-rebase-todo"), rule(Kind::RebaseSteps));
                    self.protect(&path.join("strategy"), rule(Kind::RebaseStrategy));
                    self.protect(&path.join("apply-opt"), rule(Kind::RebaseStrategy));
                }
                "sequencer" => {
                    self.protect(&path.join("todo"), rule(Kind::RebaseSteps));
                    self.protect(&path.join("opts"), rule(Kind::GitConfig));
                }
                _ => {}
            }
        }
        // The hooks of a push, and all those of a bare repository, start here.
        self.named_paths(&paths, git_dir);
        for work_tree in std::mem::take(&mut paths.work_trees) {
            if let Some(top) = self.resolve(&git_dir.join(work_tree), git_dir) {
                self.named_paths(&paths, &top);
            }
        }
        self.git_dirs.insert(git_dir.into(), paths.clone());
        paths
    }

    fn read_config(&mut self, file: &Path, git_dir: &Path, depth: usize, paths: &mut Paths) {
        let bytes = self.read(file, Rule { kind: Kind::GitConfig, owner: git_dir });
        let settings = bytes.and_then(|bytes| config::parse(&bytes)).unwrap_or_default();
        let remotes: BTreeSet<_> =
            settings.iter().filter(|it| it.section == "remote" && it.name == "url").map(|it| it.key().1).collect();
        for setting in &settings {
            let value = setting.text();
            let path = match (value.strip_prefix("~/"), &self.policy.home) {
                (Some(rest), Some(home)) => home.join(rest),
                _ => value.into(),
            };
            match setting.key() {
                ("include" | "includeif", _, "path") if depth < MAX_INCLUDE_DEPTH => {
                    self.read_config(&file.with_file_name("").join(path), git_dir, depth + 1, paths);
                }
                ("core", None, "hookspath") => paths.hooks.push(path),
                ("core", None, "worktree") => paths.work_trees.push(path),
                ("init", None, "templatedir") => paths.programs.push(path),
                _ if keys::names_remote(setting) => {
                    let is_name = setting.name != "url" && remotes.contains(&Some(value));
                    paths.remotes.extend(keys::local_path(value).filter(|_| !is_name).map(Into::into));
                }
                _ => paths.programs.extend(keys::scripts_in(setting).map(Into::into)),
            }
        }
    }

    fn named_paths(&mut self, paths: &Paths, owner: &Path) {
        let rule = Rule { kind: Kind::Program, owner };
        for hooks in &paths.hooks {
            let Some(folder) = self.resolve(&owner.join(hooks), owner) else { continue };
            if owner.starts_with(&folder) || self.policy.is_root(&folder) {
                git::HOOKS.iter().for_each(|hook| self.protect(&folder.join(hook), rule));
            } else {
                self.protect(&folder, rule);
            }
        }
        for program in &paths.programs {
            self.protect(&owner.join(program), rule);
        }
        for remote in paths.remotes.iter().map(|remote| owner.join(remote)) {
            self.resolve(&keys::with_git_ending(&remote), owner);
            self.resolve(&remote, owner);
        }
    }

    /// Reads a file, after judging it if the sandbox can write it.
    fn read(&mut self, path: &Path, rule: Rule) -> Option<Vec<u8>> {
        let real = self.resolve(path, rule.owner)?;
        let content = match self.policy.covers(&real) {
            true => self.judge.judge(&real, rule),
            // The sandbox can write freely there, so the content must not decide what is protected.
            false if self.policy.is_open(&real) => None,
            false => disk::read(real.parent()?, &real),
        };
        content?.bytes().map(Into::into)
    }

    /// Judges the file at `path`, or all that is in the folder there.
    fn protect(&mut self, path: &Path, rule: Rule) {
        let mut pending = vec![path.to_owned()];
        while let Some(path) = pending.pop() {
            let Some(real) = self.resolve(&path, rule.owner).filter(|real| self.policy.covers(real)) else { continue };
            if !real.is_dir() {
                self.judge.note_folder(&real);
                self.judge.judge(&real, rule);
            // A user's link to an ancestor folder must not turn the whole project into hooks.
            } else if !rule.owner.starts_with(&real) && !self.policy.is_root(&real) && self.folders.insert(real.clone())
            {
                self.judge.note_folder(&real);
                let entries = fs::read_dir(&real).into_iter().flatten().flatten();
                let counts = |entry: &fs::DirEntry| {
                    let inert = ["*.sample", TEMPORARY_NAME, &format!("*{SET_ASIDE_ENDING}")];
                    !names::matches(&inert, &entry.file_name()) || entry.file_type().is_ok_and(|kind| kind.is_dir())
                };
                pending.extend(entries.filter(counts).map(|entry| entry.path()));
            }
        }
    }

    /// Resolves links. One that the sandbox can change is judged, and only its approved target is followed.
    fn resolve(&mut self, path: &Path, owner: &Path) -> Option<PathBuf> {
        let mut real = self.policy.root_of(path).unwrap_or("/".as_ref()).to_owned();
        let parts = |path: &Path| Vec::from_iter(path.components().rev().map(|part| part.as_os_str().to_owned()));
        let mut pending = parts(path.strip_prefix(&real).ok()?);
        let mut links = 0;
        while let Some(part) = pending.pop() {
            match Path::new(&part).components().next()? {
                Component::ParentDir => drop(real.pop()),
                Component::CurDir => {}
                _ => real.push(part),
            }
            let Ok(mut target) = fs::read_link(&real) else { continue };
            if self.policy.covers(&real) {
                match self.judge.judge(&real, Rule { kind: Kind::Program, owner }) {
                    Some(Content::Link(in_force)) => target = in_force,
                    _ if real.is_symlink() => return None,
                    _ => continue,
                }
            } else if self.policy.is_open(&real) {
                return None;
            }
            links += 1;
            (links <= MAX_LINKS).then_some(())?;
            real.pop();
            pending.extend(parts(&target));
        }
        Some(real)
    }
}

pub fn scope_in(root: &Path, path: &Path, policy: &Policy) -> Option<Scope> {
    let scope = names::scope_of(path).filter(|_| !path.strip_prefix(root).is_ok_and(names::is_in_dependency))?;
    // A branch may have any name, and git keeps it in a file.
    let innermost = policy.roots.iter().filter(|root| path.starts_with(root)).max().map_or(root, PathBuf::as_path);
    if path.ancestors().take_while(|above| above.starts_with(innermost)).any(git::is_dot_git) {
        return None;
    }
    let is_in_home = path.parent() == policy.home.as_deref() && (scope == Scope::Client || path.ends_with(".vscode"));
    Some(if is_in_home { names::IN_THE_HOME } else { scope })
}

pub fn list(folder: &Path) -> Vec<OsString> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name()).collect()
}
