//! Which paths of the workdir are mirrored.

use std::path::{Component, Path, PathBuf};

use napbox_base::{OWN_FOLDER, SKILLS_FOLDER};
use napbox_config::Config;
use napbox_shared::tree::Limits;
use napbox_skills::{MAX_FOLDER_ENTRIES, MAX_SKILL_BYTES};

use crate::host_files::{DATA_FOLDER, SESSIONS_FOLDER};

/// Limits for each skill or context file that the host copies from a sandbox. A skill's own folder counts too.
pub const LIMITS: Limits = Limits { entries: MAX_FOLDER_ENTRIES as u64 + 1, bytes: MAX_SKILL_BYTES, depth: 64 };

/// Skills and context files are synced in both directions. Offloads are only sent to the sandbox.
pub struct Scope {
    pub context_files: Vec<String>,
}

impl Scope {
    pub fn new(config: &Config) -> Self {
        let plain = |path: &PathBuf| path.components().filter(|part| *part != Component::CurDir).collect::<PathBuf>();
        let paths: Vec<PathBuf> = config.workspace.context_files.iter().map(plain).collect();
        let mounts = config.sandbox.mounts.iter().map(|mount| mount.name.as_str());
        let taken: Vec<_> = mounts.chain([SKILLS_FOLDER, OWN_FOLDER]).collect();
        // Skip nested paths: the sandbox could replace the outer one with a symlink and redirect the host's write.
        let stands_alone = |path: &&PathBuf| {
            !taken.iter().any(|folder| path.starts_with(folder))
                && !paths.iter().any(|other| other != *path && path.starts_with(other))
        };
        Self { context_files: paths.iter().filter(stands_alone).map(|path| path.display().to_string()).collect() }
    }

    /// Whether the host accepts the sandbox's version of exactly this path. `path` is untrusted.
    pub fn goes_both_ways(&self, path: &str) -> bool {
        let skill = path.strip_prefix(SKILLS_FOLDER).and_then(|rest| rest.strip_prefix('/'));
        skill.is_some_and(|name| {
            Path::new(name).file_name() == Some(name.as_ref()) && name.len() < 256 && !name.contains('\0')
        }) || self.is_context_file(path.as_ref())
    }

    pub fn is_context_file(&self, path: &Path) -> bool {
        self.context_files.iter().any(|file| path.as_os_str() == file.as_str())
    }

    /// The skill, context file or offload that `path` is, or is a part of.
    pub(super) fn mirrored_path_of(&self, path: &Path) -> Option<String> {
        if path.starts_with(SKILLS_FOLDER) {
            return Some(format!("{SKILLS_FOLDER}/{}", path.iter().nth(1)?.to_str()?));
        }
        let context_file = self.context_files.iter().find(|file| path.starts_with(file));
        context_file.cloned().or_else(|| path.to_str().filter(|path| is_offload(path)).map(Into::into))
    }

    pub(super) fn is_mirrored_top(&self, path: &Path, is_folder: bool) -> bool {
        self.is_context_file(path) || (is_folder && reset_folders().iter().any(|folder| path == Path::new(folder)))
    }

    pub(super) fn is_above_mirrored(&self, path: &Path) -> bool {
        let mut mirrored = self.context_files.iter().cloned().chain(offload_folders());
        mirrored.any(|inner| Path::new(&inner) != path && Path::new(&inner).starts_with(path))
    }
}

pub fn is_offload(path: &str) -> bool {
    let in_own = path.strip_prefix(OWN_FOLDER).and_then(|rest| rest.strip_prefix('/')?.split_once('/'));
    matches!(in_own, Some((SESSIONS_FOLDER | DATA_FOLDER, _)))
}

fn offload_folders() -> [String; 2] {
    [SESSIONS_FOLDER, DATA_FOLDER].map(|folder| format!("{OWN_FOLDER}/{folder}"))
}

pub fn reset_folders() -> Vec<String> {
    offload_folders().into_iter().chain([SKILLS_FOLDER.into()]).collect()
}
