//! The gateway as a file on this host: written once, in a folder named by its content.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use napbox_base::create_private_dir;
use napbox_shared::atomic::Draft;
use parking_lot::Mutex;

use super::Gateway;

const FILE_NAME: &str = "napbox-gateway";
const MODE: u32 = 0o555;

/// A child that is forked while another thread writes the file holds it open, and it could not be run.
static INSTALLING: Mutex<()> = Mutex::new(());

/// Its folder holds nothing else.
pub fn install(state_dir: &Path, Gateway { content, digest }: &Gateway) -> Result<PathBuf> {
    let gateways = state_dir.join("gateways");
    let folder = gateways.join(&digest[..32]);
    let path = folder.join(FILE_NAME);
    let _installing = INSTALLING.lock();
    // The length check catches a file truncated by a power cut, so the write needs no fsync.
    if fs::metadata(&path)
        .is_ok_and(|file| file.len() == content.len() as u64 && file.permissions().mode() & 0o777 == MODE)
    {
        return Ok(path);
    }
    create_private_dir(&folder)?;
    let write = || -> std::io::Result<()> {
        let draft = Draft::within(&gateways, &path)?;
        draft.file().write_all(content)?;
        draft.file().set_permissions(Permissions::from_mode(MODE))?;
        draft.replace_unsynced()
    };
    write().with_context(|| format!("cannot write the gateway to {}", path.display()))?;
    Ok(path)
}
