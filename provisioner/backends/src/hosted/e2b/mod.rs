//! E2B: a microVM from a template, which is paused while it sleeps.

mod envd;

use anyhow::Result;
use async_trait::async_trait;
use http::Method;
use napbox_config::E2bConfig;
use serde_json::{Value, json};

use super::call::Call;
use super::endpoint::Endpoint;
use super::vendor::{Daemon, Params, State, Vendor, id_in, text_in};
use crate::owner;

const ENVD_PORT: u16 = 49983;
const EVERYWHERE: &str = "0.0.0.0/0";

pub struct E2b {
    params: Params,
    config: E2bConfig,
    api: Endpoint,
}

impl E2b {
    pub fn new(params: Params) -> Result<Self> {
        let config = params.options.container.hosted.e2b.clone();
        let url = params.common.api_url.clone().unwrap_or_else(|| format!("https://api.{}", config.domain));
        let api = Endpoint::new(&params, &url)?.secret("x-api-key", Some(params.api_key("E2B_API_KEY")?))?;
        Ok(Self { params, config, api })
    }

    fn call(&self, method: Method, id: &str, action: &str) -> Call<'_> {
        self.api.call(method, &format!("/sandboxes/{id}{action}"))
    }

    fn lifetime(&self) -> Value {
        json!({ "timeout": self.params.common.lifetime.as_secs() })
    }

    /// Resumes it if needed, and returns its tokens. Without a lifetime it would get the vendor's default.
    async fn connect(&self, id: &str) -> Result<Value> {
        self.call(Method::POST, id, "/connect").json(&self.lifetime()).slow().value().await
    }

    fn port(&self, id: &str, port: u16, sandbox: &Value) -> Result<Endpoint> {
        let domain = sandbox["domain"].as_str().filter(|domain| !domain.is_empty()).unwrap_or(&self.config.domain);
        let url = self.config.sandbox_url.clone().unwrap_or_else(|| format!("https://{port}-{id}.{domain}"));
        Endpoint::new(&self.params, &url)?
            .header("e2b-sandbox-id", id)?
            .header("e2b-sandbox-port", &port.to_string())?
            .secret("e2b-traffic-access-token", sandbox["trafficAccessToken"].as_str())
    }

    /// Allow rules override deny rules.
    fn egress(&self) -> Value {
        let denied = if self.params.is_closed() { json!([EVERYWHERE]) } else { json!(self.config.deny_out) };
        json!({ "allowOut": self.params.common.allow_out, "denyOut": denied })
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

    async fn create(&self) -> Result<String> {
        let mut network = self.egress();
        network["allowPublicTraffic"] = false.into();
        let request = json!({
            "templateID": self.config.template,
            "timeout": self.params.common.lifetime.as_secs(),
            // Otherwise expiry would delete the files.
            "autoPause": true,
            "secure": true,
            "metadata": self.params.labels,
            "allow_internet_access": !self.params.is_closed(),
            "network": network,
        });
        id_in(&self.api.call(Method::POST, "/sandboxes").json(&request).slow().once().value().await?, "sandboxID")
    }

    async fn search(&self) -> Result<Vec<String>> {
        let filter = format!("{}={}", owner::KEY, self.params.identity.key);
        let listed = self.api.call(Method::GET, "/v2/sandboxes").query("metadata", &filter).value().await?;
        self.params.ids_in(&listed, "sandboxID", "metadata")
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
        Ok(Box::new(envd::Envd::new(port, self.params.user())?))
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
