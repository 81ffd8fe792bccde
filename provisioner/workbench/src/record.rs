//! The workbench's records: JSON files with a format number, replaced atomically.

use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use napbox_base::{read_if_present, replace_file, rfc3339};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;

#[derive(Serialize)]
struct Stored<'a, T> {
    format: u32,
    #[serde(flatten)]
    record: &'a T,
}

#[derive(Deserialize)]
struct Header {
    format: u32,
}

pub fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let Some(bytes) = read_if_present(path)? else { return Ok(None) };
    let shown = path.display();
    let damaged = || format!("the record {shown} is damaged; delete it");
    let Header { format } = serde_json::from_slice(&bytes).with_context(damaged)?;
    ensure!(format <= FORMAT, "{shown} has format {format} and this napbox knows up to {FORMAT}; upgrade napbox");
    serde_json::from_slice(&bytes).map(Some).with_context(damaged)
}

pub fn write(path: &Path, record: &impl Serialize) -> Result<()> {
    replace_file(path, &serde_json::to_vec(&Stored { format: FORMAT, record })?)
}

pub fn now() -> String {
    rfc3339(SystemTime::now())
}
