//! A command's outcome as one JSON object. Long output waits on disk, since the status depends on how it all ends.

use std::io;
use std::path::Path;

use anyhow::Context;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use napbox_base::{Error, Staging, blocking};
use napbox_workspace::{ExecEvent, Exit, Workspace};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};

use super::encoding::{Encoder, Encoding};
use super::running::Running;
use crate::Failure;
use crate::rest::route::Answer;

/// A multiple of three, so that pieces of base64 join up.
const PIECE_BYTES: usize = 192 << 10;

/// How a command ended, with all its output.
#[derive(Serialize, JsonSchema)]
pub struct ExecResult {
    #[serde(flatten)]
    exit: Exit,
    stdout: String,
    stderr: String,
}

pub async fn answer(mut running: Running, encoding: Encoding, workspace: &Workspace) -> Answer<Response> {
    let (config, mut room) = (workspace.config(), workspace.site.staging_room().await);
    let limit = config.workspace.max_upload_size;
    let (mut spools, mut size) = ([Spool::default(), Spool::default()], 0);
    while let Some(event) = running.events.recv().await {
        let ExecEvent::Output(stream, bytes) = event else { continue };
        size += bytes.len() as u64;
        if size > limit {
            let why = format!(
                "the command's output is over the limit of {limit} bytes, so it was killed; send `Accept: \
                 text/event-stream`, or raise `workspace.max_upload_size`"
            );
            return Err(Failure::new(StatusCode::PAYLOAD_TOO_LARGE, why));
        }
        if size >= PIECE_BYTES as u64
            && let Err(why) = room.grow_to(size).await
        {
            // Not a 503, which would invite the client to repeat what has begun.
            let why = format!("the command's output could not be kept, so it was killed: {why}");
            return Err(Failure::new(StatusCode::PAYLOAD_TOO_LARGE, why));
        }
        let kept = spools[stream as usize].push(&bytes, &config.state_dir).await;
        kept.context("cannot keep the command's output, so it was killed").map_err(Error::from)?;
    }
    let exit = running.exit().await?;
    let [stdout, stderr] = spools;
    if stdout.file.is_none() && stderr.file.is_none() {
        let [stdout, stderr] = [stdout, stderr].map(|spool| Encoder::new(encoding).encode(&spool.rest, true));
        return Ok(axum::Json(ExecResult { exit, stdout, stderr }).into_response());
    }
    let mut head = json!(exit).to_string();
    head.pop();
    let text = |text: String| stream::iter([Ok(Bytes::from(text))]);
    let body = (text(head + r#","stdout":""#).chain(stdout.into_json(encoding)))
        .chain(text(r#"","stderr":""#.into()).chain(stderr.into_json(encoding)))
        .chain(text(r#""}"#.into()))
        .inspect(move |_| {
            let _until_read = &room;
        });
    Ok(([(CONTENT_TYPE, "application/json")], Body::from_stream(body)).into_response())
}

/// One stream: whole pieces in a file without a name, and the rest in memory.
#[derive(Default)]
struct Spool {
    file: Option<File>,
    pieces: usize,
    rest: Vec<u8>,
}

impl Spool {
    async fn push(&mut self, bytes: &[u8], state_dir: &Path) -> anyhow::Result<()> {
        self.rest.extend_from_slice(bytes);
        while self.rest.len() >= PIECE_BYTES {
            let state_dir = state_dir.to_owned();
            let file = match &mut self.file {
                Some(file) => file,
                none => none.insert(blocking(move || Staging::file(&state_dir)).await?.into()),
            };
            file.write_all(&self.rest[..PIECE_BYTES]).await?;
            file.flush().await?;
            self.rest.drain(..PIECE_BYTES);
            self.pieces += 1;
        }
        Ok(())
    }

    /// The inside of a JSON string.
    fn into_json(self, encoding: Encoding) -> impl Stream<Item = io::Result<Bytes>> {
        stream::try_unfold((self, Encoder::new(encoding), 0), |(mut spool, mut encoder, index)| async move {
            let text = match &mut spool.file {
                Some(file) if index < spool.pieces => {
                    let mut piece = vec![0; PIECE_BYTES];
                    if index == 0 {
                        file.rewind().await?;
                    }
                    file.read_exact(&mut piece).await?;
                    encoder.encode(&piece, false)
                }
                _ if index == spool.pieces => encoder.encode(&spool.rest, true),
                _ => return Ok(None),
            };
            let quoted = Bytes::from(serde_json::to_vec(&text)?);
            Ok(Some((quoted.slice(1..quoted.len() - 1), (spool, encoder, index + 1))))
        })
    }
}
