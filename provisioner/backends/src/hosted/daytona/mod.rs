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
    Ok(match params.identity.storage.as_deref().map_or(params.options.container.hosted.daytona.api, api_of) {
        DaytonaApi::V0 => Arc::new(v0::V0::new(params)?),
        DaytonaApi::V2 => Arc::new(v2::V2::new(params)?),
    })
}

pub fn api_of(storage: &str) -> DaytonaApi {
    if storage.starts_with(v2::SERVICE) { DaytonaApi::V2 } else { DaytonaApi::V0 }
}
