//! Keeps the database to one machine at a time.
//!
//! The index of the WAL is shared memory, so two machines that reach it over a network file system would corrupt the
//! database. Locks do cross such a file system, so each process holds one that is named after its running kernel.

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::Instant;

use anyhow::{Result, bail};
use napbox_base::ErrorKind;
use napbox_base::locks::{Lock, Mode, RELEASE_TIMEOUT, RETRY};

const FOLDER: &str = "machines";
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

enum Claim {
    Held(Lock),
    /// With the other machine's name, if that is known.
    Contested(Option<String>),
}

/// Fails while another machine has the database in `root` open. `None` where that cannot be told, as on a full disk.
pub fn claim(root: &Path) -> Result<Option<Lock>> {
    let Ok(boot) = fs::read_to_string(BOOT_ID) else { return Ok(None) };
    // A process that only looks at a lock holds it for a moment too.
    let deadline = Instant::now() + RELEASE_TIMEOUT;
    loop {
        match try_to_claim(&root.join(FOLDER), boot.trim()) {
            Ok(Claim::Held(lock)) => return Ok(Some(lock)),
            Ok(Claim::Contested(Some(machine))) if Instant::now() > deadline => {
                bail!(ErrorKind::Unavailable.error(format!(
                "another machine, {machine:?}, has it open, and two would corrupt it; stop napbox there, or give each \
                 machine a --state-dir on its own disk"
            )))
            }
            Ok(Claim::Contested(_)) if Instant::now() <= deadline => sleep(RETRY),
            Ok(Claim::Contested(_)) => return Ok(None),
            Err(error) => {
                tracing::debug!("cannot tell whether another machine has the database open: {error:#}");
                return Ok(None);
            }
        }
    }
}

/// Its own lock comes first, so that of two machines that start together at least one sees the other.
fn try_to_claim(folder: &Path, boot: &str) -> Result<Claim> {
    let own = format!("{boot}.{}", rustix::system::uname().nodename().to_string_lossy().replace('/', "-"));
    let Some(lock) = Lock::try_take(folder, &own, Mode::Shared)? else { return Ok(Claim::Contested(None)) };
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name().display().to_string();
        // NFS keeps a removed file that is still open under a name that starts with a dot.
        let Some((their_boot, machine)) = name.split_once('.').filter(|it| name != own && !it.0.is_empty()) else {
            continue;
        };
        match Lock::try_take(folder, &name, Mode::Exclusive)? {
            Some(_unused) => drop(fs::remove_file(folder.join(&name))),
            // A container on this machine.
            None if their_boot == boot => {}
            None => return Ok(Claim::Contested(Some(machine.into()))),
        }
    }
    Ok(Claim::Held(lock))
}
