//! What napbox needs of a vendor.

use std::net::IpAddr;

use anyhow::{Context, Result};
use async_trait::async_trait;
use bytes::Bytes;
use napbox_config::{BackendKind, Network, SandboxConfig, VendorConfig};
use napbox_sandbox::backend::{Identity, Spec};
use serde_json::Value;

use super::endpoint::Endpoint;
use crate::owner::{self, Labels};

/// Each method is one step, and waits for no change of the sandbox's state. One that is gone may give the status 404.
#[async_trait]
pub trait Vendor: Send + Sync {
    fn params(&self) -> &Params;

    fn api(&self) -> &Endpoint;

    /// Part of where a workspace's files are said to be.
    fn service(&self) -> &'static str {
        self.params().kind.name()
    }

    /// Fails for settings with which the vendor would refuse a start. A sandbox can still be deleted with them.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Returns the id. A request that may have arrived is not retried.
    async fn create(&self) -> Result<String>;

    /// The ids that are listed under the key, of which some may be gone.
    async fn search(&self) -> Result<Vec<String>>;

    async fn state(&self, id: &str) -> Result<State>;

    /// Whether a sandbox that has failed never runs again, and so counts as lost.
    fn is_failure_final(&self) -> bool {
        false
    }

    /// Ends the sentence which says that it was found paused.
    fn likely_cause_of_pause(&self) -> &'static str {
        ""
    }

    async fn resume(&self, id: &str) -> Result<()>;

    /// Applies the configured network policy, which may have changed since the sandbox was created.
    async fn set_network(&self, id: &str) -> Result<()>;

    /// Before a sandbox's first use, where a create that was accepted does not prove that its policy holds.
    async fn confirm_network(&self, _id: &str) -> Result<()> {
        Ok(())
    }

    /// Addresses and tokens change with a resume, so these two are asked for afresh.
    async fn daemon(&self, id: &str) -> Result<Box<dyn Daemon>>;

    async fn gateway_port(&self, id: &str) -> Result<Endpoint>;

    /// Restarts its lifetime.
    async fn renew(&self, id: &str) -> Result<()>;

    /// Pauses or stops it, with its files kept.
    async fn suspend(&self, id: &str) -> Result<()>;

    async fn delete(&self, id: &str) -> Result<()>;
}

/// The vendor's own program in a sandbox, which is needed only to get the gateway going.
#[async_trait]
pub trait Daemon: Send + Sync {
    /// Runs a short shell script, and returns its output.
    async fn run(&self, script: &str) -> Result<String>;

    async fn upload(&self, path: &str, content: Bytes) -> Result<()>;

    /// Starts a shell script that has no time limit.
    async fn spawn(&self, script: &str) -> Result<()>;
}

#[derive(PartialEq)]
pub enum State {
    Running,
    /// [`Vendor::resume`] can bring it back.
    Asleep,
    /// With the vendor's name for the state.
    Changing(String),
    /// With the vendor's reason.
    Failed(String),
    Gone,
}

/// The settings for one sandbox at a vendor.
pub struct Params {
    pub kind: BackendKind,
    pub options: SandboxConfig,
    pub common: VendorConfig,
    pub identity: Identity,
    pub labels: Labels,
}

impl Params {
    pub fn new(kind: BackendKind, spec: &Spec, common: &VendorConfig) -> Self {
        let labels = owner::storage_labels(spec).into_iter().chain(common.metadata.clone()).collect();
        Self { kind, options: spec.options.clone(), common: common.clone(), identity: spec.identity.clone(), labels }
    }

    pub fn user(&self) -> Option<&str> {
        self.common.os_user.as_deref().or(self.options.container.user.as_deref())
    }

    pub fn is_closed(&self) -> bool {
        self.options.network == Network::None
    }

    pub fn port(&self) -> u16 {
        self.options.container.hosted.gateway_port
    }

    pub fn api_key(&self, variable: &str) -> Result<&str> {
        let advice = || format!("no API key is set; set {variable}, or `api_key` under [sandbox.{}]", self.kind.name());
        self.common.api_key.as_deref().with_context(advice)
    }

    /// The ids in a search's result. What is found may be deleted, so the vendor's filter is not relied on.
    pub fn ids_in(&self, listed: &Value, id: &str, labels: &str) -> Result<Vec<String>> {
        let listed = listed.as_array().context("the answer to a search is not a list")?;
        let own = listed.iter().filter(|found| found[labels][owner::KEY] == self.identity.key);
        own.map(|found| id_in(found, id)).collect()
    }
}

/// Whether an entry of `allow_out` is an address or a block, and not a domain.
pub fn is_address(entry: &str) -> bool {
    entry.contains('/') || entry.parse::<IpAddr>().is_ok()
}

pub fn text_in<'a>(answer: &'a Value, name: &str) -> Result<&'a str> {
    answer[name].as_str().with_context(|| format!("the answer has no `{name}`; check that `api_url` names this vendor"))
}

/// An id goes into paths and host names.
pub fn id_in(answer: &Value, name: &str) -> Result<String> {
    let is_plain = |id: &&str| !id.is_empty() && id.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it));
    Ok(Some(text_in(answer, name)?).filter(is_plain).context("the answer has a malformed id")?.into())
}

/// Vendors reject `null` for an omitted field.
pub fn without_nulls(mut request: Value) -> Value {
    if let Some(members) = request.as_object_mut() {
        members.retain(|_, member| !member.is_null());
    }
    request
}
