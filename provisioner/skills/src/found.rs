//! The result of a search for skills: each one's name, and the folder in which it is delivered.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use napbox_shared::sha256_hex;

use crate::header::folder_name;
use crate::host_paths::is_repository;
use crate::plugins::Plugin;
use crate::{Header, MANIFEST, Skipped};

/// Finding out whether a skill refers to one reads all the skills beside it.
const MAX_FOLDERS_BESIDE_SKILLS: usize = 100;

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
    pub plugin: Option<Arc<Plugin>>,
    /// The real folder around it: its plugin or its parent, within the operator's path.
    pub collection: Option<PathBuf>,
}

impl SourceSkill {
    /// Its collection, if it may use the files there. A repository of its own has nothing to do with its neighbours.
    pub(crate) fn usable_collection(&self) -> Option<&Path> {
        let is_its_plugin = self.plugin.as_ref().is_some_and(|plugin| Some(&plugin.root) == self.collection.as_ref());
        self.collection.as_deref().filter(|_| is_its_plugin || !is_repository(&self.resolved))
    }
}

impl SourceSkill {
    pub fn host_path(&self) -> &Path {
        if self.is_unpacked { &self.resolved } else { &self.path }
    }

    /// Its name without its plugin's.
    pub fn own_name(&self) -> &str {
        self.header.name.as_ref().unwrap_or(&self.dir_name)
    }

    /// `plugin:skill`, for a plugin's skill.
    pub fn qualified_name(&self) -> Option<String> {
        Some(format!("{}:{}", self.plugin.as_ref()?.name, self.own_name()))
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let renamed = (self.name != self.dir_name && self.own_name() != self.dir_name)
            .then(|| format!("the name {:?} differs from its folder's, {:?}", self.own_name(), self.dir_name));
        let shadowed = self.shadowed.iter().map(|path| format!("{} has the same name and is skipped", path.display()));
        renamed.into_iter().chain(shadowed)
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct Found {
    /// By the folder in which each is delivered.
    pub skills: BTreeMap<String, Arc<SourceSkill>>,
    /// Likewise.
    pub shared: BTreeMap<String, SharedFolder>,
    pub skipped: Vec<Skipped>,
}

/// A folder that is no skill, and whose files skills use. Each holds its real path.
#[derive(Clone, PartialEq)]
pub enum SharedFolder {
    PluginRoot(PathBuf),
    /// It is delivered only if a skill beside it refers to it.
    BesideSkills(PathBuf),
}

impl SharedFolder {
    pub fn path(&self) -> &Path {
        let (Self::PluginRoot(path) | Self::BesideSkills(path)) = self;
        path
    }
}

impl Found {
    /// `skills` are in the order of their claims to a name. `plain_folders` are those that the search passed through.
    pub fn new(mut skills: Vec<SourceSkill>, plain_folders: Vec<PathBuf>, mut skipped: Vec<Skipped>) -> Self {
        drop_older_versions(&mut skills);
        qualify_contested_names(&mut skills);
        let mut winners: Vec<SourceSkill> = Vec::new();
        let mut by_name = HashMap::new();
        for skill in skills {
            let index = *by_name.entry(skill.name.clone()).or_insert(winners.len());
            let Some(winner) = winners.get_mut(index) else {
                winners.push(skill);
                continue;
            };
            let reason = format!("the name {:?} is taken by {}; rename one of them", skill.name, winner.path.display());
            skipped.push(Skipped { path: skill.path.join(MANIFEST), reason });
            winner.shadowed.push(skill.path);
        }
        // A name that is a safe folder name gets that folder.
        winners.sort_by_cached_key(|skill| folder_name(&skill.name) != skill.name);
        let mut found = Self { skipped, ..Self::default() };
        for skill in winners {
            found.skills.insert(free_folder(&skill.name, |folder| found.skills.contains_key(folder)), Arc::new(skill));
        }
        found.add_shared_folders(plain_folders);
        found
    }

    pub fn has(&self, folder: &str) -> bool {
        self.skills.contains_key(folder) || self.shared.contains_key(folder)
    }

    /// The folder in which the shared folder at the real `path` is delivered.
    pub fn folder_of(&self, path: &Path) -> Option<&String> {
        self.shared.iter().find_map(|(folder, shared)| (shared.path() == path).then_some(folder))
    }

    fn add_shared_folders(&mut self, plain_folders: Vec<PathBuf>) {
        let in_collections = || self.skills.values().filter(|skill| skill.collection.is_some());
        let plugins: BTreeMap<_, _> = in_collections()
            .filter_map(|skill| skill.plugin.as_ref().filter(|it| skill.collection.as_ref() == Some(&it.root)))
            .map(|it| (&it.root, &it.name))
            .collect();
        // Only skills with a plain folder beside them are looked at, since that takes a system call each.
        let candidates: HashSet<_> = plain_folders.iter().filter_map(|folder| folder.parent()).collect();
        let parent_of = |skill: &Arc<SourceSkill>| {
            let parent = skill.resolved.parent().filter(|parent| candidates.contains(parent))?;
            skill.usable_collection().map(|_| parent.to_owned())
        };
        let parents: HashSet<_> = in_collections().filter_map(parent_of).collect();
        let roots =
            plugins.iter().map(|(root, name)| (format!("{name}.plugin"), SharedFolder::PluginRoot((*root).clone())));
        let beside = plain_folders.into_iter().filter_map(|path| {
            let name = path.file_name()?.to_str().filter(|name| !name.starts_with('.'))?.to_owned();
            (parents.contains(path.parent()?) && !plugins.contains_key(&path))
                .then_some((name, SharedFolder::BesideSkills(path)))
        });
        for (name, shared) in roots.chain(beside.take(MAX_FOLDERS_BESIDE_SKILLS)) {
            let mut folder = folder_name(&name);
            if self.skills.contains_key(&folder) || self.shared.contains_key(&folder) {
                folder += &format!("-{}", &sha256_hex(shared.path().as_os_str().as_encoded_bytes())[..8]);
            }
            self.shared.insert(folder, shared);
        }
    }
}

/// Versions of a plugin lie side by side.
fn drop_older_versions(skills: &mut Vec<SourceSkill>) {
    let mut plugins: Vec<_> = skills.iter().filter_map(|skill| skill.plugin.clone()).collect();
    plugins.sort_by(|left, right| left.rank.cmp(&right.rank));
    let highest: HashMap<_, _> = plugins.iter().map(|it| ((&it.name, it.root.parent()), &it.root)).collect();
    skills.retain(|skill| skill.plugin.as_ref().is_none_or(|it| *highest[&(&it.name, it.root.parent())] == it.root));
}

/// A plugin's skill goes by its bare name only while nothing outside that plugin has it.
fn qualify_contested_names(skills: &mut [SourceSkill]) {
    if skills.iter().all(|skill| skill.plugin.is_none()) {
        return;
    }
    let mut owners: HashMap<_, HashSet<_>> = HashMap::new();
    for skill in skills.iter() {
        owners.entry(skill.name.clone()).or_default().insert(skill.qualified_name());
    }
    for skill in skills.iter_mut().filter(|skill| owners[&skill.name].len() > 1) {
        if let Some(name) = skill.qualified_name() {
            skill.name = name;
        }
    }
}

/// The folder in which to deliver the skill `name`. `C++` and `C#` are different skills.
pub fn free_folder(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let folder = folder_name(name);
    if is_taken(&folder) { format!("{folder}-{}", &sha256_hex(name)[..8]) } else { folder }
}
