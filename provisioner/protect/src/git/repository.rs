//! Finds the repository of a linked worktree or a submodule, which lies outside its folder.

use std::path::{Path, PathBuf};

use super::{config, is_git_dir, path_in, target_of_git_file};
use crate::disk;

/// `top` is a real path. Anyone's folder can point at a repository, so only one that points back counts,
/// and only if no work tree lies in it.
pub fn outside_repository(top: &Path) -> Option<PathBuf> {
    let read = |folder: &Path, name: &str| Some(disk::read(folder, &folder.join(name))?.bytes()?.to_vec());
    let git_dir = target_of_git_file(top, &read(top, ".git")?)?.canonicalize().ok()?;
    let follow = |path: &Path| git_dir.join(path).canonicalize().ok();
    let (work_tree, repository) = match read(&git_dir, "commondir") {
        Some(common) => (follow(path_in(&read(&git_dir, "gitdir")?).parent()?)?, follow(path_in(&common))?),
        None => {
            let settings = config::parse(&read(&git_dir, "config")?)?;
            let work_tree = settings.iter().rfind(|setting| setting.key() == ("core", None, "worktree"))?;
            (follow(work_tree.text().as_ref())?, git_dir.clone())
        }
    };
    let is_outside = git_dir.starts_with(&repository) && !git_dir.starts_with(top) && is_git_dir(&repository, None);
    let linked = repository.join("worktrees").read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let mut trees = linked.filter_map(|folder| folder.join(path_in(&read(&folder, "gitdir")?)).canonicalize().ok());
    let holds_a_tree = top.starts_with(&repository) || trees.any(|tree| tree.starts_with(&repository));
    (work_tree == top && is_outside && !holds_a_tree).then_some(repository)
}
