//! The flags that become the configuration.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use napbox_shared::names::WorkspaceId;

use crate::config::{Config, Materialize, Network, SandboxConfig, SkillsConfig, WorkspaceConfig};

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, global = true, default_value = "/tmp/napbox-state")]
    state_dir: PathBuf,
    #[arg(long, global = true, default_value = "default")]
    workspace: WorkspaceId,
    #[arg(long, global = true)]
    skills: Vec<PathBuf>,
    #[arg(long, global = true)]
    backend: Option<String>,
}

impl Options {
    pub fn into_config(self) -> Result<Config> {
        Ok(Config {
            state_dir: self.state_dir,
            workspace: WorkspaceConfig { id: self.workspace, prewarm: false, instructions: None },
            skills: SkillsConfig { paths: self.skills, materialize: Materialize::OnDemand },
            sandbox: SandboxConfig {
                backend: None,
                project: None,
                mounts: Vec::new(),
                read_only: Vec::new(),
                env: Default::default(),
                network: Network::None,
                timeout: Duration::from_secs(300),
                gateway: None,
                confine_local: true,
            },
            servers: Vec::new(),
            files: Vec::new(),
        })
    }
}
