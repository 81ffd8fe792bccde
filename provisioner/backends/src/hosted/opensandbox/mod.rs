//! OpenSandbox: a container on a server of the operator's own, which is paused while it sleeps.
//!
//! Expiry deletes a sandbox with its files, paused or not, so none is given a lifetime that can be avoided.

mod execd;
mod route;

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use http::Method;
use napbox_base::rfc3339;
use napbox_config::{OpenSandboxConfig, user_numbers};
use napbox_shared::random_token;
use serde_json::{Value, json};

use super::call::Call;
use super::endpoint::Endpoint;
use super::retry::{BAD_REQUEST, has_status};
use super::vendor::{Daemon, Params, State, Vendor, id_in, text_in, without_nulls};
use crate::owner;
use route::{KEY_HEADER, Route};

const DEFAULT_URL: &str = "http://localhost:8080";
const DEFAULT_MEMORY: u64 = 2 << 30;
/// The nearest thing to no expiry for a sandbox that has one, which cannot be taken away.
const TEN_YEARS: Duration = Duration::from_secs(3650 * 24 * 60 * 60);
/// Marks a sandbox that was made with a network policy. No other can be given one.
const FILTERED: &str = "napbox.filtered";
/// Holds what a sandbox has in [`execd::MARK`].
const MARKED: &str = "napbox.mark";
const NO_SIDECAR: &str = "a closed network needs the server's egress sidecar; set `egress.image` there";
const BEHIND_PROXY: &str = "with `egress.upstream_proxy` the server takes a policy only if it may decrypt HTTPS, which \
    napbox does not ask for; remove that key there";
/// As with `egress.mode = "forward"`, the host's network or gVisor. The server's own words say which.
const NO_POLICIES: &str = "this server is set up to take no network policy; change that";
const OR_OPEN: &str = "or leave the network to the server with `network = \"open\"` under [sandbox], and neither a closed \
    `setup_network` nor `deny_out`";

pub struct OpenSandbox {
    params: Params,
    config: OpenSandboxConfig,
    api: Endpoint,
    route: Route,
    user: Option<(u32, Option<u32>)>,
}

impl OpenSandbox {
    pub fn new(params: Params) -> Result<Self> {
        let key = params.common.api_key.as_deref();
        // Without a key, whatever listens on the default port may not be an OpenSandbox server.
        let url = params.common.api_url.as_deref().or(key.map(|_| DEFAULT_URL));
        let url =
            url.context("no server is named; set OPEN_SANDBOX_DOMAIN, or `domain` under [sandbox.opensandbox]")?;
        let url = format!("{}/v1", url.trim_end_matches('/').trim_end_matches("/v1"));
        let api = Endpoint::new(&params, &url)?.secret(KEY_HEADER, key)?;
        let advice = "OpenSandbox takes a user as numbers; write it as \"1000\" or \"1000:1000\"";
        let user = params.user().map(|user| user_numbers(user).context(advice)).transpose()?;
        let config = params.options.container.hosted.opensandbox.clone();
        Ok(Self { config, params, api, route: Route::default(), user })
    }

    fn call(&self, method: Method, id: &str, action: &str) -> Call<'_> {
        self.api.call(method, &format!("/sandboxes/{id}{action}"))
    }

    async fn submit(&self, request: &Value) -> Result<Value> {
        self.api.call(Method::POST, "/sandboxes").json(request).slow().once().value().await
    }

    async fn expire_after(&self, id: &str, lifetime: Duration) -> Result<()> {
        let expiry = rfc3339(SystemTime::now() + lifetime);
        self.call(Method::POST, id, "/renew-expiration").json(&json!({ "expiresAt": expiry })).send().await
    }

    fn restricts(&self) -> bool {
        self.params.is_closed() || !self.config.deny_out.is_empty()
    }

    /// The first rule that matches holds.
    fn policy(&self) -> Value {
        let rules = [("deny", &self.config.deny_out), ("allow", &self.params.common.allow_out)].into_iter();
        let rules =
            rules.flat_map(|(action, all)| all.iter().map(move |one| json!({ "action": action, "target": one })));
        let otherwise = if self.params.is_closed() { "deny" } else { "allow" };
        json!({ "defaultAction": otherwise, "egress": rules.collect::<Vec<_>>() })
    }

    fn add_policy(&self, request: &mut Value) {
        request["networkPolicy"] = self.policy();
        request["metadata"][FILTERED] = "true".into();
    }
}

#[async_trait]
impl Vendor for OpenSandbox {
    fn params(&self) -> &Params {
        &self.params
    }

    fn api(&self) -> &Endpoint {
        &self.api
    }

