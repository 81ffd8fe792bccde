//! Finds the skills under the operator's paths.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use napbox_base::one_line;
use napbox_shared::sha256_hex;

use crate::archives::unpacked;
use crate::header::folder_name;
use crate::{Header, HostPaths, MANIFEST, MAX_FOLDER_ENTRIES, SkillFolder, Skipped};

const MAX_DEPTH: usize = 8;
/// How many folders that are not skills are searched under one path.
const MAX_PLAIN_FOLDERS: usize = 2_000;
const MAX_SKILLS: usize = 20_000;
const NEVER_ENTERED: [&str; 7] = [".git", "node_modules", "__pycache__", "__MACOSX", ".venv", "venv", "site-packages"];

#[derive(Clone, PartialEq)]
pub struct SourceSkill {
    pub name: String,
    pub header: Arc<Header>,
    /// Its folder, as reached from the operator's path.
    pub path: PathBuf,
    /// `path` with symlinks resolved.
    pub resolved: PathBuf,
    /// The name of that folder.
    pub dir_name: String,
    /// Later skills of the same name.
    pub shadowed: Vec<PathBuf>,
    /// It came in an archive, so `path` is only for messages.
    pub is_unpacked: bool,
}

impl SourceSkill {
    pub fn host_path(&self) -> &Path {
        if self.is_unpacked { &self.resolved } else { &self.path }
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let renamed = (self.name != self.dir_name)
            .then(|| format!("the name {:?} differs from its folder's, {:?}", self.name, self.dir_name));
        let shadowed = self.shadowed.iter().map(|path| format!("{} has the same name and is skipped", path.display()));
        renamed.into_iter().chain(shadowed)
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct Found {
    /// By the folder in which each is delivered.
    pub skills: BTreeMap<String, Arc<SourceSkill>>,
    pub skipped: Vec<Skipped>,
}

/// Of two skills with one name, the earlier path wins, then the shallower, then the first in the alphabet.
///
/// `state_dir` is not searched, so that one workspace's skills cannot become a source for all.
pub fn discover(paths: &[PathBuf], state_dir: &Path, host: &HostPaths) -> Found {
    let mut search = Search {
        host,
        state_dir,
        archive: None,
        skills: Vec::new(),
        by_name: HashMap::new(),
        skipped: Vec::new(),
        visited: state_dir.canonicalize().into_iter().collect(),
    };
    for path in paths {
        search.search_under(path);
    }
    let mut skills = BTreeMap::new();
    let (safely_named, others): (Vec<_>, Vec<_>) =
        search.skills.into_iter().partition(|skill| folder_name(&skill.name) == skill.name);
    skills.extend(safely_named.into_iter().map(|skill| (skill.name.clone(), Arc::new(skill))));
    for skill in others {
        skills.insert(free_folder(&skill.name, |folder| skills.contains_key(folder)), Arc::new(skill));
    }
    Found { skills, skipped: search.skipped }
}

/// The folder in which to deliver the skill `name`. `C++` and `C#` are different skills.
pub fn free_folder(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let folder = folder_name(name);
    if is_taken(&folder) { format!("{folder}-{}", &sha256_hex(name)[..8]) } else { folder }
}

/// A path to a manifest means its skill.
pub fn searched_root(path: &Path) -> &Path {
    let names_manifest = path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(MANIFEST));
    path.parent().filter(|_| names_manifest).unwrap_or(path)
}

/// Serves as the folder name of a skill at an archive's root.
pub fn archive_stem(archive: &Path) -> String {
    one_line(archive.file_stem().unwrap_or_default().to_string_lossy().trim_end_matches(".tar"))
}

struct Search<'a> {
    host: &'a HostPaths,
    state_dir: &'a Path,
    /// The path that is being searched, if that is an archive.
    archive: Option<PathBuf>,
    skills: Vec<SourceSkill>,
    by_name: HashMap<String, usize>,
    skipped: Vec<Skipped>,
    visited: HashSet<PathBuf>,
}

struct QueuedFolder {
    path: PathBuf,
    resolved: PathBuf,
    depth: usize,
}

