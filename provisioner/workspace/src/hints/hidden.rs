//! Recognises host paths that are not visible in the sandbox.
//!
//! Checks only a path's text, never the disk, so that forged output cannot probe the host's files.

use std::path::{Component, Path, PathBuf};

use napbox_sandbox::backend::View;
use napbox_sandbox::backend::layout::HOME;

/// Error phrases for an inaccessible file, in lower case.
const MISSES: &[&str] = &["no such file", "permission denied", "cannot find module", "read-only file system"];
/// The sandbox's own folders, besides its workdir.
const OWN_FOLDERS: &[&str] = &[HOME, "/.napbox", "/proc", "/sys", "/dev"];
/// The sandbox has its own copies of these, but some users keep projects in the host's.
const TEMPORARY_FOLDERS: &[&str] = &["/tmp", "/var/tmp"];
const MAX_PATH_BYTES: usize = 500;

pub struct VisiblePaths {
    pub view: View,
    pub workdir: PathBuf,
    /// Where the user works: the project, and the folder in which napbox was started.
    pub user_folders: Vec<PathBuf>,
}

impl VisiblePaths {
    /// Whether the host's `path` is missing in the sandbox, or is a different file there.
    pub fn hides(&self, path: &Path) -> bool {
        let is_plain = path.is_absolute() && !path.components().any(|part| part == Component::ParentDir);
        let is_shown = self.view.shows(path) || self.view.links.iter().any(|link| path.starts_with(&link.location));
        let is_own = [&self.workdir, &self.view.state_dir].iter().any(|folder| path.starts_with(folder))
            || OWN_FOLDERS.iter().any(|folder| path.starts_with(folder));
        is_plain && path.parent().is_some() && !is_shown && !is_own && !self.is_scratch(path)
    }

    /// The first hidden path in the error message `line`.
    pub fn missed_in<'a>(&self, line: &'a str) -> Option<&'a str> {
        paths_in(line).find(|path| path.len() <= MAX_PATH_BYTES && self.hides(Path::new(path)))
    }

    /// A path in a temporary folder counts as the agent's scratch file, unless the user works in the same subfolder.
    fn is_scratch(&self, path: &Path) -> bool {
        TEMPORARY_FOLDERS.iter().any(|temporary| {
            let Ok(rest) = path.strip_prefix(temporary) else { return false };
            let Some(top) = rest.iter().next().map(|name| Path::new(temporary).join(name)) else { return true };
            !self.user_folders.iter().any(|folder| folder.starts_with(&top))
        })
    }
}

pub fn is_miss(line: &str) -> bool {
    let line = line.to_ascii_lowercase();
    MISSES.iter().any(|phrase| line.contains(phrase))
}

/// The absolute paths in a message. Each ends at its closing quote or at a colon, so it may contain spaces.
fn paths_in(line: &str) -> impl Iterator<Item = &str> {
    line.match_indices('/').filter_map(|(start, _)| {
        let end = match line[..start].chars().next_back() {
            None | Some(' ') => ':',
            Some('‘') => '’',
            Some(quote @ ('\'' | '"')) => quote,
            Some(_) => return None,
        };
        line[start..].split_once(end).map(|(path, _)| path)
    })
}

#[cfg(test)]
mod tests {
    use super::paths_in;

    #[test]
    fn paths_are_read_from_each_wording() {
        for (line, paths) in [
            ("cat: /a b/c: No such file or directory", &["/a b/c"][..]),
            ("/bin/python3: can't open file '/a/b.py': [Errno 2] No such file", &["/bin/python3", "/a/b.py"]),
            ("find: ‘/é’: No such file or directory", &["/é"]),
            ("Error: Cannot find module '/a/b.js'", &["/a/b.js"]),
            ("cat: a/b: No such file or directory", &[]),
            ("read and / or write", &[]),
        ] {
            assert_eq!(paths_in(line).collect::<Vec<_>>(), paths, "{line}");
        }
    }
}