    async fn create(&self) -> Result<String> {
        let container = &self.params.options.container;
        let millicpus = (container.cpus.unwrap_or(1.0) * 1000.0).round();
        let mebibytes = container.memory.unwrap_or(DEFAULT_MEMORY).div_ceil(1 << 20);
        let mut request = without_nulls(json!({
            "image": { "uri": container.image() },
            "entrypoint": ["tail", "-f", "/dev/null"],
            "resourceLimits": { "cpu": format!("{millicpus}m"), "memory": format!("{mebibytes}Mi") },
            "metadata": self.params.labels,
            "secureAccess": self.config.secure_access.then_some(true),
            "volumes": Some(&self.config.volumes).filter(|volumes| !volumes.is_empty()),
        }));
        let mark = random_token();
        request["metadata"][MARKED] = mark.as_str().into();
        request["env"][execd::MARK] = mark.into();
        let is_filtered = self.restricts() || self.config.is_ever_closed;
        if is_filtered {
            self.add_policy(&mut request);
        }
        let mut created = self.submit(&request).await;
        // A server that watches for port scans does so in the sidecar, which only a policy brings.
        if !is_filtered && created.as_ref().is_err_and(|error| is_refusal_of(error, &["requires networkpolicy"])) {
            self.add_policy(&mut request);
            created = self.submit(&request).await;
        }
        // Some of the server's runtimes demand a lifetime.
        if created.as_ref().is_err_and(|error| is_refusal_of(error, &["timeout", "expir", "manual cleanup"])) {
            request["timeout"] = self.params.common.lifetime.as_secs().into();
            created = self.submit(&request).await;
        }
        match created {
            Err(error) if is_filtered && is_refusal_of(&error, &["networkpolicy", "egress"]) => {
                let causes = [("upstream_proxy", BEHIND_PROXY), ("egress.image", NO_SIDECAR)];
                let cause = causes.iter().find(|(key, _)| is_refusal_of(&error, &[key])).map_or(NO_POLICIES, |it| it.1);
                Err(error.context(format!("{cause}, {OR_OPEN}")))
            }
            created => id_in(&created?, "id"),
        }
    }

    async fn search(&self) -> Result<Vec<String>> {
        let filter = format!("{}={}", owner::KEY, self.params.identity.key);
        let listed = self.api.call(Method::GET, "/sandboxes").query("metadata", &filter).value().await?;
        self.params.ids_in(&listed["items"], "id", "metadata")
    }

    async fn state(&self, id: &str) -> Result<State> {
        let status = &self.call(Method::GET, id, "").value().await?["status"];
        Ok(match text_in(status, "state")? {
            "Running" => State::Running,
            "Paused" => State::Asleep,
            "Stopping" | "Terminated" => State::Gone,
            "Failed" => State::Failed(status["message"].as_str().unwrap_or("no reason was given").into()),
            other => State::Changing(other.to_lowercase()),
        })
    }

    fn is_failure_final(&self) -> bool {
        true
    }

    async fn resume(&self, id: &str) -> Result<()> {
        self.call(Method::POST, id, "/resume").slow().send().await
    }

    async fn set_network(&self, id: &str) -> Result<()> {
        if self.call(Method::GET, id, "").value().await?["metadata"].get(FILTERED).is_some() {
            let api = route::api_with_token(&self.api, &self.params, id).await?;
            return api.call(Method::PUT, &format!("/sandboxes/{id}/networkpolicy")).json(&self.policy()).send().await;
        }
        ensure!(
            !self.restricts(),
            "it was made with an open network, which OpenSandbox cannot close; set `network = \"open\"` again, or \
             export the workspace and import it into a new one"
        );
        Ok(())
    }

    async fn daemon(&self, id: &str) -> Result<Box<dyn Daemon>> {
        let endpoint = self.route.daemon(&self.api, &self.params, id).await?;
        let mark =
            self.call(Method::GET, id, "").value().await?["metadata"][MARKED].as_str().unwrap_or_default().into();
        Ok(Box::new(execd::Execd { endpoint, mark, user: self.user, use_server_proxy: self.config.use_server_proxy }))
    }

    async fn gateway_port(&self, id: &str) -> Result<Endpoint> {
        self.route.gateway(&self.api, &self.params, id).await
    }

    async fn renew(&self, id: &str) -> Result<()> {
        if self.call(Method::GET, id, "").value().await?["expiresAt"].is_null() {
            return Ok(());
        }
        match self.expire_after(id, TEN_YEARS).await {
            Err(error) if is_refusal(&error) => {
                tracing::warn!(
                    "the sandbox {id} will be deleted with its files once it has slept for `timeout` under \
                     [sandbox.opensandbox]; raise that, or export the workspace. The server allows no more: {error:#}"
                );
                self.expire_after(id, self.params.common.lifetime).await
            }
            renewed => renewed,
        }
    }

    /// Renews it first, since a paused sandbox still expires.
    async fn suspend(&self, id: &str) -> Result<()> {
        let renewed = self.renew(id).await;
        self.call(Method::POST, id, "/pause").slow().send().await.and(renewed)
    }

    async fn delete(&self, id: &str) -> Result<()> {
        self.call(Method::DELETE, id, "").slow().send().await
    }
}

fn is_refusal(error: &anyhow::Error) -> bool {
    has_status(error, BAD_REQUEST) || has_status(error, 422)
}

/// The server has one code for most causes, so only its words tell them apart.
fn is_refusal_of(error: &anyhow::Error, words: &[&str]) -> bool {
    let message = error.to_string().to_lowercase();
    is_refusal(error) && words.iter().any(|word| message.contains(word))
}
