//! Moves context and tool results out of a model's window into files. Nothing here wakes the sandbox.

use anyhow::Result;
use napbox_base::{Error, ErrorKind, block_on};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use super::Files;
use crate::offload::{Blobs, ResultPaths, Session, context_lines, result_text};
use crate::{HostFiles, Offloads, Site};

const MAX_OFFLOAD_BYTES: usize = 256 << 20;

pub(crate) struct OffloadedResult {
    pub path: String,
    pub text: String,
}

impl Files {
    pub async fn offload_context(&self, session: &str, messages: &[impl Serialize]) -> Result<String, Error> {
        let path = Session::new(session)?.context();
        let mut room = MAX_OFFLOAD_BYTES;
        let messages = messages.iter().map(|message| as_json(message, &mut room)).collect::<Result<Vec<_>, _>>()?;
        self.lifecycle.admit_bytes((MAX_OFFLOAD_BYTES - room) as u64).await?;
        self.change(move |site, files| {
            let mut blobs = Blobs::new(&files.layout);
            let lines = context_lines(&messages, &mut blobs);
            store_blobs(site, files, &blobs)?.append(&path, lines.as_bytes())?;
            Ok(files.layout.sandbox_path(&path))
        })
        .await
    }

    pub async fn offload_tool_result(
        &self,
        session: &str,
        id: &str,
        content: &(impl Serialize + ?Sized),
    ) -> Result<String, Error> {
        let paths = Session::new(session)?.result(id, "txt")?;
        let mut room = MAX_OFFLOAD_BYTES;
        Ok(self.store_result(paths, as_json(content, &mut room)?).await?.path)
    }

    pub(crate) async fn store_result(
        &self,
        paths: ResultPaths,
        content: Box<RawValue>,
    ) -> Result<OffloadedResult, Error> {
        self.lifecycle.admit_bytes(content.get().len() as u64).await?;
        self.change(move |site, files| {
            let mut blobs = Blobs::new(&files.layout);
            let text = result_text(&content, &mut blobs);
            let offloads = store_blobs(site, files, &blobs)?;
            let mut path = paths.first();
            let bytes = text.as_bytes();
            let mut is_stored = offloads.holds(&path, bytes)?;
            if is_stored == Some(false) {
                path = paths.other(bytes);
                is_stored = offloads.holds(&path, bytes)?;
            }
            if is_stored != Some(true) {
                offloads.put(&path, bytes)?;
            }
            Ok(OffloadedResult { path: files.layout.sandbox_path(&path), text })
        })
        .await
    }
}

/// Blobs are stored first, so that no stored text refers to a missing file.
fn store_blobs<'a>(site: &Site, files: &'a HostFiles, blobs: &Blobs<'_>) -> Result<Offloads<'a>> {
    block_on(site.store().note_touch())?;
    let offloads = Offloads::lock(files)?;
    for (path, content) in &blobs.contents {
        if offloads.holds(path, content)? != Some(true) {
            offloads.put(path, content)?;
        }
    }
    Ok(offloads)
}

fn as_json(value: &(impl Serialize + ?Sized), room: &mut usize) -> Result<Box<RawValue>, Error> {
    let json = to_raw_value(value).map_err(|error| ErrorKind::Invalid.error(format!("cannot offload it: {error}")))?;
    *room = room.checked_sub(json.get().len()).ok_or_else(|| {
        let limit = MAX_OFFLOAD_BYTES >> 20;
        ErrorKind::TooLarge
            .error(format!("the offload is over the limit of {limit} MiB for one call; send it in parts"))
    })?;
    Ok(json)
}
