//! Daytona's daemon.

use anyhow::{Error, Result};
use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::Method;
use napbox_base::shell_quoted;
use napbox_shared::random_token;
use serde_json::json;

use crate::hosted::endpoint::Endpoint;
use crate::hosted::retry::{CONFLICT, Failure, FailureKind, ignore_status};
use crate::hosted::vendor::{Daemon, text_in};

pub struct Toolbox {
    pub endpoint: Endpoint,
    /// Daytona notes it, but runs everything as the image's user.
    pub user: Option<String>,
}

const CHECK_USER: &str = r#"case ${user%:*} in "" | "$(id -u)" | "$(id -un 2>/dev/null)") ;; *)
    echo "Daytona's v0 API runs it as the image's user, $(id -u), and not as $user; name an image with that USER" && exit
esac"#;

#[async_trait]
impl Daemon for Toolbox {
    async fn run(&self, script: &str) -> Result<String> {
        let script = format!("user={}\n{CHECK_USER}\n{script}", shell_quoted(self.user.as_deref().unwrap_or_default()));
        // This means the same to a daemon that splits the command itself and to one that gives it to a shell.
        let command = format!("sh -c \"echo {} | base64 -d | sh 2>&1\"", STANDARD.encode(script));
        let call = self.endpoint.call(Method::POST, "/process/execute").json(&json!({ "command": command }));
        Ok(text_in(&call.once().value().await.map_err(passing_if_moved)?, "result")?.into())
    }

    /// The route for one file has changed its name since the last release that can be self-hosted, and this one has not.
    async fn upload(&self, path: &str, content: Bytes) -> Result<()> {
        let parts =
            [("files[0].path", "text/plain", path.as_bytes()), ("files[0].file", "application/octet-stream", &content)];
        self.endpoint.call(Method::POST, "/files/bulk-upload").form(&parts).send().await
    }

    /// Only what a session runs outlives its request. The session goes when the sandbox stops.
    async fn spawn(&self, script: &str) -> Result<()> {
        let session = format!("napbox-{}", random_token());
        let creating = self.endpoint.call(Method::POST, "/process/session").json(&json!({ "sessionId": session }));
        // A retry finds that the session exists.
        ignore_status(CONFLICT, creating.send().await)?;
        let request = json!({ "command": format!("sh -c {}", shell_quoted(script)), "runAsync": true });
        self.endpoint.call(Method::POST, &format!("/process/session/{session}/exec")).json(&request).once().send().await
    }
}

/// For a while after a sandbox has moved, Daytona's proxy still asks its old runner.
fn passing_if_moved(mut error: Error) -> Error {
    if let Some(failure) = error.downcast_mut::<Failure>()
        && ["container not found", "no IP address found"].iter().any(|words| failure.message.contains(words))
    {
        failure.kind = FailureKind::Unreachable;
    }
    error
}
