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

use super::enforcement::Properties;
use super::{Backend, Enforcement, Spec, Started};
use crate::config::{BackendKind, Network};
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
        let is_closed = spec.options.network == Network::None;
        let caveat = if is_closed { "It can reach what `allow_out` names." } else { "It can reach the network." };
        Properties {
            network: is_closed && self.terms(spec).own.allow_out.is_empty(),
            network_caveat: Some(caveat),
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
