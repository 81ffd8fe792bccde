//! Export and import, streamed.

use std::io;

use anyhow::Context;
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use napbox_base::Error;
use napbox_shared::task;
use napbox_shared::tree::Limits;
use napbox_workspace::WorkspaceStatus;
use tokio_util::io::ReaderStream;
use tokio_util::task::AbortOnDropHandle;

use super::openapi::Operation;
use super::output::{Output, Reply, reply};
use super::route::{Answer, Call};
use crate::body::Body;
use crate::download::{CHUNK_BYTES, disposition};

const MEDIA_TYPE: &str = "application/gzip";

pub struct Export {
    name: String,
    content: axum::body::Body,
}

impl Output for Export {
    const IS_TRANSFER: bool = true;

    fn describe(operation: &mut Operation<'_>) {
        operation.gives_bytes(MEDIA_TYPE);
    }
}

impl IntoResponse for Export {
    fn into_response(self) -> Response {
        let headers = [(CONTENT_TYPE, MEDIA_TYPE.into()), (CONTENT_DISPOSITION, disposition("attachment", &self.name))];
        (headers, self.content).into_response()
    }
}

/// A failure before the first byte gets its status. A later one breaks the response off, so that it never looks whole.
pub async fn export_workspace(call: Call, (): ()) -> Answer<Export> {
    let workspace = call.existing_workspace().await?;
    let (writer, reader) = tokio::io::duplex(CHUNK_BYTES);
    let exporting = AbortOnDropHandle::new(task::spawn(async move { workspace.export(writer).await }));
    let outcome = async { exporting.await.map_err(|error| Error::from(anyhow::Error::from(error)))? };
    let mut chunks = ReaderStream::with_capacity(reader, CHUNK_BYTES);
    let content = match chunks.next().await {
        None => outcome.await.map(|_| axum::body::Body::empty())?,
        first => {
            let failure = stream::once(outcome).filter_map(async |outcome| {
                let error = outcome.err()?;
                tracing::warn!("{error}");
                Some(Err(io::Error::other(error)))
            });
            axum::body::Body::from_stream(stream::iter(first).chain(chunks).chain(failure))
        }
    };
    Ok(Export { name: format!("{}.tar.gz", call.id()), content })
}

pub async fn import_workspace(call: Call, archive: Body) -> Reply<WorkspaceStatus> {
    let workspace = call.workspace();
    // A plain tar is larger than what it holds.
    let archive = archive.into_file(&workspace, 2 * Limits::OF_A_WORKSPACE.bytes).await;
    let (archive, _room) = archive.context("cannot import the archive").map_err(Error::from)?;
    workspace.import(&call.context, archive).await?;
    reply(workspace.status().await)
}
