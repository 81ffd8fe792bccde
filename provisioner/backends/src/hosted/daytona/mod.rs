//! Daytona, through its v0 API: a container from a snapshot or an image, which is stopped while it sleeps.

mod toolbox;

use std::net::IpAddr;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use http::Method;
use napbox_config::DaytonaConfig;
use serde_json::{Value, json};

use super::call::Call;
use super::endpoint::Endpoint;
use super::retry::{NOT_FOUND, ignore_status};
use super::vendor::{Daemon, Params, State, Vendor, id_in, text_in, without_nulls};
use crate::owner;

const DEFAULT_URL: &str = "https://app.daytona.io/api";
const GIB: u64 = 1 << 30;
const NEVER: i8 = -1;

pub struct Daytona {
    params: Params,
    config: DaytonaConfig,
    api: Endpoint,
    bearer: String,
}

impl Daytona {
    pub fn new(params: Params) -> Result<Self> {
        let bearer = format!("Bearer {}", params.api_key("DAYTONA_API_KEY")?);
        let api = Endpoint::new(&params, params.common.api_url.as_deref().unwrap_or(DEFAULT_URL))?;
        let api = api.secret("authorization", Some(&bearer))?;
        let config = params.options.container.hosted.daytona.clone();
        let daytona = Self { params, config, api, bearer };
        ensure!(
            daytona.config.snapshot.is_none() || !daytona.needs_image(),
            "a Daytona `snapshot` has its own software and size; remove it, or `image`, `cpus`, `memory` and `disk`"
        );
        // It goes into a Dockerfile.
        let image = daytona.params.options.container.image();
        ensure!(!image.contains(char::is_whitespace), "`image` has a space in it; give the name of one image");
        Ok(daytona)
    }

    fn needs_image(&self) -> bool {
        let container = &self.params.options.container;
        container.image.is_some() || container.cpus.is_some() || container.memory.or(self.config.disk).is_some()
    }

    /// Names are unique, so a second create cannot succeed.
    fn name(&self) -> String {
        format!("napbox-{}", self.params.identity.key)
    }

    fn call(&self, method: Method, id: &str, action: &str) -> Call<'_> {
        self.api.call(method, &format!("/sandbox/{id}{action}"))
    }

    async fn get(&self, id: &str) -> Result<Value> {
        self.call(Method::GET, id, "").value().await
    }

    /// Whether all is blocked, and the allowed blocks and domains. A list blocks all else by itself.
    fn network(&self) -> (bool, String, String) {
        let mut blocks = Vec::new();
        let mut domains = Vec::new();
        for allowed in self.params.common.allow_out.iter().filter(|_| self.params.is_closed()) {
            match allowed.parse() {
                Ok(IpAddr::V4(address)) => blocks.push(format!("{address}/32")),
                Ok(IpAddr::V6(address)) => blocks.push(format!("{address}/128")),
                Err(_) if allowed.contains('/') => blocks.push(allowed.clone()),
                Err(_) => domains.push(allowed.clone()),
            }
        }
        (self.params.is_closed() && self.params.common.allow_out.is_empty(), blocks.join(","), domains.join(","))
    }

    fn auto_stop_minutes(&self) -> u64 {
        self.params.common.lifetime.as_secs().div_ceil(60)
    }
}

#[async_trait]
impl Vendor for Daytona {
    fn params(&self) -> &Params {
        &self.params
    }

    fn api(&self) -> &Endpoint {
        &self.api
    }

    async fn create(&self) -> Result<String> {
        let container = &self.params.options.container;
        let (blocks_all, blocks, domains) = self.network();
        let request = without_nulls(json!({
            "name": self.name(),
            "labels": self.params.labels,
            "public": false,
            "target": self.config.target,
            "user": self.params.user(),
            "snapshot": self.config.snapshot,
            "buildInfo": self.needs_image().then(|| json!({ "dockerfileContent": format!("FROM {}\n", container.image()) })),
            "cpu": container.cpus.map(|cpus| cpus.ceil() as u64),
            "memory": container.memory.map(|bytes| bytes.div_ceil(GIB)),
            "disk": self.config.disk.map(|bytes| bytes.div_ceil(GIB)),
            "autoStopInterval": self.auto_stop_minutes(),
            "autoDeleteInterval": NEVER,
            "networkBlockAll": blocks_all.then_some(true),
            "networkAllowList": Some(blocks).filter(|list| !list.is_empty()),
            "domainAllowList": Some(domains).filter(|list| !list.is_empty()),
        }));
        id_in(&self.api.call(Method::POST, "/sandbox").json(&request).slow().once().value().await?, "id")
    }

