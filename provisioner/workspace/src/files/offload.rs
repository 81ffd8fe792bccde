//! Moves context and tool results out of a model's window into files. Nothing here wakes the sandbox.

use anyhow::Result;
use napbox_base::cores::Place;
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
        self.offload_raw_context(session, as_json(messages)?).await
    }

    /// `messages` is a list.
    pub async fn offload_raw_context(&self, session: &str, messages: Box<RawValue>) -> Result<String, Error> {
        let path = Session::new(session)?.context();
        let size = messages.get().len() as u64;
        self.lifecycle.admit_bytes(size).await?;
        let place = Place::for_bytes(self.site.tenant().await, size).await;
        self.change(move |site, files| {
            let mut blobs = Blobs::new(&files.layout);
            let turn = place.as_ref().map(Place::turn);
            let lines = context_lines(messages.get(), &mut blobs);
            drop(turn);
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
        self.offload_raw_result(session, id, as_json(content)?).await
    }

    pub async fn offload_raw_result(&self, session: &str, id: &str, content: Box<RawValue>) -> Result<String, Error> {
        let paths = Session::new(session)?.result(id, "txt")?;
        Ok(self.store_result(paths, content.get().len(), move |blobs| result_text(content.get(), blobs)).await?.path)
    }

    pub(crate) async fn store_result(
        &self,
        paths: ResultPaths,
        size: usize,
        text: impl FnOnce(&mut Blobs<'_>) -> String + Send + 'static,
    ) -> Result<OffloadedResult, Error> {
        self.lifecycle.admit_bytes(size as u64).await?;
        let place = Place::for_bytes(self.site.tenant().await, size as u64).await;
        self.change(move |site, files| {
            let mut blobs = Blobs::new(&files.layout);
            let turn = place.as_ref().map(Place::turn);
            let text = text(&mut blobs);
            drop(turn);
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

fn as_json(value: &(impl Serialize + ?Sized)) -> Result<Box<RawValue>, Error> {
    let json = to_raw_value(value).map_err(|error| ErrorKind::Invalid.error(format!("cannot offload it: {error}")))?;
    if json.get().len() > MAX_OFFLOAD_BYTES {
        let limit = MAX_OFFLOAD_BYTES >> 20;
        let why = format!("the offload is over the limit of {limit} MiB for one call; send it in parts");
        return Err(ErrorKind::TooLarge.error(why));
    }
    Ok(json)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offload_has_256_mib_of_json() {
        let text = |bytes: usize| to_raw_value(&"x".repeat(bytes - 2)).unwrap();
        // With its comma, each is 1 KiB. The last one has the two brackets.
        let usual = text(1023);
        let offload = |last: &RawValue| as_json(&[vec![&*usual; (256 << 10) - 1], vec![last]].concat());
        assert_eq!(offload(&text(1022)).unwrap().get().len(), 256 << 20);
        assert!(offload(&text(1023)).is_err_and(|error| error.kind() == ErrorKind::TooLarge));
    }
}
