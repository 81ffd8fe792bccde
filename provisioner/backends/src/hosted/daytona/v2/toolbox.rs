//! The daemon of Daytona's v2 API.

use anyhow::{Result, bail};
use async_trait::async_trait;
use bytes::Bytes;
use http::Method;
use serde_json::{Value, json};

use crate::hosted::endpoint::Endpoint;
use crate::hosted::retry::Backoff;
use crate::hosted::vendor::{Daemon, id_in};

const SCRIPT_TIMEOUT_MS: u32 = 60_000;
/// How long the first answer is held for the script to end.
const WAIT_MS: &str = "2000";
/// With their back-off, these outlast the script.
const MAX_PAGES: u32 = 70;
const MAX_OUTPUT_BYTES: usize = 1 << 20;

pub struct Toolbox(pub Endpoint);

#[async_trait]
impl Daemon for Toolbox {
    async fn run(&self, script: &str) -> Result<String> {
        let request = json!({
            "argv": ["sh", "-c", script],
            "stdin": "closed",
            "timeoutMs": SCRIPT_TIMEOUT_MS,
            "keepLogs": "on_exit_ttl",
        });
        let call = self.0.call(Method::POST, "/processes").query("waitMs", WAIT_MS).query("logs", "text");
        let process = call.json(&request).once().value().await?;
        let logs = format!("/processes/{}/logs", id_in(&process, "id")?);
        let (mut page, mut output) = (process["logs"].clone(), String::new());
        let mut backoff = Backoff::for_polling();
        for _ in 0..MAX_PAGES {
            output.extend(texts_in(&page));
            if page["eof"] == true || output.len() > MAX_OUTPUT_BYTES {
                return Ok(output);
            }
            backoff.pause().await;
            let cursor = page["nextCursor"].as_str().unwrap_or_default();
            page = self.0.call(Method::GET, &logs).query("cursor", cursor).query("encoding", "text").value().await?;
        }
        bail!("Daytona's daemon did not finish a short command; try again")
    }

    async fn upload(&self, path: &str, content: Bytes) -> Result<()> {
        let call = self.0.call(Method::POST, "/files/upload").query("path", path);
        call.form(&[("file", "application/octet-stream", &content)]).send().await
    }

    async fn spawn(&self, script: &str) -> Result<()> {
        let request = json!({ "argv": ["sh", "-c", script], "stdin": "closed", "keepLogs": "none" });
        self.0.call(Method::POST, "/processes").json(&request).once().send().await
    }
}

fn texts_in(page: &Value) -> impl Iterator<Item = &str> {
    page["frames"].as_array().into_iter().flatten().filter_map(|frame| frame["data"].as_str())
}
