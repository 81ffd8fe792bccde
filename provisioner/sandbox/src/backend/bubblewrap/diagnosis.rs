//! Explains why bubblewrap cannot run here, and how to fix it.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};
use rustix::thread::CapabilitySet;

use crate::backend::Spec;

const APPARMOR: &str = "AppArmor forbids bwrap to use user namespaces, as on stock Ubuntu 24.04. Use \
    `--backend local`, or load a profile that allows them: `sudo apt install apparmor-profiles && \
    sudo cp /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/ && \
    sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict`.";
const NO_USER_NAMESPACES: &str = "This machine does not let you make user namespaces. Set the sysctls \
    user.max_user_namespaces above 0 and kernel.unprivileged_userns_clone to 1 or, in a container, allow `unshare` \
    in its seccomp profile; or use `--backend local`.";
const MASKED_PROC: &str = "Parts of /proc are masked here, as in most containers, so bwrap cannot mount its own. \
    Run the container with `--security-opt systempaths=unconfined`, or use `--backend local`.";

pub fn find_bwrap(spec: &Spec) -> Result<PathBuf> {
    spec.options.find_host_program("bwrap").context(
        "bwrap is not on the PATH. Install the bubblewrap package (such as with `apt install bubblewrap`), or use \
         `--backend local`.",
    )
}

pub fn is_setuid(bwrap: &Path) -> bool {
    fs::metadata(bwrap).is_ok_and(|file| file.permissions().mode() & libc::S_ISUID != 0)
}

/// Whether it can limit a folder in memory, as from version 0.7. Asking it would take a process, so its text is searched.
pub fn takes_size(bwrap: &Path) -> bool {
    let has_option = |program: Vec<u8>| memchr::memmem::find(&program, b"--size takes").is_some();
    !is_setuid(bwrap) && fs::read(bwrap).is_ok_and(has_option)
}

/// Looks for the known reasons why `bwrap` could not make its namespaces.
pub fn check_namespaces(bwrap: &Path) -> Result<()> {
    ensure!(!is_unshare_filtered(), NO_USER_NAMESPACES);
    let capabilities = rustix::thread::capabilities(None);
    if is_setuid(bwrap) || capabilities.is_ok_and(|held| held.effective.contains(CapabilitySet::SYS_ADMIN)) {
        return Ok(());
    }
    check_settings(|path| fs::read(path).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
}

fn check_settings(read: impl Fn(&str) -> Option<String>) -> Result<()> {
    let is = |sysctl: &str, value: &str| read(&format!("/proc/sys/{sysctl}")).is_some_and(|text| text.trim() == value);
    if is("user/max_user_namespaces", "0") || is("kernel/unprivileged_userns_clone", "0") {
        bail!(NO_USER_NAMESPACES);
    }
    if is("kernel/apparmor_restrict_unprivileged_userns", "1") {
        let mut profiles = ["bwrap-userns-restrict", "bwrap", "usr.bin.bwrap"].iter();
        ensure!(profiles.any(|name| read(&format!("/etc/apparmor.d/{name}")).is_some()), APPARMOR);
    }
    let mounts = read("/proc/self/mountinfo").unwrap_or_default();
    let mut mount_points = mounts.lines().filter_map(|line| line.split(' ').nth(4));
    // The kernel keeps these folders empty, and does not count what covers them as a mask.
    let is_harmless = |point: &str| matches!(point, "/proc/sys/fs/binfmt_misc" | "/proc/fs/nfsd" | "/proc/xen");
    ensure!(!mount_points.any(|point| point.starts_with("/proc/") && !is_harmless(point)), MASKED_PROC);
    Ok(())
}

/// Asks for a user namespace along with a flag that does not exist: the kernel finds that invalid, while a
/// container's seccomp filter refuses before the kernel looks.
#[allow(unsafe_code)]
fn is_unshare_filtered() -> bool {
    const NO_SUCH_FLAG: libc::c_int = 1;
    // SAFETY: the flags are invalid, so the call changes nothing.
    unsafe { libc::unshare(libc::CLONE_NEWUSER | NO_SUCH_FLAG) };
    io::Error::last_os_error().raw_os_error() != Some(libc::EINVAL)
}

/// The cause and the fix for what bwrap wrote to its standard error.
pub fn advise(stderr: &str) -> &'static str {
    let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| stderr.contains(phrase));
    if mentions(&["RTM_NEWADDR", "RTM_NEWLINK", "setting up uid map", "setting up gid map"]) {
        APPARMOR
    } else if mentions(&["new namespace"]) {
        NO_USER_NAMESPACES
    } else if mentions(&["mount proc"]) {
        MASKED_PROC
    } else if mentions(&["Unknown option"]) {
        "This bwrap is too old. Upgrade bubblewrap, or use `--backend local`."
    } else if mentions(&["execvp"]) {
        "The gateway cannot run in the sandbox. If `gateway` under [sandbox] is set, it must name a static program \
         for this CPU."
    } else {
        "Run `napbox doctor` to try bubblewrap and the other backends."
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn problem(files: &[(&str, &str)]) -> Option<String> {
        let read = |path: &str| files.iter().find(|(name, _)| *name == path).map(|(_, text)| text.to_string());
        check_settings(read).err().map(|error| error.to_string())
    }

    #[test]
    fn settings_that_forbid_namespaces_are_foreseen() {
        let restricted = ("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n");
        let mount = |point| format!("40 30 0:5 / {point} rw - tmpfs tmpfs rw\n");
        assert_eq!(problem(&[("/proc/sys/user/max_user_namespaces", "10\n")]), None);
        assert_eq!(problem(&[("/proc/sys/user/max_user_namespaces", "0\n")]).unwrap(), NO_USER_NAMESPACES);
        assert_eq!(problem(&[("/proc/sys/kernel/unprivileged_userns_clone", "0\n")]).unwrap(), NO_USER_NAMESPACES);
        assert_eq!(problem(&[restricted]).unwrap(), APPARMOR);
        assert_eq!(problem(&[restricted, ("/etc/apparmor.d/bwrap-userns-restrict", "")]), None);
        assert_eq!(problem(&[("/proc/self/mountinfo", &mount("/proc/kcore"))]).unwrap(), MASKED_PROC);
        assert_eq!(problem(&[("/proc/self/mountinfo", &mount("/proc/sys/fs/binfmt_misc"))]), None);
    }
}
