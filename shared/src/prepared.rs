//! How a prepared environment appears in a workspace: as links, in a few folders that are the workspace's own.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use crate::tree::{Limits, open_parent, walk};

/// Starts the name of an environment's folder, wherever that lies. Links into one are known by it.
pub const FOLDER_PREFIX: &str = "napbox-prepared-";
/// In the workdir.
pub const VENV: &str = ".napbox-venv";
/// Beside the venv's `site-packages`, which keeps only a `.pth` file that names it.
pub const PACKAGES: &str = "prepared-packages";

/// For a link into an environment: the folder `workdir` or `home` there, and the path in that.
pub fn split_target(target: &Path) -> Option<(&OsStr, &Path)> {
    let mut names = target.iter();
    names.find(|name| name.as_encoded_bytes().starts_with(FOLDER_PREFIX.as_bytes()))?;
    Some((names.next()?, names.as_path()))
}

/// Whether a link is where napbox would put it. One that the agent has moved or copied is the agent's.
pub fn is_in_place(link: &Path, target: &Path) -> bool {
    split_target(target).is_some_and(|(_, inner)| link.ends_with(inner))
}

pub fn is_link(path: &Path) -> bool {
    path.read_link().is_ok_and(|target| is_in_place(path, &target))
}

/// Whether each workspace has a real folder at this path in its workdir or home, so that it can add to it.
pub fn is_own_folder(inner: &Path) -> bool {
    match inner.iter().count() {
        1 => true,
        2 if inner.starts_with(".local") => true,
        _ if inner.ends_with(PACKAGES) || inner.parent().is_some_and(|it| it.ends_with("site-packages")) => false,
        _ => inner.starts_with(VENV),
    }
}

/// The links in a workdir or a home, and the folders that are there only for them. This blocks.
pub fn paths_in(top: &Path) -> io::Result<Vec<String>> {
    let (parent, name) = open_parent(top)?;
    let (mut with_links, mut with_others) = (BTreeSet::new(), BTreeSet::new());
    walk(&parent, name, &mut { Limits::OF_A_WORKSPACE }, &mut |found| {
        let is_top = found.path.as_os_str().is_empty();
        let enters = found.kind().is_dir() && (is_top || is_own_folder(found.path));
        let target = found.kind().is_symlink().then(|| top.join(found.path).read_link().ok()).flatten();
        let is_link = target.as_deref().and_then(split_target).is_some_and(|(_, inner)| inner == found.path);
        if is_link || enters && found.path.starts_with(VENV) {
            with_links.extend(found.path.ancestors().map(PathBuf::from));
        } else if !enters {
            with_others.extend(found.path.ancestors().skip(1).map(PathBuf::from));
        }
        // One that its owner cannot read is the agent's doing.
        let is_readable = found.stat.st_mode & 0o500 == 0o500;
        with_others.extend(found.path.ancestors().filter(|_| enters && !is_readable).map(PathBuf::from));
        Ok(enters && is_readable)
    })?;
    with_others.insert(PathBuf::new());
    let is_topmost = |path: &&PathBuf| path.parent().is_some_and(|parent| with_others.contains(parent));
    Ok(with_links
        .difference(&with_others)
        .filter(is_topmost)
        .filter_map(|path| path.to_str().map(Into::into))
        .collect())
}
