//! How much of the disk some folders take.

use std::collections::HashSet;
use std::path::Path;

use rustix::fs::OFlags;

use super::{Found, Limits, open_parent, walk};

/// As `du -x` counts, so a sparse file is small and a mount is left out. So are folders that cannot be read, and
/// whatever lies past a workspace's limits.
pub fn disk_usage(folders: &[&Path]) -> u64 {
    let mut bytes = 0_u64;
    // One folder may lie in another, and a file may have several names.
    let mut counted = HashSet::new();
    for (parent, name) in folders.iter().filter_map(|folder| open_parent(folder).ok()) {
        let mut limits = Limits { bytes: u64::MAX, ..Limits::OF_A_WORKSPACE };
        let deepest = limits.depth - 1;
        let mut device = None;
        let mut count = |found: &Found<'_>| {
            let (stat, is_folder) = (&found.stat, found.kind().is_dir());
            let may_recur = is_folder || stat.st_nlink > 1;
            if *device.get_or_insert(stat.st_dev) != stat.st_dev
                || (may_recur && !counted.insert((stat.st_dev, stat.st_ino)))
            {
                return Ok(false);
            }
            bytes = bytes.saturating_add(512 * stat.st_blocks as u64);
            Ok(is_folder && found.path.iter().count() < deepest && found.open(OFlags::DIRECTORY).is_ok())
        };
        walk(&parent, name, &mut limits, &mut count).ok();
    }
    bytes
}