impl Search<'_> {
    fn search_under(&mut self, path: &Path) {
        let root = searched_root(path);
        let mut queue = VecDeque::new();
        match self.open_root(root) {
            Ok(resolved) => queue.push_back(QueuedFolder { path: root.into(), resolved, depth: 0 }),
            Err(error) => self.skip(root, format!("{error:#}")),
        }
        let mut plain_folders = 0;
        while let Some(queued) = queue.pop_front() {
            if plain_folders > MAX_PLAIN_FOLDERS || self.skills.len() + self.skipped.len() >= MAX_SKILLS {
                let limits = format!("{MAX_PLAIN_FOLDERS} folders that are not skills or {MAX_SKILLS} that are");
                let reason =
                    format!("the search of {} stopped here, after {limits}; name a narrower folder", root.display());
                return self.skip(&queued.path, reason);
            }
            if !self.visited.insert(queued.resolved.clone()) {
                continue;
            }
            match self.host.open_skill(&queued.resolved) {
                Ok(Some(folder)) => self.add(queued, &folder),
                Ok(None) if queued.depth < MAX_DEPTH => {
                    plain_folders += 1;
                    if let Err(error) = self.queue_children(&queued, &mut queue) {
                        self.skip(&queued.path, format!("cannot list it: {error}"));
                    }
                }
                Ok(None) => {}
                Err(error) => self.skip(&queued.path, format!("cannot open it or its {MANIFEST}: {error}")),
            }
        }
    }

    fn open_root(&mut self, root: &Path) -> Result<PathBuf> {
        let resolved = self.host.resolve(root).context("cannot open it")?;
        self.archive = (!resolved.is_dir()).then(|| root.into());
        if self.archive.is_none() {
            return Ok(resolved);
        }
        unpacked(root, &self.host.open(&resolved).context("cannot open it")?, self.state_dir)
    }

    fn queue_children(&mut self, parent: &QueuedFolder, queue: &mut VecDeque<QueuedFolder>) -> io::Result<()> {
        let mut children = Vec::new();
        for entry in fs::read_dir(&parent.resolved)?.take(MAX_FOLDER_ENTRIES + 1) {
            let entry = entry?;
            children.push((entry.file_name(), entry.file_type()?));
        }
        if children.len() > MAX_FOLDER_ENTRIES {
            return Err(io::Error::other(format!("it has over {MAX_FOLDER_ENTRIES} entries; name a narrower folder")));
        }
        children.sort_unstable_by(|(left, _), (right, _)| left.cmp(right));
        for (name, kind) in children {
            if NEVER_ENTERED.iter().any(|never| name == *never) {
                continue;
            }
            let resolved = parent.resolved.join(&name);
            let child = QueuedFolder { path: parent.path.join(&name), resolved, depth: parent.depth + 1 };
            if kind.is_dir() {
                queue.push_back(child);
            } else if kind.is_symlink() {
                match self.host.resolve(&child.resolved) {
                    Ok(resolved) if resolved.is_dir() => queue.push_back(QueuedFolder { resolved, ..child }),
                    Ok(_) => {}
                    Err(error) if error.kind() == ErrorKind::NotFound => {
                        self.skip(&child.path, "it is a link to something that does not exist; fix or remove it");
                    }
                    Err(error) => self.skip(&child.path, error.to_string()),
                }
            }
        }
        Ok(())
    }

    fn add(&mut self, QueuedFolder { path, resolved, .. }: QueuedFolder, folder: &SkillFolder) {
        let header = match Header::read(folder) {
            Ok(header) => header,
            Err(error) => return self.skip(&path.join(&folder.manifest_name), format!("{error:#}")),
        };
        let dir_name = if self.archive.as_ref() == Some(&path) {
            header.name.clone().unwrap_or_else(|| archive_stem(&path))
        } else {
            one_line(&path.file_name().or(resolved.file_name()).unwrap_or_default().to_string_lossy())
        };
        let name = header.name.clone().unwrap_or_else(|| dir_name.clone());
        if let Some(&winner) = self.by_name.get(&name) {
            let reason =
                format!("the name {name:?} is taken by {}; rename one of them", self.skills[winner].path.display());
            self.skip(&path.join(&folder.manifest_name), reason);
            return self.skills[winner].shadowed.push(path);
        }
        self.by_name.insert(name.clone(), self.skills.len());
        let is_unpacked = self.archive.is_some();
        self.skills.push(SourceSkill { name, header, path, resolved, dir_name, shadowed: Vec::new(), is_unpacked });
    }

    fn skip(&mut self, path: &Path, reason: impl Into<String>) {
        self.skipped.push(Skipped { path: path.into(), reason: reason.into() });
    }
}
