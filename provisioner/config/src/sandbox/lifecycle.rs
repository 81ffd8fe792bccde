//! The settings of the pool and of a workspace's setup.

use anyhow::Result;
use napbox_shared::sha256_hex;
use serde_json::json;

use crate::{Network, SandboxConfig, Setting, Sources};

#[derive(Clone)]
pub struct PoolConfig {
    /// How many sandboxes are kept ready for new workspaces.
    pub size: usize,
    pub max_awake: usize,
    pub max_queued: usize,
    /// In the state directory, asleep or awake.
    pub max_workspaces: usize,
}

#[derive(Clone)]
pub struct SetupConfig {
    pub commands: Vec<String>,
    /// These two make the environment that all workspaces share.
    pub extra_pip: Vec<String>,
    pub prepare: Vec<String>,
    pub network: SetupNetwork,
}

#[derive(Clone, Copy, PartialEq)]
pub enum SetupNetwork {
    None,
    /// The agent's allow-list.
    Listed,
    /// Open, unless that could give network access to an agent that has none.
    Open,
    AlwaysOpen,
}

impl SetupConfig {
    /// A digest of all steps, or `None` if there are none. It is stored, so it must not change.
    pub fn digest(&self) -> Option<String> {
        let lists =
            [&self.extra_pip, &self.commands].into_iter().chain(Some(&self.prepare).filter(|it| !it.is_empty()));
        (self.has_environment() || !self.commands.is_empty())
            .then(|| sha256_hex(json!(Vec::from_iter(lists)).to_string()))
    }

    pub fn has_environment(&self) -> bool {
        !self.extra_pip.is_empty() || !self.prepare.is_empty()
    }

    /// Gives `options` the setup's network in place of the agent's.
    pub fn apply_network(&self, options: &mut SandboxConfig) {
        options.network = match self.network {
            SetupNetwork::None | SetupNetwork::Listed => Network::None,
            SetupNetwork::Open | SetupNetwork::AlwaysOpen => Network::Open,
        };
        if self.network == SetupNetwork::None {
            (options.allow_hosts, options.credentials) = Default::default();
        }
    }
}

pub fn pool(sources: &Sources) -> Result<PoolConfig> {
    Ok(PoolConfig {
        size: sources.count("pool.size")?.unwrap_or(0),
        max_awake: sources.count("pool.max_awake")?.unwrap_or(64),
        max_queued: sources.count("pool.max_queued")?.unwrap_or(256),
        max_workspaces: sources.count("pool.max_workspaces")?.unwrap_or(100_000),
    })
}

pub fn setup(sources: &Sources, sandbox: &SandboxConfig) -> Result<SetupConfig> {
    // A `${NAME}` in a command is for the sandbox's shell, and must not bring in the host's variable.
    let verbatim = |setting: &Setting| match setting.field.text()? {
        text if text.trim().is_empty() => Err(setting.error("is empty; remove it")),
        text => Ok(text.to_owned()),
    };
    let networks =
        [("none", SetupNetwork::None), ("open", SetupNetwork::Open), ("always-open", SetupNetwork::AlwaysOpen)];
    let inherited = match sandbox.network {
        Network::Open => SetupNetwork::Open,
        Network::None => SetupNetwork::Listed,
    };
    Ok(SetupConfig {
        commands: sources.read_each("sandbox.setup", verbatim)?,
        extra_pip: sources.read_each("sandbox.extra_pip", verbatim)?,
        prepare: sources.read_each("sandbox.prepare", verbatim)?,
        network: sources.read("sandbox.setup_network", |setting| setting.choice(&networks))?.unwrap_or(inherited),
    })
}
