//! Stands in for a backend that this build lacks, and says how to get it.

use anyhow::{Result, bail};
use async_trait::async_trait;
use napbox_config::BackendKind;

use super::{Backend, Enforcement, Spec, Started};

pub struct Missing(pub BackendKind);

impl Missing {
    fn refuse<T>(&self) -> Result<T> {
        let name = self.0.name();
        let feature = match self.0 {
            BackendKind::Bubblewrap | BackendKind::Local => bail!(
                "the backend `{name}` needs Linux; run napbox in a Linux machine, or start a Docker engine and use \
                 `--backend docker`"
            ),
            BackendKind::Docker | BackendKind::Kubernetes => name,
            _ => "hosted",
        };
        bail!("this napbox was built without the backend `{name}`; build it with the feature `{feature}`")
    }
}

#[async_trait]
impl Backend for Missing {
    fn kind(&self) -> BackendKind {
        self.0
    }

    fn special_settings(&self) -> &'static [&'static str] {
        &[]
    }

    fn check_built_in(&self) -> Result<()> {
        self.refuse()
    }

    fn check(&self, _: &Spec) -> Result<()> {
        self.refuse()
    }

    fn workdir(&self, _: &Spec) -> Option<String> {
        None
    }

    fn enforcement(&self, _: &Spec) -> Enforcement {
        Enforcement::default()
    }

    async fn start(&self, _: &Spec) -> Result<Started> {
        self.refuse()
    }

    /// Success would make napbox forget files that still exist.
    async fn destroy(&self, _: &Spec) -> Result<()> {
        self.refuse()
    }
}
