//! E2B: a microVM from a template, which is paused while it sleeps.

mod envd;

use anyhow::Result;
use async_trait::async_trait;
use http::Method;
use napbox_config::E2bConfig;
use serde_json::{Value, json};

use super::call::Call;
use super::endpoint::Endpoint;
use super::vendor::{Daemon, State, Terms, Vendor, id_in, text_in};
use crate::backend::owner;

const ENVD_PORT: u16 = 49983;
const EVERYWHERE: &str = "0.0.0.0/0";

pub struct E2b {
    terms: Terms,
    own: E2bConfig,
    api: Endpoint,
}

impl E2b {
    pub fn new(terms: Terms) -> Result<Self> {
        let own = terms.options.container.hosted.e2b.clone();
        let url = terms.own.api_url.clone().unwrap_or_else(|| format!("https://api.{}", own.domain));
        let api = Endpoint::new(&terms, &url)?.secret("x-api-key", Some(terms.api_key("E2B_API_KEY")?))?;
        Ok(Self { terms, own, api })
    }

    fn call(&self, method: Method, id: &str, action: &str) -> Call<'_> {
        self.api.call(method, &format!("/sandboxes/{id}{action}"))
    }

    fn lifetime(&self) -> Value {
        json!({ "timeout": self.terms.own.lifetime.as_secs() })
    }

    /// Resumes it if need be, and gives its tokens. Without the lifetime it would get the vendor's own.
    async fn connect(&self, id: &str) -> Result<Value> {
        self.call(Method::POST, id, "/connect").json(&self.lifetime()).slow().value().await
    }

    fn port(&self, id: &str, port: u16, sandbox: &Value) -> Result<Endpoint> {
        let domain = sandbox["domain"].as_str().filter(|domain| !domain.is_empty()).unwrap_or(&self.own.domain);
        let url = self.own.sandbox_url.clone().unwrap_or_else(|| format!("https://{port}-{id}.{domain}"));
        Endpoint::new(&self.terms, &url)?
            .header("e2b-sandbox-id", id)?
            .header("e2b-sandbox-port", &port.to_string())?
            .secret("e2b-traffic-access-token", sandbox["trafficAccessToken"].as_str())
    }

    /// What is allowed beats what is denied.
    fn egress(&self) -> Value {
        let denied = if self.terms.is_closed() { json!([EVERYWHERE]) } else { json!(self.own.deny_out) };
        json!({ "allowOut": self.terms.own.allow_out, "denyOut": denied })
    }
}

#[async_trait]
impl Vendor for E2b {
    fn terms(&self) -> &Terms {
        &self.terms
    }

    fn api(&self) -> &Endpoint {
        &self.api
    }

    async fn create(&self) -> Result<String> {
        let mut network = self.egress();
        network["allowPublicTraffic"] = false.into();
        let request = json!({
            "templateID": self.own.template,
            "timeout": self.terms.own.lifetime.as_secs(),
            // Otherwise expiry would delete the files.
            "autoPause": true,
            "secure": true,
            "metadata": self.terms.labels,
            "allow_internet_access": !self.terms.is_closed(),
            "network": network,
        });
        id_in(&self.api.call(Method::POST, "/sandboxes").json(&request).slow().once().value().await?, "sandboxID")
    }

    async fn search(&self) -> Result<Vec<String>> {
        let filter = format!("{}={}", owner::KEY, self.terms.identity.key);
        let listed = self.api.call(Method::GET, "/v2/sandboxes").query("metadata", &filter).value().await?;
        self.terms.ids_in(&listed, "sandboxID", "metadata")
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
        request["allow_internet_access"] = (!self.terms.is_closed()).into();
        self.call(Method::PUT, id, "/network").json(&request).send().await
    }

    async fn daemon(&self, id: &str) -> Result<Box<dyn Daemon>> {
        let sandbox = self.connect(id).await?;
        let port = self.port(id, ENVD_PORT, &sandbox)?.secret("x-access-token", sandbox["envdAccessToken"].as_str())?;
        Ok(Box::new(envd::Envd::new(port, self.terms.user())?))
    }

    async fn gateway_port(&self, id: &str) -> Result<Endpoint> {
        self.port(id, self.terms.port(), &self.connect(id).await?)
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
