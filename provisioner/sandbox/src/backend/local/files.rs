//! The Landlock rules of a `local` sandbox.
//!
//! A rule covers all that is beneath its path, and no rule can take anything back.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use landlock::{
    ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr, Scope, make_bitflags,
    path_beneath_rules,
};

use crate::backend::view::{AUTHORITY_FILES, RESOLVER_FILES};
use crate::backend::{Spec, View};

/// Readable beyond the view, as the network's files always are: programs see that these exist, and some give up
/// when they then cannot read them.
#[rustfmt::skip]
const READABLE: &[&str] = &[
    "/proc", "/sys/devices/system/cpu", "/sys/fs/cgroup", "/sys/kernel/mm/transparent_hugepage", "/etc/passwd",
    "/etc/group", "/etc/hosts", "/etc/host.conf", "/etc/nsswitch.conf", "/etc/timezone", "/etc/debian_version",
    "/etc/apache2/mime.types", "/etc/httpd/conf/mime.types",
];
/// Debian's Python loads its `sitecustomize` from /etc/python3.N.
const READABLE_PREFIX_IN_ETC: &str = "python3";
const DEVICES: &[&str] = &["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
/// Landlock cannot tell a new pseudo-terminal from the user's other ones, so these are for the operator to grant.
const PTYS: &[&str] = &["/dev/ptmx", "/dev/pts"];
const SHARED_MEMORY: &str = "/dev/shm";

/// `own` are the sandbox's writable folders and `programs` its gateway; both lie in the state directory.
pub fn ruleset(abi: ABI, spec: &Spec, view: &View, own: &[&Path], programs: &[&Path]) -> Result<RulesetCreated> {
    refuse_what_cannot_be_enforced(view)?;
    let read_only = view.grants.iter().filter(|grant| !grant.writable);
    let read_only = read_only.flat_map(|grant| around(&grant.source, &view.state_dir));
    let python = fs::read_dir("/etc").into_iter().flatten().flatten();
    let python = python.filter(|entry| entry.file_name().to_string_lossy().starts_with(READABLE_PREFIX_IN_ETC));

    let read = AccessFs::from_read(abi);
    let all = AccessFs::from_all(abi);
    let use_device = make_bitflags!(AccessFs::{ReadFile | WriteFile | Truncate | IoctlDev}) & all;
    // Enough for semaphores and shared memory, and not for listing those of others.
    let use_memory = make_bitflags!(AccessFs::{ReadFile | WriteFile | Truncate | MakeReg | RemoveFile}) & all;
    // The operator may name folders of devices too.
    let use_named_device = make_bitflags!(AccessFs::{ReadFile | WriteFile | ReadDir | IoctlDev}) & all;
    let ptys = spec.options.local_ptys;
    Ok(Ruleset::default()
        .handle_access(all)?
        .scope(Scope::Signal | Scope::AbstractUnixSocket)?
        .create()?
        .add_rules(path_beneath_rules(writable(view, own), all))?
        .add_rules(path_beneath_rules(read_only, read))?
        .add_rules(path_beneath_rules(programs, read))?
        .add_rules(path_beneath_rules(&spec.prepared, read))?
        .add_rules(path_beneath_rules(READABLE.iter().chain(RESOLVER_FILES).chain(AUTHORITY_FILES), read))?
        .add_rules(path_beneath_rules(python.map(|entry| entry.path()), read))?
        .add_rules(path_beneath_rules(DEVICES.iter().chain(PTYS.iter().filter(|_| ptys)), use_device))?
        .add_rules(path_beneath_rules(shared_memory(view), use_memory))?
        .add_rules(path_beneath_rules(&spec.limits.devices, use_named_device))?)
}

/// The files and folders with which the sandbox may do anything.
pub fn writable<'a>(view: &'a View, own: &[&'a Path]) -> Vec<&'a Path> {
    let granted = view.grants.iter().filter(|grant| grant.writable).map(|grant| grant.source.as_path());
    granted.chain(own.iter().copied()).collect()
}

pub fn shared_memory(view: &View) -> Option<&'static Path> {
    Some(Path::new(SHARED_MEMORY)).filter(|folder| !view.state_dir.starts_with(folder))
}

fn refuse_what_cannot_be_enforced(view: &View) -> Result<()> {
    if let Some(holder) = view.writable_grant_of(&view.state_dir) {
        bail!(
            "the state directory {} lies in {}, which `{}` makes writable, and the `local` backend cannot hide it \
             there. Name a --state-dir outside it, or use `--backend bubblewrap`.",
            view.state_dir.display(),
            holder.source.display(),
            holder.origin.setting()
        );
    }
    for grant in view.grants.iter().filter(|grant| !grant.writable) {
        if let Some(holder) = view.writable_grant_of(&grant.source) {
            bail!(
                "the `local` backend cannot keep {} read-only, since it lies in {}, which `{}` makes writable. Take \
                 it out of `{}`, or use `--backend bubblewrap`.",
                grant.source.display(),
                holder.source.display(),
                holder.origin.setting(),
                grant.origin.setting()
            );
        }
    }
    Ok(())
}

/// Paths that cover `folder` but for `hidden` and the folders above that.
fn around(folder: &Path, hidden: &Path) -> Vec<PathBuf> {
    if !hidden.starts_with(folder) {
        return vec![folder.into()];
    }
    let above = hidden.ancestors().skip(1).take_while(|above| above.starts_with(folder));
    let entries = above.flat_map(|above| fs::read_dir(above).into_iter().flatten().flatten());
    // A rule on a symlink would be a rule on its target.
    let entries = entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()));
    entries.map(|entry| entry.path()).filter(|path| !hidden.starts_with(path)).collect()
}
