//! The small files of the sandbox's /etc. They are copies in one folder, since each bind slows the start.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use napbox_base::create_private_dir;
use napbox_config::Network;
use rustix::process::{getgid, getuid};

use crate::backend::layout::{HOSTNAME, Layout};
use crate::backend::view::Origin;
use crate::backend::{Grant, Spec, View};

const COPIES_DIR: &str = "/.napbox/etc";
/// A bind mount is quicker for larger files.
const MAX_COPY_BYTES: u64 = 256 << 10;
const MAX_COPIES: usize = 8;
/// A folder that takes more than one block has too many entries, and would be slow to list.
const MAX_FOLDER_BYTES: u64 = 4096;

/// Adds the files to `layout`, and takes those that it copies out of `view`.
pub fn add(layout: &mut Layout, view: &mut View, spec: &Spec, user: &str, home: &Path) -> Result<()> {
    let mut files = identity_files(spec, user, home);
    view.grants.retain(|grant| {
        let Some(small) = files_worth_copying(grant) else { return true };
        // One that this user cannot read is of no use to the sandbox either.
        files.extend(small.into_iter().filter_map(|path| Some((path.clone(), fs::read(path).ok()?))));
        false
    });
    // Shared by the sandboxes that get the very same files, so that a new workspace has none to write.
    let names: Vec<_> = files.iter().map(|(path, content)| (path, name_of(content))).collect();
    let folder = spec.state_dir.join("etc").join(name_of(&names));
    create_private_dir(&folder)?;
    layout.bind(&folder, COPIES_DIR.as_ref(), false);
    for ((path, name), (_, content)) in names.iter().zip(&files).filter(|((path, _), _)| !view.shows(path)) {
        write_once(&folder.join(name), content)
            .with_context(|| format!("cannot write the sandbox's {} in {}", path.display(), folder.display()))?;
        layout.link(path, &Path::new(COPIES_DIR).join(name));
    }
    Ok(())
}

/// The file itself, or all those of a small and flat folder.
fn files_worth_copying(grant: &Grant) -> Option<Vec<PathBuf>> {
    let Grant { source, origin, .. } = grant;
    // The resolver's settings change while a sandbox runs.
    (*origin == Origin::System && !source.ends_with("resolv.conf")).then_some(())?;
    let is_small = |file: &fs::Metadata| file.is_file() && file.len() <= MAX_COPY_BYTES;
    let found = fs::metadata(source).ok()?;
    if is_small(&found) {
        return Some(vec![source.clone()]);
    }
    (source.starts_with("/etc") && found.len() <= MAX_FOLDER_BYTES).then_some(())?;
    let mut paths: Vec<_> = source.read_dir().ok()?.flatten().take(MAX_COPIES + 1).map(|entry| entry.path()).collect();
    paths.sort();
    // A link in the folder may lead to what the sandbox must not see.
    let are_small = paths.iter().all(|path| path.symlink_metadata().is_ok_and(|file| is_small(&file)));
    (are_small && (1..=MAX_COPIES).contains(&paths.len())).then_some(paths)
}

/// The files that name the sandbox's one user and its host.
fn identity_files(spec: &Spec, user: &str, home: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let uid = getuid().as_raw();
    let gid = getgid().as_raw();
    let home = home.display();
    let passwd = format!("{user}:x:{uid}:{gid}::{home}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n");
    let group = format!("{user}:x:{gid}:\nnogroup:x:65534:\n");
    let mut hosts = format!("127.0.0.1 localhost {HOSTNAME}\n::1 localhost\n").into_bytes();
    if spec.options.network == Network::Open {
        hosts.extend(fs::read("/etc/hosts").unwrap_or_default());
    }
    vec![("/etc/passwd".into(), passwd.into()), ("/etc/group".into(), group.into()), ("/etc/hosts".into(), hosts)]
}

/// The file is named by its content, so that nothing changes under another process's sandbox.
fn write_once(path: &Path, content: &[u8]) -> std::io::Result<()> {
    if !fs::metadata(path).is_ok_and(|file| file.len() == content.len() as u64) {
        fs::File::options().write(true).create(true).truncate(false).open(path)?.write_all(content)?;
    }
    Ok(())
}

fn name_of(content: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    content.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}
