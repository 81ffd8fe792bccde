//! Finds the skills under the operator's paths.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use napbox_shared::names::sha256_hex;

use super::Skipped;
use super::folder::{MANIFEST, MAX_FOLDER_ENTRIES, SkillFolder};
use super::header::{Header, folder_name};
use super::host_paths::HostPaths;
use super::text::one_line;

const MAX_DEPTH: usize = 8;
/// How many folders that are not skills are searched under one path.
const MAX_PLAIN_FOLDERS: usize = 2_000;
const MAX_SKILLS: usize = 20_000;
const NEVER_ENTERED: [&str; 7] = [".git", "node_modules", "__pycache__", "__MACOSX", ".venv", "venv", "site-packages"];

#[derive(PartialEq)]
pub struct SourceSkill {
    pub name: String,
    pub header: Arc<Header>,
    /// Its folder, as reached from the operator's path.
    pub path: PathBuf,
    /// The same without links.
    pub resolved: PathBuf,
    /// The name of that folder.
    pub home: String,
    /// Later skills of the same name.
    pub shadowed: Vec<PathBuf>,
}

impl SourceSkill {
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let renamed = (self.name != self.home)
            .then(|| format!("the name {:?} differs from its folder's, {:?}", self.name, self.home));
        let shadowed = self.shadowed.iter().map(|path| format!("{} has the same name and is skipped", path.display()));
        renamed.into_iter().chain(shadowed)
    }
}

#[derive(Default, PartialEq)]
pub struct Found {
    /// By the folder in which each is delivered.
    pub skills: BTreeMap<String, Arc<SourceSkill>>,
    pub skipped: Vec<Skipped>,
}

/// Of two skills with one name, the earlier path wins, then the shallower, then the first in the alphabet.
///
/// `state_dir` is not searched, lest one workspace's skills become a source for all.
pub fn discover(paths: &[PathBuf], state_dir: &Path, host: &HostPaths) -> Found {
    let mut search = Search {
        host,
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
        let mut folder = folder_name(&skill.name);
        // `C++` and `C#` are different skills.
        if skills.contains_key(&folder) {
            folder = format!("{folder}-{}", &sha256_hex(&skill.name)[..8]);
        }
        skills.insert(folder, Arc::new(skill));
    }
    Found { skills, skipped: search.skipped }
}

struct Search<'a> {
    host: &'a HostPaths,
    skills: Vec<SourceSkill>,
    by_name: HashMap<String, usize>,
    skipped: Vec<Skipped>,
    visited: HashSet<PathBuf>,
}

struct Place {
    path: PathBuf,
    resolved: PathBuf,
    depth: usize,
}

impl Search<'_> {
    fn search_under(&mut self, path: &Path) {
        let names_manifest = path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(MANIFEST));
        let root = path.parent().filter(|_| names_manifest).unwrap_or(path);
        let mut queue = VecDeque::new();
        match self.host.resolve(root) {
            Ok(resolved) if resolved.is_dir() => queue.push_back(Place { path: root.into(), resolved, depth: 0 }),
            Ok(_) => self.skip(root, "it is not a folder; name a skill's folder or a folder of skills"),
            Err(error) => self.skip(root, format!("cannot open it: {error}")),
        }
        let mut plain_folders = 0;
        while let Some(place) = queue.pop_front() {
            if plain_folders > MAX_PLAIN_FOLDERS || self.skills.len() + self.skipped.len() >= MAX_SKILLS {
                let limits = format!("{MAX_PLAIN_FOLDERS} folders that are not skills or {MAX_SKILLS} that are");
                return self.skip(
                    &place.path,
                    format!("the search of {} stopped here, after {limits}; name a narrower folder", root.display()),
                );
            }
            if !self.visited.insert(place.resolved.clone()) {
                continue;
            }
            match self.host.open_skill(&place.resolved) {
                Ok(Some(folder)) => self.add(place, &folder),
                Ok(None) if place.depth < MAX_DEPTH => {
                    plain_folders += 1;
                    if let Err(error) = self.queue_children(&place, &mut queue) {
                        self.skip(&place.path, format!("cannot list it: {error}"));
                    }
                }
                Ok(None) => {}
                Err(error) => self.skip(&place.path, format!("cannot open it or its {MANIFEST}: {error}")),
            }
        }
    }

    fn queue_children(&mut self, parent: &Place, queue: &mut VecDeque<Place>) -> io::Result<()> {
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
            let child =
                Place { path: parent.path.join(&name), resolved: parent.resolved.join(&name), depth: parent.depth + 1 };
            if kind.is_dir() {
                queue.push_back(child);
            } else if kind.is_symlink() {
                match self.host.resolve(&child.resolved) {
                    Ok(resolved) if resolved.is_dir() => queue.push_back(Place { resolved, ..child }),
                    Ok(_) => {}
                    Err(error) if error.kind() == ErrorKind::NotFound => {
                        self.skip(&child.path, "it is a link to something that does not exist; mend or remove it");
                    }
                    Err(error) => self.skip(&child.path, error.to_string()),
                }
            }
        }
        Ok(())
    }

    fn add(&mut self, Place { path, resolved, .. }: Place, folder: &SkillFolder) {
        let header = match Header::read(folder) {
            Ok(header) => header,
            Err(error) => {
                return self.skip(&path.join(&folder.manifest_name), format!("{error:#}"));
            }
        };
        let home = one_line(&path.file_name().or(resolved.file_name()).unwrap_or_default().to_string_lossy());
        let name = header.name.clone().unwrap_or_else(|| home.clone());
        if let Some(&winner) = self.by_name.get(&name) {
            let reason =
                format!("the name {name:?} is taken by {}; rename one of them", self.skills[winner].path.display());
            self.skip(&path.join(&folder.manifest_name), reason);
            return self.skills[winner].shadowed.push(path);
        }
        self.by_name.insert(name.clone(), self.skills.len());
        self.skills.push(SourceSkill { name, header, path, resolved, home, shadowed: Vec::new() });
    }

    fn skip(&mut self, path: &Path, reason: impl Into<String>) {
        self.skipped.push(Skipped { path: path.into(), reason: reason.into() });
    }
}
