//! The hosted backends: `e2b`, `daytona` and `opensandbox`.
//!
//! A [`Vendor`] translates single requests. Their order, the retries and the link are the same for all three.

mod bootstrap;
mod call;
mod daytona;
mod departure;
mod e2b;
mod endpoint;
mod opensandbox;
mod presence;
mod retry;
mod socket;
mod stay;
mod vendor;

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use napbox_config::{BackendKind, Network};

use super::enforcement::Properties;
use super::{Backend, Enforcement, Spec, Started};
use stay::Stay;
use vendor::{Terms, Vendor};

pub enum Hosted {
    E2b,
    Daytona,
    OpenSandbox,
}

impl Hosted {
    fn terms(&self, spec: &Spec) -> Terms {
        let hosted = &spec.options.container.hosted;
        let own = match self {
            Self::E2b => &hosted.e2b.common,
            Self::Daytona => &hosted.daytona.common,
            Self::OpenSandbox => &hosted.opensandbox.common,
        };
        Terms::new(self.kind(), spec, own)
    }

    /// Only E2B's API promises a closed network to every account.
    fn network_gap(&self, spec: &Spec) -> Option<&'static str> {
        Some(match (self, self.terms(spec).own.allow_out.is_empty()) {
            _ if spec.options.network == Network::Open => "It can reach the network.",
            (Self::E2b, true) => return None,
            (Self::E2b, false) => "It can reach what `allow_out` names.",
            (Self::Daytona, true) => {
                "Daytona is asked to block all traffic, but on its lower tiers the organisation's own rules decide."
            }
            (Self::Daytona, false) => {
                "It can reach what `allow_out` names, and on Daytona's lower tiers the organisation's own rules decide."
            }
            (Self::OpenSandbox, true) => {
                "It can reach any IP address, unless the OpenSandbox server's `egress.mode` is `dns+nft`."
            }
            (Self::OpenSandbox, false) => {
                "It can reach what `allow_out` names, and any IP address unless the OpenSandbox server's \
                 `egress.mode` is `dns+nft`."
            }
        })
    }

    /// Checks the settings, and sends nothing.
    fn vendor(&self, spec: &Spec) -> Result<Arc<dyn Vendor>> {
        let terms = self.terms(spec);
        Ok(match self {
            Self::E2b => Arc::new(e2b::E2b::new(terms)?),
            Self::Daytona => Arc::new(daytona::Daytona::new(terms)?),
            Self::OpenSandbox => Arc::new(opensandbox::OpenSandbox::new(terms)?),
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
            // Its template decides the software and the size.
            Self::E2b => &["user", "labels", "pool.size", "allow_hosts"],
            Self::Daytona | Self::OpenSandbox => {
                &["image", "memory", "cpus", "user", "labels", "pool.size", "allow_hosts"]
            }
        }
    }

    fn runs_an_image(&self) -> bool {
        true
    }

    fn keeps_system(&self) -> bool {
        true
    }

    fn check(&self, spec: &Spec) -> Result<()> {
        self.vendor(spec).map(drop)
    }

    fn workdir(&self, spec: &Spec) -> Option<String> {
        self.terms(spec).own.workdir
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
        Stay::begin(self.vendor(spec)?, spec).await
    }

    async fn destroy(&self, spec: &Spec) -> Result<()> {
        let vendor = self.vendor(spec)?;
        spec.identity.refuse_other_place(&presence::place(&*vendor))?;
        let _turn = departure::take_turn(&spec.identity.key).await;
        presence::delete_all(&*vendor, presence::stored_id(&spec.identity)).await
    }
}
