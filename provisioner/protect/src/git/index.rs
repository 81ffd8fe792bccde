//! Looks paths up in git's index by searching its bytes. No decision on what may run depends on it alone.

use std::path::{Path, PathBuf};

use memchr::memmem;
use napbox_shared::hex;
use sha1::{Digest, Sha1};

use crate::{Content, disk};

/// An entry has its object's name and two bytes of flags before its path.
const NAME_BYTES: usize = 20;

pub struct Index {
    top: PathBuf,
    bytes: Vec<u8>,
}

impl Index {
    /// The index of the repository that holds `folder`, empty if there is none. `None` if it cannot be searched.
    pub fn of(folder: &Path) -> Option<Self> {
        let Some(top) = folder.ancestors().find(|above| above.join(".git").exists()) else {
            return Some(Self { top: folder.into(), bytes: Vec::new() });
        };
        let bytes = match disk::read(top, &top.join(".git/index")) {
            // Version 4 shortens its paths, and a split index keeps them in another file.
            Some(Content::File { bytes, .. }) => Some(bytes)
                .filter(|bytes| matches!(bytes.get(7), Some(2 | 3)) && memmem::find(bytes, b"link\0\0").is_none()),
            None if top.join(".git").is_dir() => Some(Vec::new()),
            _ => None,
        };
        Some(Self { top: top.into(), bytes: bytes? })
    }

    /// May give false positives.
    pub fn tracks_files_in(&self, folder: &Path) -> bool {
        memmem::find(&self.bytes, &[folder.file_name().unwrap_or_default().as_encoded_bytes(), b"/"].concat()).is_some()
    }

    /// The [`object_name`] of the version of `file` that is staged.
    pub fn staged(&self, file: &Path) -> Option<String> {
        let path = file.strip_prefix(&self.top).ok()?.as_os_str().as_encoded_bytes();
        let length = u16::try_from(path.len()).ok()?.to_be_bytes();
        let flags = memmem::find(&self.bytes, &[&length, path, b"\0"].concat())?;
        Some(hex(&self.bytes[flags.checked_sub(NAME_BYTES)?..flags]))
    }
}

/// git's object name for a blob with this content.
pub fn object_name(content: &[u8]) -> String {
    hex(&Sha1::new().chain_update(format!("blob {}\0", content.len())).chain_update(content).finalize())
}
