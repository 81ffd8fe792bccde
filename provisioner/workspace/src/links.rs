//! Links to one file or one port of a workspace. As with tokens, only their secrets' digests are stored.

use std::time::Duration;

use napbox_base::{Error, ErrorKind, now_ms};
use napbox_shared::{random_token, sha256_hex};
use napbox_store::Store;
pub use napbox_store::{LinkRecord, LinkTarget};
use serde_json::json;

use crate::tokens::{MAX_SECONDS, TokenLimits};
use crate::{CallContext, Download, FileContent, Rights, Workspace};

/// Tells a secret from the other parts of a request, for napbox and for secret scanners.
pub const PREFIX: &str = "napbox_link_";
/// For the operator and for each token, so that none displaces another's. The oldest is revoked.
const MAX_PER_MAKER: u32 = 1000;

pub struct NewLink {
    pub target: LinkTarget,
    pub expires_in: Duration,
    /// The id and the limits of the workspace's token that asks for it.
    pub token: Option<(String, TokenLimits)>,
}

impl NewLink {
    /// Refuses a link that could never work, as far as that shows without a wake.
    pub async fn check(&self, workspace: &Workspace) -> Result<(), Error> {
        if !(1..=MAX_SECONDS).contains(&self.expires_in.as_secs()) {
            return Err(ErrorKind::Invalid.error(format!("`expires_in` must be from 1 to {MAX_SECONDS} seconds")));
        }
        match &self.target {
            LinkTarget::File(_) if !workspace.site.exists().await? => {
                let id = workspace.id();
                Err(ErrorKind::NotFound.error(format!("there is no workspace `{id}`, and so no file to link to")))
            }
            LinkTarget::File(path) => {
                match open(workspace, &context(workspace, self.only_reads()).without_waking(), path).await {
                    Err(error) if error.kind() != ErrorKind::Unavailable => Err(error),
                    _ => Ok(()),
                }
            }
            LinkTarget::Port(0) => Err(ErrorKind::Invalid.error("`port` must be from 1 to 65535")),
            _ if self.only_reads() => Err(ErrorKind::Forbidden
                .error("a token with the scope `read` cannot link to a port; that takes the scope `agent`")),
            _ => Ok(()),
        }
    }

    /// Stores it, and gives its secret. `served_at` is the host's port in its URL.
    pub async fn issue(self, workspace: &Workspace, served_at: u16) -> Result<(String, LinkRecord), Error> {
        let only_reads = self.only_reads();
        let _operation = workspace.lifecycle.operation(context(workspace, only_reads).wake).await?;
        let (token, limits) = self.token.unzip();
        let latest = limits.and_then(|limits| limits.expires_ms).unwrap_or(i64::MAX);
        let expires_ms = latest.min(now_ms() + self.expires_in.as_millis() as i64);
        let secret = format!("{PREFIX}{}", random_token());
        let (digest, id) = (sha256_hex(&secret), workspace.id().clone());
        let link = LinkRecord { digest, workspace: id, target: self.target, expires_ms, token, only_reads };
        if !workspace.store().add_link(link.clone(), served_at, MAX_PER_MAKER).await? {
            return Err(ErrorKind::Conflict.error("the workspace or the token ended while the link was being made"));
        }
        let (kind, target) = match &link.target {
            LinkTarget::Port(port) => ("port", json!(port)),
            LinkTarget::File(path) => ("file", json!(path)),
        };
        workspace.site.audit().record("link", kind, "ok", json!({ "link_id": link.digest, kind: target }));
        Ok((secret, link))
    }

    fn only_reads(&self) -> bool {
        self.token.as_ref().is_some_and(|(_, limits)| limits.only_reads)
    }
}

/// `None` also for one that has ended.
pub async fn find(store: &Store, secret: &str) -> Result<Option<LinkRecord>, Error> {
    Ok(store.link(&sha256_hex(secret)).await?)
}

/// Revokes the link `id`, or else all. Says whether there was any.
pub async fn revoke(workspace: &Workspace, id: Option<&str>) -> Result<bool, Error> {
    Ok(workspace.site.exists().await? && workspace.store().forget_links(id.map(str::to_ascii_lowercase)).await?)
}

/// Opens the file as a download by the link's maker would.
pub async fn open_file(workspace: &Workspace, link: &LinkRecord, path: &str) -> Result<Box<FileContent>, Error> {
    open(workspace, &context(workspace, link.only_reads), path).await
}

async fn open(workspace: &Workspace, context: &CallContext, path: &str) -> Result<Box<FileContent>, Error> {
    match workspace.files.download_anywhere(context, path).await? {
        Download::File(file) => Ok(file),
        Download::Folder => Err(ErrorKind::Invalid.error(format!(
            "{path:?} is a folder; link to a file in it, or serve it in the sandbox and link to that port"
        ))),
    }
}

fn context(workspace: &Workspace, only_reads: bool) -> CallContext {
    let context = workspace.context(Rights::Agent);
    if only_reads { context.only_reading() } else { context }
}
