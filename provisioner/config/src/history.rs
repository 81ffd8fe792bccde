//! The `[history]` table.

use anyhow::Result;

use crate::{Setting, Sources};

const DEFAULT_MAX_SIZE: u64 = 5 << 30;
/// A file is copied whole each time that it changes.
const DEFAULT_MAX_FILE_SIZE: u64 = 100 << 20;

#[derive(Clone)]
pub struct HistoryConfig {
    pub is_enabled: bool,
    /// Whether the timeline and the checkpoints hold calls' arguments and output.
    pub keeps_arguments: bool,
    /// For all workspaces of the state directory.
    pub max_size: u64,
    pub max_file_size: u64,
}

pub fn read(sources: &Sources) -> Result<HistoryConfig> {
    let size = |key| sources.read(key, |setting| setting.size(1));
    Ok(HistoryConfig {
        is_enabled: sources.read("history.enabled", Setting::flag)?.unwrap_or(true),
        keeps_arguments: sources.read("history.keep_arguments", Setting::flag)?.unwrap_or(true),
        max_size: size("history.max_size")?.unwrap_or(DEFAULT_MAX_SIZE),
        max_file_size: size("history.max_file_size")?.unwrap_or(DEFAULT_MAX_FILE_SIZE),
    })
}
