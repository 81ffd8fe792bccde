//! The powers that are approved for one file.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use napbox_base::{read_if_present, replace_file};
use napbox_shared::{atomic, sha256_hex};
use serde::{Deserialize, Serialize};

use super::Power;

pub const FOLDER: &str = "trust";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Record {
    format: u32,
    /// Whether the whole file is untrusted, wherever it is.
    pub is_whole: bool,
    /// Includes the limits whose removal needs approval.
    pub powers: Vec<Power>,
}

impl Record {
    /// Where the record of `file` may be.
    pub fn paths_of(file: &Path, state_dirs: &[PathBuf]) -> Vec<PathBuf> {
        let name = digest_of(file) + ".json";
        state_dirs.iter().map(|dir| dir.join(FOLDER).join(&name)).collect()
    }

    /// Merges the records at `paths`.
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let mut all = Self { format: FORMAT, is_whole: false, powers: Vec::new() };
        // A state directory that is not in use may well be closed to this user.
        for path in paths.iter().filter(|path| path.exists()) {
            let Some(bytes) = read_if_present(path)? else { continue };
            let record = serde_json::from_slice::<Self>(&bytes).ok().filter(|record| record.format == FORMAT);
            let record = record.with_context(|| {
                format!("{} is damaged or from a newer napbox; upgrade napbox, or delete it", path.display())
            })?;
            all.is_whole |= record.is_whole;
            let new: Vec<_> = record.powers.into_iter().filter(|power| !all.powers.contains(power)).collect();
            all.powers.extend(new);
        }
        Ok(all)
    }

    /// Changes those of `paths` that exist, or else makes the first.
    pub fn change(paths: &[PathBuf], edit: impl FnOnce(&mut Self)) -> Result<()> {
        let mut targets: Vec<_> = paths.iter().filter(|path| path.exists()).collect();
        targets.extend(paths.first().filter(|_| targets.is_empty()));
        let folder = targets.first().and_then(|path| path.parent());
        let folder = folder.context("there is no home folder to keep approvals in; set HOME or give --state-dir")?;
        let take_lock = || {
            atomic::create_dir_all(folder)?;
            File::open(folder).and_then(|file| file.lock().map(|()| file))
        };
        let _lock = take_lock().with_context(|| format!("cannot keep approvals in {}", folder.display()))?;
        let mut record = Self::read(paths)?;
        edit(&mut record);
        let bytes = serde_json::to_vec(&record)?;
        targets.into_iter().try_for_each(|path| replace_file(path, &bytes))
    }

    pub fn grant(&mut self, power: &Power) {
        self.powers.retain(|earlier| !power.replaces(earlier));
        if !matches!(power, Power::Lift(_)) {
            self.powers.push(power.clone());
        }
    }
}

/// The file name for anything stored about `path`.
pub fn digest_of(path: &Path) -> String {
    sha256_hex(path.as_os_str().as_encoded_bytes())
}
