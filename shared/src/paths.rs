//! Path limits and helpers that host and gateway share.

use std::path::{Component, Path, PathBuf};

use rustix::fs::{Access, access};

/// The kernel's limit on a path, without its NUL.
pub const MAX_PATH_BYTES: usize = 4095;
/// The kernel's limit on one name in a path.
pub const MAX_NAME_BYTES: usize = 255;
/// The kernel's limit on the symlinks in one path.
pub const MAX_LINKS: usize = 40;

pub fn is_program(path: &Path) -> bool {
    access(path, Access::EXEC_OK).is_ok() && path.is_file()
}

/// Whether a file of this name is run by naming it to an interpreter.
pub fn is_script(path: &Path) -> bool {
    const ENDINGS: &[&str] =
        &["py", "js", "mjs", "cjs", "ts", "mts", "sh", "bash", "rb", "pl", "php", "lua", "jar", "dll", "go", "r"];
    path.extension().is_some_and(|ending| ENDINGS.iter().any(|known| ending.eq_ignore_ascii_case(known)))
}

/// `path` with `.` and `..` worked out from its text alone.
pub fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if plain.file_name().is_some() => drop(plain.pop()),
            other => plain.push(other),
        }
    }
    plain
}

#[derive(Clone, PartialEq, Eq)]
pub struct Symlink {
    /// Its own path, with no symlinks in it.
    pub location: PathBuf,
    pub target: PathBuf,
}

/// A path with its symlinks followed. Its last parts need not exist.
pub struct Resolved {
    pub real: PathBuf,
    /// The symlinks that were followed.
    pub links: Vec<Symlink>,
}

/// Follows the symlinks in the absolute path `path` as the kernel does, and notes each.
pub fn resolve(path: &Path) -> Resolved {
    let mut resolved = Resolved { real: PathBuf::from("/"), links: Vec::new() };
    resolved.follow(path);
    resolved
}

impl Resolved {
    /// Each link on the way, and then where it ends.
    pub fn route(&self) -> impl Iterator<Item = &PathBuf> {
        self.links.iter().map(|link| &link.location).chain([&self.real])
    }

    fn follow(&mut self, path: &Path) {
        for component in path.components() {
            match component {
                Component::ParentDir => drop(self.real.pop()),
                Component::CurDir => {}
                other => self.real.push(other),
            }
            if matches!(component, Component::Normal(_))
                && self.links.len() < MAX_LINKS
                && let Ok(target) = std::fs::read_link(&self.real)
            {
                self.links.push(Symlink { location: self.real.clone(), target: target.clone() });
                self.real.pop();
                self.follow(&target);
            }
        }
    }
}
