//! Daytona's v0 API: a container from a snapshot or an image, which is stopped while it sleeps.

mod network;
mod toolbox;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use http::Method;
use napbox_config::DaytonaConfig;
use serde_json::{Value, json};

use super::common;
use crate::hosted::call::Call;
use crate::hosted::endpoint::Endpoint;
use crate::hosted::retry::{Backoff, CONFLICT, NOT_FOUND, has_status, ignore_status, note_refusal};
use crate::hosted::vendor::{Daemon, Params, State, Vendor, id_in, text_in, without_nulls};
use crate::owner;
use network::Rules;

const DEFAULT_URL: &str = "https://app.daytona.io/api";
const GIB: u64 = 1 << 30;
const NEVER: i8 = -1;

pub struct V0 {
    params: Params,
    config: DaytonaConfig,
    api: Endpoint,
}

impl V0 {
    pub fn new(params: Params) -> Result<Self> {
        let config = params.options.container.hosted.daytona.clone();
        let api = Endpoint::new(&params, config.v0_url.as_deref().unwrap_or(DEFAULT_URL))?;
        Ok(Self { api: common::with_key(&params, api)?, params, config })
    }

    fn needs_image(&self) -> bool {
        let container = &self.params.options.container;
        container.image.is_some() || container.cpus.is_some() || container.memory.or(self.config.disk).is_some()
    }

    fn call(&self, method: Method, id: &str, action: &str) -> Call<'_> {
        self.api.call(method, &format!("/sandbox/{id}{action}"))
    }

    async fn get(&self, id: &str) -> Result<Value> {
        self.call(Method::GET, id, "").value().await
    }

    /// Daytona only queues a change, and answers 409 while an earlier one waits.
    async fn queue_network(&self, id: &str, request: &Value) -> Result<Value> {
        let mut backoff = Backoff::for_polling();
        loop {
            match self.call(Method::POST, id, "/network-settings").json(request).value().await {
                Err(error) if has_status(&error, CONFLICT) => note_refusal(&error),
                answer => return answer,
            }
            backoff.pause().await;
        }
    }

    async fn change_network(&self, id: &str, wanted: &Rules, current: &Rules) -> Result<()> {
        let request = wanted.change_from(current);
        let mut changed = self.queue_network(id, &request).await;
        // That a second one is accepted shows that the first has been carried out.
        if self.params.is_closed() && changed.as_ref().is_ok_and(|answer| Rules::of(answer) == *wanted) {
            changed = self.queue_network(id, &request).await;
        }
        match changed {
            Err(error) if network::is_refused_by_tier(&error) && !self.params.is_closed() => {
                tracing::warn!("the sandbox {id} keeps its closed network, which this account's tier cannot change");
                Ok(())
            }
            changed => {
                ensure!(
                    Rules::of(&changed.map_err(network::with_advice)?) == *wanted,
                    "Daytona accepted the change but reports other rules; check the sandbox's network settings there"
                );
                Ok(())
            }
        }
    }

    fn auto_stop_minutes(&self) -> u64 {
        self.params.common.lifetime.as_secs().div_ceil(60)
    }
}

#[async_trait]
impl Vendor for V0 {
    fn params(&self) -> &Params {
        &self.params
    }

    fn api(&self) -> &Endpoint {
        &self.api
    }

    fn check(&self) -> Result<()> {
        ensure!(
            self.config.snapshot.is_none() || !self.needs_image(),
            "a Daytona `snapshot` has its own software and size; remove it, or `image`, `cpus`, `memory` and `disk`"
        );
        common::check_image(&self.params)?;
        Rules::wanted(&self.params).map(drop)
    }

