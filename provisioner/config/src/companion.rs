//! The `[companion]` table.

use std::time::Duration;

use anyhow::Result;
use url::Url;

use crate::{Setting, Sources};

#[derive(Clone)]
pub struct CompanionConfig {
    pub require_approval: bool,
    pub min_interval: Duration,
    /// How many scheduled runs in a row may fail before their schedule pauses.
    pub max_failures: usize,
    /// Where users' browsers reach `serve --http`, without a slash at the end.
    pub public_url: Option<String>,
}

pub fn read(sources: &Sources) -> Result<CompanionConfig> {
    Ok(CompanionConfig {
        require_approval: sources.read("companion.require_approval", Setting::flag)?.unwrap_or(false),
        min_interval: sources.read("companion.min_interval", Setting::duration)?.unwrap_or(Duration::from_secs(60)),
        max_failures: sources.count("companion.max_failures")?.unwrap_or(3),
        public_url: sources.read("companion.public_url", public_url)?,
    })
}

fn public_url(setting: &Setting) -> Result<String> {
    match Url::parse(setting.text()?.trim()) {
        Ok(url) if matches!(url.scheme(), "http" | "https") && url.path() == "/" => {
            Ok(url.origin().ascii_serialization())
        }
        _ => Err(setting.error("must be a URL without a path, as in \"https://napbox.example.com\"")),
    }
}
