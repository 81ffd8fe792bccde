//! The parts of a repository that can make git run a program.

pub mod config;
pub mod index;
pub mod keys;
pub mod repository;

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The entries by which git recognises a git directory, whatever it is called.
const MARKERS: &[&str] = &["HEAD", "objects", "refs", "commondir"];

#[rustfmt::skip]
pub const HOOKS: &[&str] = &[
    "applypatch-msg", "pre-applypatch", "post-applypatch", "pre-commit", "pre-merge-commit", "prepare-commit-msg",
    "commit-msg", "post-commit", "pre-rebase", "post-checkout", "post-merge", "pre-push", "pre-receive", "update",
    "proc-receive", "post-receive", "post-update", "reference-transaction", "push-to-checkout", "pre-auto-gc",
    "post-rewrite", "sendemail-validate", "fsmonitor-watchman", "p4-changelist", "p4-prepare-changelist",
    "p4-post-changelist", "p4-pre-submit", "post-index-change",
];

/// git runs any other merge strategy as a program.
pub const STRATEGIES: &[&str] = &["ort", "recursive", "resolve", "octopus", "ours", "subtree"];

/// Whether git would treat `folder` as a git directory if it also contained `added`.
pub fn is_git_dir(folder: &Path, added: Option<&OsStr>) -> bool {
    let has = |name: &str| {
        added.is_some_and(|added| added.eq_ignore_ascii_case(name)) || fs::symlink_metadata(folder.join(name)).is_ok()
    };
    has("HEAD") && (has("objects") && has("refs") || has("commondir"))
}

pub fn is_marker(path: &Path) -> bool {
    path.file_name().is_some_and(|name| crate::names::matches(MARKERS, name))
}

pub fn is_dot_git(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(".git"))
}

/// The path in a file of one line, such as `commondir`.
pub fn path_in(bytes: &[u8]) -> &Path {
    let end = bytes.iter().rposition(|byte| !b"\r\n".contains(byte)).map_or(0, |last| last + 1);
    OsStr::from_bytes(&bytes[..end]).as_ref()
}

/// The git directory that the file `.git` in `top` points to.
pub fn target_of_git_file(top: &Path, bytes: &[u8]) -> Option<PathBuf> {
    Some(top.join(path_in(bytes.strip_prefix(b"gitdir: ")?))).filter(|_| !bytes.contains(&0))
}

/// Whether a line of a rebase's list of steps runs a command.
pub fn runs_command(line: &[u8]) -> bool {
    let line = line.trim_ascii_start();
    line.starts_with(b"x") || line.starts_with(b"exec")
}