    async fn create(&self) -> Result<String> {
        let container = &self.params.options.container;
        let mut request = without_nulls(json!({
            // Names are unique, so a second create cannot succeed.
            "name": common::sandbox_name(&self.params),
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
        }));
        Rules::wanted(&self.params)?.add_to(&mut request);
        let created = self.api.call(Method::POST, "/sandbox").json(&request).slow().once().value().await;
        // This refusal leaves the sandbox, whose state gives the reason.
        if created.as_ref().is_err_and(|error| error.to_string().contains("Sandbox failed to start"))
            && let Some(id) = self.search().await?.pop()
        {
            return Ok(id);
        }
        id_in(&created.map_err(network::with_advice)?, "id")
    }

    /// The list lags, and a look-up by name does not.
    async fn search(&self) -> Result<Vec<String>> {
        if let Some(named) = ignore_status(NOT_FOUND, self.get(&common::sandbox_name(&self.params)).await)? {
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
            "stopped" | "paused" | "archiving" | "archived" if sandbox["desiredState"] == "started" => {
                State::Changing("starting".into())
            }
            "started" => State::Running,
            // A start need not wait for the archive.
            "stopped" | "paused" | "archiving" | "archived" => State::Asleep,
            "error" if sandbox["recoverable"] == true && !has_stale_backup(&sandbox) => State::Asleep,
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

    /// A closed one is set again, since a recovery or a move makes a container without the rules on record.
    async fn set_network(&self, id: &str) -> Result<()> {
        let (wanted, current) = (Rules::wanted(&self.params)?, Rules::of(&self.get(id).await?));
        if wanted == current && !self.params.is_closed() {
            return Ok(());
        }
        match self.change_network(id, &wanted, &current).await {
            // The lower tiers may not ask for any change.
            Err(error) if wanted == current && network::is_refused_by_tier(&error) => Ok(()),
            outcome => outcome,
        }
    }

    /// The lower tiers may accept a create and put their own rules first. They show by refusing every change.
    async fn confirm_network(&self, id: &str) -> Result<()> {
        let wanted = Rules::wanted(&self.params)?;
        if self.params.is_closed() { self.change_network(id, &wanted, &wanted).await } else { Ok(()) }
    }

    async fn daemon(&self, id: &str) -> Result<Box<dyn Daemon>> {
        let url = format!("{}/{id}", text_in(&self.get(id).await?, "toolboxProxyUrl")?.trim_end_matches('/'));
        let endpoint = common::named_by(&self.api, &self.params, &url)?;
        let (endpoint, user) = (common::with_key(&self.params, endpoint)?, self.params.user().map(Into::into));
        Ok(Box::new(toolbox::Toolbox { endpoint, user }))
    }

    async fn gateway_port(&self, id: &str) -> Result<Endpoint> {
        let preview = self.call(Method::GET, id, &format!("/ports/{}/preview-url", self.params.port())).value().await?;
        common::preview(&self.api, &self.params, &preview)
    }

    /// A process that is busy does not count as activity.
    async fn renew(&self, id: &str) -> Result<()> {
        self.call(Method::POST, id, "/last-activity").json(&json!({})).send().await
    }

    /// An organisation's maximum lifespan counts from the create, and can be neither lifted nor renewed.
    async fn suspend(&self, id: &str) -> Result<()> {
        self.call(Method::POST, id, "/stop").slow().send().await?;
        if let Some(end) = self.get(id).await.unwrap_or_default()["autoDestroyAt"].as_str() {
            tracing::warn!(
                "Daytona will destroy the sandbox {id} at {end}, the end of the lifespan that the organisation allows; \
                 the workspace then has only the files of its last checkpoint. Have that limit lifted, or export it"
            );
        }
        Ok(())
    }

    async fn delete(&self, id: &str) -> Result<()> {
        self.call(Method::DELETE, id, "").send().await
    }
}

/// After a stop that has timed out, Daytona recovers from a backup of the running sandbox, which lacks its last work.
fn has_stale_backup(sandbox: &Value) -> bool {
    let reason = sandbox["errorReason"].as_str().unwrap_or_default();
    sandbox["desiredState"] == "stopped" && reason.to_lowercase().contains("job timed out")
}
