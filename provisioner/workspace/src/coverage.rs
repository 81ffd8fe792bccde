//! Which folders history covers under one configuration, and what the model calls them.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use napbox_base::WorkspaceFolders;
use napbox_config::Config;
use napbox_history::{HOME, Names, WORKDIR, area_name};
use napbox_shared::resolve;
use napbox_shared::tracking::{Area, BString, Rules, join};

/// The workdir and the home, at these paths.
pub fn own_rules(config: &Config, workdir: PathBuf, home: PathBuf) -> Rules {
    let mount_points = config.sandbox.mounts.iter().map(|mount| workdir.join(&mount.name)).collect();
    let area = |name: &str, path| Area { name: name.into(), path, is_project: false };
    rules(config, vec![area(WORKDIR, workdir), area(HOME, home)], mount_points)
}

/// This blocks.
pub fn own_rules_on_host(config: &Config, folders: &WorkspaceFolders) -> Rules {
    let real = WorkspaceFolders::at(resolve(&folders.root).real);
    own_rules(config, real.workdir, real.home)
}

/// The user's writable folders, if there are any. This blocks.
pub fn user_rules(config: &Config) -> Option<Rules> {
    let sandbox = &config.sandbox;
    let mut folders: Vec<_> = sandbox.writable_folders().collect();
    folders.sort();
    folders.dedup_by(|inner, outer| inner.starts_with(outer));
    folders.first()?;
    let real = |path: &PathBuf| resolve(path).real;
    let is_inside = |path: &PathBuf| folders.iter().any(|folder| path.starts_with(folder) && path != *folder);
    // A writable folder in a read-only one is writable all the same.
    let is_unchangeable = |path: &PathBuf| !sandbox.writable_folders().any(|folder| folder.starts_with(path));
    let read_only = sandbox.read_only.iter().map(real).filter(is_unchangeable);
    let unseen = sandbox.hide.iter().chain([&config.state_dir]).chain(&config.audit_log).map(real);
    let excluded = unseen.chain(read_only).filter(is_inside).collect();
    let area = |path: &&PathBuf| Area { name: area_name(path), path: (*path).clone(), is_project: true };
    Some(rules(config, folders.iter().map(area).collect(), excluded))
}

fn rules(config: &Config, areas: Vec<Area>, excluded: Vec<PathBuf>) -> Rules {
    Rules { areas, excluded, max_file_bytes: config.history.max_file_size, max_bytes: config.history.max_size }
}

/// `workdir` is as commands see it, if that is known. This blocks.
pub fn names(config: &Config, workdir: Option<String>) -> Names {
    let sandbox = &config.sandbox;
    let workdir = PathBuf::from(workdir.unwrap_or_else(|| "/<workdir>".into()));
    let Rules { areas, excluded, .. } = user_rules(config).unwrap_or_else(|| rules(config, Vec::new(), Vec::new()));
    let tracked =
        |path: &Path| areas.iter().find_map(|area| Some(within(&area.name, path.strip_prefix(&area.path).ok()?)));
    let at_host_paths = sandbox.project.iter().chain(&sandbox.writable).map(|folder| (folder, folder.clone()));
    let mounts =
        sandbox.mounts.iter().filter(|mount| mount.writable).map(|mount| (&mount.source, workdir.join(&mount.name)));
    let mut places: Vec<_> =
        at_host_paths.chain(mounts).filter_map(|(folder, shown)| Some((tracked(folder)?, shown))).collect();
    places.extend([(WORKDIR.into(), workdir.clone()), (HOME.into(), "~".into())]);
    let mount_points = sandbox.mounts.iter().map(|mount| within(WORKDIR, mount.name.as_ref()));
    let excluded = excluded.iter().filter_map(|path| tracked(path)).chain(mount_points).collect();
    Names { start: sandbox.project.clone().unwrap_or(workdir), places, excluded }
}

/// The tracked path of `inner` in an area.
pub fn within(area: &str, inner: &Path) -> BString {
    if inner.as_os_str().is_empty() { area.into() } else { join(area.as_bytes(), inner.as_os_str().as_bytes()) }
}
