//! E2B: a microVM from a template, which is paused while it sleeps.

mod envd;

use anyhow::{Result, bail};
use async_trait::async_trait;
use http::Method;
use napbox_config::E2bConfig;
use napbox_shared::random_token;
use serde_json::{Value, json};

use super::call::Call;
use super::endpoint::Endpoint;
use super::retry::{BAD_REQUEST, has_code, has_status};
use super::vendor::{Daemon, Params, State, Vendor, id_in, is_address, text_in, without_nulls};
use crate::owner;

const ENVD_PORT: u16 = 49983;
const EVERYWHERE: &str = "0.0.0.0/0";
const MEMORY_STEP_MIB: u64 = 128;
/// The daemon hung when the sandbox was paused, and would hang again if its memory came back.
const HUNG_AT_PAUSE: &str = "sandbox_snapshot_guest_agent_unresponsive";

pub struct E2b {
    params: Params,
    config: E2bConfig,
    api: Endpoint,
    /// The same for each attempt of one start. E2B does not say that a deletion frees a key, so the next has another.
    idempotency_key: String,
}

impl E2b {
    pub fn new(params: Params) -> Result<Self> {
        let config = params.options.container.hosted.e2b.clone();
        let url = params.common.api_url.clone().unwrap_or_else(|| format!("https://api.{}", config.domain));
        let api = Endpoint::new(&params, &url)?.secret("x-api-key", Some(params.api_key("E2B_API_KEY")?))?;
        Ok(Self { params, config, api, idempotency_key: random_token() })
    }

    fn call(&self, method: Method, id: &str, action: &str) -> Call<'_> {
        self.api.call(method, &format!("/sandboxes/{id}{action}"))
    }

    fn lifetime(&self) -> Value {
        json!({ "timeout": self.params.common.lifetime.as_secs() })
    }

    /// Resumes it if needed, and returns its tokens. Without a lifetime it would get the vendor's default.
    async fn connect(&self, id: &str) -> Result<Value> {
        let call = || self.api.call(Method::POST, &format!("/v2/sandboxes/{id}/connect")).slow();
        let mut request = self.lifetime();
        match call().json(&request).value().await {
            // Only then, since an account may be refused this otherwise.
            Err(error) if has_code(&error, HUNG_AT_PAUSE) => {
                tracing::warn!("the sandbox {id} hung before its pause and is rebooted; its last writes may be lost");
                request["memory"] = false.into();
                call().json(&request).value().await
            }
            connected => connected,
        }
    }

    fn port(&self, id: &str, port: u16, sandbox: &Value) -> Result<Endpoint> {
        let domain = sandbox["domain"].as_str().filter(|domain| !domain.is_empty()).unwrap_or(&self.config.domain);
        let url = self.config.sandbox_url.clone().unwrap_or_else(|| format!("https://{port}-{id}.{domain}"));
        Endpoint::new(&self.params, &url)?
            .header("e2b-sandbox-id", id)?
            .header("e2b-sandbox-port", &port.to_string())?
            .secret("e2b-traffic-access-token", sandbox["trafficAccessToken"].as_str())
    }

    /// Allow rules override deny rules, so they are sent only where all is denied.
    fn egress(&self) -> Value {
        let denied = if self.params.is_closed() { vec![EVERYWHERE.to_owned()] } else { self.config.deny_out.clone() };
        let denies_all = denied.iter().any(|block| block == EVERYWHERE);
        let allowed = self.params.common.allow_out.iter().filter(|_| denies_all);
        json!({ "allowOut": allowed.collect::<Vec<_>>(), "denyOut": denied })
    }
}

#[async_trait]
impl Vendor for E2b {
    fn params(&self) -> &Params {
        &self.params
    }

    fn api(&self) -> &Endpoint {
        &self.api
    }

    fn check(&self) -> Result<()> {
        if let Some(domain) = self.config.deny_out.iter().find(|it| !self.params.is_closed() && !is_address(it)) {
            bail!("E2B can deny only addresses and blocks; remove {domain} from `deny_out` under [sandbox.e2b]");
        }
        if self.params.user().is_some_and(|user| user.contains(':') || user.parse::<u32>().is_ok()) {
            bail!("E2B takes a user by its name alone; write it as \"user\" or \"root\"");
        }
        Ok(())
    }

    async fn create(&self) -> Result<String> {
        let mut network = self.egress();
        network["allowPublicTraffic"] = false.into();
        let container = &self.params.options.container;
        let request = without_nulls(json!({
            "templateID": self.config.template,
            "cpuCount": container.cpus.map(|cpus| cpus.ceil() as u64),
            "memoryMB": container.memory.map(|bytes| bytes.div_ceil(MEMORY_STEP_MIB << 20) * MEMORY_STEP_MIB),
            "timeout": self.params.common.lifetime.as_secs(),
            // Otherwise expiry would delete the files.
            "autoPause": true,
            "metadata": self.params.labels,
            "allow_internet_access": !self.params.is_closed(),
            "network": network,
        }));
        let call = self.api.call(Method::POST, "/v2/sandboxes").header("idempotency-key", &self.idempotency_key)?;
        match call.json(&request).slow().once().value().await {
            Err(error) if has_status(&error, BAD_REQUEST) && names_size(&error) => Err(error.context(
                "a template has its own size or range of sizes; remove `cpus` and `memory`, or name another `template`",
            )),
            created => id_in(&created?, "sandboxID"),
        }
    }

    async fn search(&self) -> Result<Vec<String>> {
        let filter = format!("{}={}", owner::KEY, self.params.identity.key);
        let listed = self.api.call(Method::GET, "/v2/sandboxes").query("metadata", &filter).value().await?;
        self.params.ids_in(&listed, "sandboxID", "metadata")
    }

    fn likely_cause_of_pause(&self) -> &'static str {
        ", perhaps after the longest run that its plan allows"
    }

    async fn state(&self, id: &str) -> Result<State> {
        Ok(match text_in(&self.call(Method::GET, id, "").value().await?, "state")? {
            "running" => State::Running,
            "paused" => State::Asleep,
            other => State::Changing(other.into()),
        })
    }

    async fn resume(&self, id: &str) -> Result<()> {
        self.connect(id).await.map(drop)
    }

    async fn set_network(&self, id: &str) -> Result<()> {
        let mut request = self.egress();
        request["allow_internet_access"] = (!self.params.is_closed()).into();
        self.call(Method::PUT, id, "/network").json(&request).send().await
    }

    async fn daemon(&self, id: &str) -> Result<Box<dyn Daemon>> {
        let sandbox = self.connect(id).await?;
        let port = self.port(id, ENVD_PORT, &sandbox)?.secret("x-access-token", sandbox["envdAccessToken"].as_str())?;
        Ok(Box::new(envd::Envd::new(port, self.params.user().or_else(|| envd::implied_user(&sandbox)))?))
    }

    async fn gateway_port(&self, id: &str) -> Result<Endpoint> {
        self.port(id, self.params.port(), &self.connect(id).await?)
    }

    async fn renew(&self, id: &str) -> Result<()> {
        self.call(Method::POST, id, "/timeout").json(&self.lifetime()).send().await
    }

    async fn suspend(&self, id: &str) -> Result<()> {
        self.call(Method::POST, id, "/pause").json(&json!({})).slow().send().await
    }

    async fn delete(&self, id: &str) -> Result<()> {
        self.call(Method::DELETE, id, "").send().await
    }
}

/// The API has no code for this cause.
fn names_size(error: &anyhow::Error) -> bool {
    let message = error.to_string().to_lowercase();
    message.contains("cpu") || message.contains("memory")
}
