//! Logs go to the standard error, since the standard output carries the protocol.

use std::{env, io};

use anyhow::{Result, anyhow};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

pub fn start() -> Result<()> {
    let level = match env::var("NAPBOX_LOG").unwrap_or_default().trim().to_ascii_lowercase().as_str() {
        "" | "warning" => LevelFilter::WARN,
        level => level
            .parse()
            .map_err(|_| anyhow!("NAPBOX_LOG must be off, error, warn, info, debug or trace, not {level:?}"))?,
    };
    // Below their warnings, libraries log whole messages and headers, secrets and all.
    let filter = Targets::new().with_default(level.min(LevelFilter::WARN)).with_target("napbox", level);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .without_time()
        .with_target(false)
        // Reporting that the standard error is closed would panic.
        .log_internal_errors(false);
    Ok(tracing_subscriber::registry().with(lines).with(filter).try_init()?)
}