    /// The list lags, and a look-up by name does not.
    async fn search(&self) -> Result<Vec<String>> {
        if let Some(named) = ignore_status(NOT_FOUND, self.get(&self.name()).await)? {
            return self.params.ids_in(&json!([named]), "id", "labels");
        }
        let filter = json!({ owner::KEY: self.params.identity.key }).to_string();
        let listed = self.api.call(Method::GET, "/sandbox").query("labels", &filter).value().await?;
        self.params.ids_in(&listed["items"], "id", "labels")
    }

    async fn state(&self, id: &str) -> Result<State> {
        let sandbox = self.get(id).await?;
        Ok(match text_in(&sandbox, "state")? {
            _ if sandbox["desiredState"] == "destroyed" => State::Gone,
            "destroying" | "destroyed" => State::Gone,
            // The state follows an accepted request only after a while.
            "started" if sandbox["desiredState"] == "stopped" => State::Changing("stopping".into()),
            "stopped" | "paused" | "archived" if sandbox["desiredState"] == "started" => {
                State::Changing("starting".into())
            }
            "started" => State::Running,
            "stopped" | "paused" | "archived" => State::Asleep,
            "error" if sandbox["recoverable"] == true => State::Asleep,
            status @ ("error" | "build_failed") => {
                State::Failed(sandbox["errorReason"].as_str().unwrap_or(status).into())
            }
            other => State::Changing(other.into()),
        })
    }

    async fn resume(&self, id: &str) -> Result<()> {
        let sandbox = self.get(id).await?;
        // Renewals follow the current setting, which may differ from the one that the sandbox was created with.
        if sandbox["autoStopInterval"].as_f64() != Some(self.auto_stop_minutes() as f64) {
            self.call(Method::POST, id, &format!("/autostop/{}", self.auto_stop_minutes())).send().await?;
        }
        self.call(Method::POST, id, if sandbox["state"] == "error" { "/recover" } else { "/start" }).slow().send().await
    }

    /// Only if it differs, since the lower tiers may not ask for any change.
    async fn set_network(&self, id: &str) -> Result<()> {
        let sandbox = self.get(id).await?;
        let (blocks_all, blocks, domains) = self.network();
        let mut changes = json!({});
        for (name, wanted) in [("networkAllowList", blocks), ("domainAllowList", domains)] {
            if sandbox[name].as_str().unwrap_or_default() != wanted {
                changes[name] = wanted.into();
            }
        }
        if changes == json!({}) && sandbox["networkBlockAll"] == blocks_all {
            return Ok(());
        }
        changes["networkBlockAll"] = blocks_all.into();
        self.call(Method::POST, id, "/network-settings").json(&changes).send().await
    }

    async fn daemon(&self, id: &str) -> Result<Box<dyn Daemon>> {
        let url = format!("{}/{id}", text_in(&self.get(id).await?, "toolboxProxyUrl")?.trim_end_matches('/'));
        Ok(Box::new(toolbox::Toolbox(Endpoint::new(&self.params, &url)?.secret("authorization", Some(&self.bearer))?)))
    }

    async fn gateway_port(&self, id: &str) -> Result<Endpoint> {
        let preview = self.call(Method::GET, id, &format!("/ports/{}/preview-url", self.params.port())).value().await?;
        Endpoint::new(&self.params, text_in(&preview, "url")?)?
            .header("x-daytona-skip-preview-warning", "true")?
            .secret("x-daytona-preview-token", Some(text_in(&preview, "token")?))
    }

    /// A process that is busy does not count as activity.
    async fn renew(&self, id: &str) -> Result<()> {
        self.call(Method::POST, id, "/last-activity").json(&json!({})).send().await
    }

    async fn suspend(&self, id: &str) -> Result<()> {
        self.call(Method::POST, id, "/stop").slow().send().await
    }

    async fn delete(&self, id: &str) -> Result<()> {
        self.call(Method::DELETE, id, "").send().await
    }
}
