//! Finds the files that this process's descendants can change through a memory map, which raises no event.

use std::collections::HashSet;
use std::fs;
use std::io::ErrorKind;

use super::descendants::{Selection, living};

/// Their inode numbers. `None` if a process does not show its maps. This blocks.
pub fn mapped_files() -> Option<HashSet<u64>> {
    let mut inodes = HashSet::new();
    for process in living(Selection::Everything) {
        match fs::read(format!("/proc/{}/maps", process.pid)) {
            Ok(maps) => inodes.extend(String::from_utf8_lossy(&maps).lines().filter_map(shared_inode)),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => return None,
            Err(_) => {}
        }
    }
    Some(inodes)
}

/// A map that is read-only now counts too, since it may have been writable.
fn shared_inode(line: &str) -> Option<u64> {
    let mut fields = line.split_ascii_whitespace();
    fields.nth(1).filter(|permissions| permissions.ends_with('s'))?;
    fields.nth(2)?.parse().ok()
}
