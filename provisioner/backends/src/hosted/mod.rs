//! The hosted backends: `e2b`, `daytona` and `opensandbox`.
//!
//! A [`Vendor`] translates single requests. Their order, the retries and the link are the same for all three.

mod bootstrap;
mod call;
mod daytona;
mod e2b;
mod endpoint;
mod instance;
mod lifecycle;
mod opensandbox;
mod retry;
mod socket;
mod teardown;
mod vendor;

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use napbox_config::{BackendKind, Network, SandboxConfig};
use napbox_sandbox::backend::{Backend, Enforcement, Properties, Spec, Started};

use instance::HostedSandbox;
use vendor::{Params, Vendor};

pub enum Hosted {
    E2b,
    Daytona,
    OpenSandbox,
}

impl Hosted {
    fn params(&self, spec: &Spec) -> Params {
        let hosted = &spec.options.container.hosted;
        let common = match self {
            Self::E2b => &hosted.e2b.common,
            Self::Daytona => &hosted.daytona.common,
            Self::OpenSandbox => &hosted.opensandbox.common,
        };
        Params::new(self.kind(), spec, common)
    }

    /// Only E2B's API promises a closed network to every account.
    fn network_gap(&self, spec: &Spec) -> Option<&'static str> {
        Some(match (self, self.params(spec).common.allow_out.is_empty()) {
            _ if spec.options.network == Network::Open => "It can reach the network.",
            (Self::E2b, true) => return None,
            (Self::E2b, false) => {
                "It can reach what `allow_out` names. A domain there also opens the name server 8.8.8.8 to all traffic."
            }
            (Self::Daytona, true) => {
                "Daytona is asked to block all traffic. Its v2 API still resolves the platform's own names, and on the \
                 lower tiers of v0 the organisation's rules decide."
            }
            (Self::Daytona, false) => {
                "It can reach what `allow_out` names. On Daytona's v2 API it can also look up any name, which can carry \
                 data out, unless a domain is listed. On the lower tiers of v0 the organisation's rules decide. A \
                 self-hosted v0 ignores a list of domains, and then leaves the network open."
            }
            (Self::OpenSandbox, true) => {
                "It can reach any IP address, unless the OpenSandbox server's `egress.mode` is `dns+nft`. Even then it \
                 can reach its name servers, and on Kubernetes root may pass the filter."
            }
            (Self::OpenSandbox, false) => {
                "It can reach what `allow_out` names, and any IP address unless the OpenSandbox server's \
                 `egress.mode` is `dns+nft`. Even then it can reach its name servers, and on Kubernetes root may \
                 pass the filter."
            }
        })
    }

    /// Sends nothing.
    fn vendor(&self, spec: &Spec) -> Result<Arc<dyn Vendor>> {
        let params = self.params(spec);
        Ok(match self {
            Self::E2b => Arc::new(e2b::E2b::new(params)?),
            Self::Daytona => daytona::vendor(params)?,
            Self::OpenSandbox => Arc::new(opensandbox::OpenSandbox::new(params)?),
        })
    }
}

#[async_trait]
impl Backend for Hosted {
    fn kind(&self) -> BackendKind {
        match self {
            Self::E2b => BackendKind::E2b,
            Self::Daytona => BackendKind::Daytona,
            Self::OpenSandbox => BackendKind::OpenSandbox,
        }
    }

    fn special_settings(&self) -> &'static [&'static str] {
        match self {
            // Its template decides the software.
            Self::E2b => &["memory", "cpus", "user", "labels", "pool.size", "allow_hosts"],
            Self::Daytona | Self::OpenSandbox => {
                &["image", "memory", "cpus", "user", "labels", "pool.size", "allow_hosts"]
            }
        }
    }

    fn runs_an_image(&self) -> bool {
        true
    }

    fn has_own_allow_list(&self, spec: &Spec) -> bool {
        !self.params(spec).common.allow_out.is_empty()
    }

    fn keeps_system(&self) -> bool {
        true
    }

    fn place_beside(&self, storage: &str, options: &mut SandboxConfig) {
        if matches!(self, Self::Daytona) {
            options.container.hosted.daytona.api = daytona::api_of(storage);
        }
    }

    fn check(&self, spec: &Spec) -> Result<()> {
        self.vendor(spec)?.check()
    }

    fn workdir(&self, spec: &Spec) -> Option<String> {
        self.params(spec).common.workdir
    }

    fn enforcement(&self, spec: &Spec) -> Enforcement {
        let network_caveat = self.network_gap(spec);
        Properties {
            network: network_caveat.is_none(),
            network_caveat,
            unix_sockets: true,
            memory: true,
            cpu: true,
            ..Properties::of_namespaces(spec)
        }
        .into()
    }

    async fn start(&self, spec: &Spec) -> Result<Started> {
        let vendor = self.vendor(spec)?;
        vendor.check()?;
        HostedSandbox::begin(vendor, spec).await
    }

    async fn destroy(&self, spec: &Spec) -> Result<()> {
        let vendor = self.vendor(spec)?;
        spec.identity.refuse_other_location(&lifecycle::location(&*vendor))?;
        let _lock = teardown::lock_key(&spec.identity.key).await;
        lifecycle::delete_all(&*vendor).await
    }
}
