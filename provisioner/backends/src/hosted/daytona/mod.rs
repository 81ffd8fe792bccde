//! Daytona. Its two APIs take the same key, and neither sees the other's sandboxes.

mod common;
mod v0;
mod v2;

use std::sync::Arc;

use anyhow::Result;
use napbox_config::DaytonaApi;

use super::vendor::{Params, Vendor};

/// A workspace stays with the API that has its files, whatever the settings now say.
pub fn vendor(params: Params) -> Result<Arc<dyn Vendor>> {
    let is_v2 = match &params.identity.storage {
        Some(storage) => storage.starts_with(v2::SERVICE),
        None => params.options.container.hosted.daytona.api == DaytonaApi::V2,
    };
    Ok(if is_v2 { Arc::new(v2::V2::new(params)?) } else { Arc::new(v0::V0::new(params)?) })
}
