//! Answers a link to a file.

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use http::header::{ACCESS_CONTROL_ALLOW_ORIGIN, ALLOW, CONTENT_SECURITY_POLICY, X_CONTENT_TYPE_OPTIONS};
use http::{Method, StatusCode};
use napbox_workspace::Workspace;
use napbox_workspace::links::{self, LinkRecord, LinkTarget};

use super::Door;
use crate::{Failure, download};

/// An interactive chart works if it is one file. It has no origin, and fetches nothing.
const POLICY: &str = "sandbox allow-scripts allow-downloads; default-src 'none'; \
    script-src 'unsafe-inline' 'unsafe-eval'; style-src 'unsafe-inline'; img-src data: blob:; font-src data:";
/// Browsers show these in viewers of their own, which that policy would stop.
const NO_PAGES: [&str; 3] = ["application/pdf", "audio/", "video/"];

/// The end of the URL, for programs that name a download after it.
pub fn name_in_url(target: &LinkTarget) -> String {
    match target {
        LinkTarget::File(path) => download::escaped(path.rsplit('/').next().unwrap_or(path)),
        _ => String::new(),
    }
}

pub(super) async fn serve(
    door: &Door,
    workspace: &Workspace,
    link: &LinkRecord,
    path: &str,
    method: &Method,
) -> Result<Response, Failure> {
    if method != Method::GET && method != Method::HEAD {
        let refusal = Failure::new(StatusCode::METHOD_NOT_ALLOWED, "a link to a file only reads it; use GET");
        return Ok(([(ALLOW, "GET, HEAD")], refusal).into_response());
    }
    let held = (workspace.previews.take_slot()?, workspace.clone());
    let file = links::open_file(workspace, link, path).await?;
    door.confirm(link).await?;
    let is_page = !NO_PAGES.iter().any(|start| file.media_type().starts_with(start));
    let policy = is_page.then_some([(CONTENT_SECURITY_POLICY, POLICY)]);
    // Whoever has the URL may read the file, so any page may.
    let headers = [(X_CONTENT_TYPE_OPTIONS, "nosniff"), (ACCESS_CONTROL_ALLOW_ORIGIN, "*")];
    let hold = |body: Body| Body::from_stream(body.into_data_stream().inspect(move |_| _ = &held));
    Ok((policy, headers, download::response_of(file).map(hold)).into_response())
}
