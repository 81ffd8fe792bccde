//! The operator's posture, which arguments can only tighten.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use napbox_config::{Network, Runtime, WorkbenchConfig};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::InnerPath;
use crate::refusal::refuse;

const MIN_MEMORY_MB: u64 = 32;

#[derive(Clone, Copy)]
pub struct Bounds {
    pub network: Network,
    /// Whether it reaches the posture's `install_hosts`.
    pub has_install_hosts: bool,
    pub timeout: Duration,
    pub memory: Option<u64>,
    pub max_output: u64,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum NetworkName {
    #[serde(alias = "deny")]
    None,
    Open,
}

impl From<Network> for NetworkName {
    fn from(network: Network) -> Self {
        if network == Network::None { Self::None } else { Self::Open }
    }
}

impl Bounds {
    pub fn for_runs(posture: &WorkbenchConfig) -> Self {
        let WorkbenchConfig { network, timeout, memory, max_output, .. } = *posture;
        Self { network, has_install_hosts: false, timeout, memory, max_output }
    }

    pub fn for_installs(posture: &WorkbenchConfig, timeout: Option<f64>) -> Result<Self> {
        let has_install_hosts = !posture.install_hosts.is_empty();
        if posture.install_network == Network::None && !has_install_hosts {
            refuse!(
                Posture,
                "installing needs the network, and the posture gives it none; ask the operator to set \
                 `install_hosts` or `install_network = \"open\"` under [workbench]"
            );
        }
        let timeout = limit_timeout(posture.install_timeout, timeout, "install_timeout")?;
        Ok(Self { network: posture.install_network, has_install_hosts, timeout, ..Self::offline(posture) })
    }

    /// For short commands such as `--version`.
    pub fn offline(posture: &WorkbenchConfig) -> Self {
        Self { network: Network::None, timeout: posture.install_timeout, max_output: 4000, ..Self::for_runs(posture) }
    }

    pub fn with_timeout(self, seconds: Option<f64>) -> Result<Self> {
        Ok(Self { timeout: limit_timeout(self.timeout, seconds, "timeout")?, ..self })
    }

    pub fn with_memory(self, megabytes: Option<u64>) -> Result<Self> {
        let Some(megabytes) = megabytes else { return Ok(self) };
        let bytes = megabytes.saturating_mul(1 << 20);
        match self.memory {
            Some(max) if bytes > max => refuse!(
                Posture,
                "`memory_mb` is {megabytes}, above the posture's {}; lower it, or ask the operator to raise `workbench.memory`",
                max >> 20
            ),
            _ if megabytes < MIN_MEMORY_MB => refuse!(InvalidArgument, "`memory_mb` must be at least {MIN_MEMORY_MB}"),
            _ => Ok(Self { memory: Some(bytes), ..self }),
        }
    }

    pub fn with_output(self, bytes: Option<u64>) -> Result<Self> {
        match bytes {
            Some(bytes) if bytes > self.max_output => refuse!(
                Posture,
                "`output_bytes` is {bytes}, above the posture's {}; lower it, or write to a file",
                self.max_output
            ),
            _ => Ok(Self { max_output: bytes.unwrap_or(self.max_output), ..self }),
        }
    }

    pub fn with_network(self, asked: Option<NetworkName>) -> Result<Self> {
        match asked {
            Some(NetworkName::None) => Ok(Self { network: Network::None, ..self }),
            Some(NetworkName::Open) if self.network == Network::None => {
                refuse!(Posture, "the posture gives runs no network; ask the operator to set `workbench.network`")
            }
            _ => Ok(self),
        }
    }
}

fn limit_timeout(max: Duration, seconds: Option<f64>, key: &str) -> Result<Duration> {
    match seconds {
        None => Ok(max),
        Some(seconds) if seconds > max.as_secs_f64() => refuse!(
            Posture,
            "a `timeout` of {seconds} s is above the posture's {} s; lower it, or ask the operator to raise `workbench.{key}`",
            max.as_secs_f64()
        ),
        Some(seconds) if seconds > 0.0 => Ok(Duration::try_from_secs_f64(seconds).unwrap_or(max)),
        Some(_) => refuse!(InvalidArgument, "`timeout` counts seconds and must be above 0"),
    }
}

/// The runtime that `lang` names, else the one for the extension of `entry`, else Python.
pub fn runtime(posture: &WorkbenchConfig, lang: Option<&str>, entry: Option<&InnerPath>) -> Result<Runtime> {
    let allowed = || posture.runtimes.iter().map(|runtime| runtime.name).collect::<Vec<_>>().join(", ");
    let runtime = match lang {
        Some(lang) => match Runtime::spellings().into_iter().find(|(name, _)| name.eq_ignore_ascii_case(lang)) {
            Some((_, runtime)) => runtime,
            None => refuse!(InvalidArgument, "there is no runtime `{lang:.40}`; use one of {}", allowed()),
        },
        None => {
            let extension = entry.and_then(|entry| Path::new(&**entry).extension()?.to_str()).unwrap_or_default();
            Runtime::ALL.into_iter().find(|runtime| runtime.extensions.contains(&extension)).unwrap_or(Runtime::PYTHON)
        }
    };
    if !posture.runtimes.contains(&runtime) {
        let name = runtime.name;
        refuse!(Posture, "the posture does not allow the runtime {name}; `workbench.runtimes` has: {}", allowed());
    }
    Ok(runtime)
}

/// For the agent. Variables are left out, since they may be secret.
pub fn describe(posture: &WorkbenchConfig) -> Value {
    json!({
        "network": NetworkName::from(posture.network),
        "install_network": NetworkName::from(posture.install_network),
        "install_hosts": posture.install_hosts.entries(),
        "install_scripts": posture.install_scripts,
        "runtimes": posture.runtimes.iter().map(|runtime| runtime.name).collect::<Vec<_>>(),
        "timeout_seconds": posture.timeout.as_secs_f64(),
        "install_timeout_seconds": posture.install_timeout.as_secs_f64(),
        "memory_bytes": posture.memory,
        "output_bytes": posture.max_output,
        "quota_bytes": posture.quota,
        "max_projects": posture.max_projects,
        "max_tool_bytes": posture.max_tool_size,
        "max_running": posture.max_running,
        "keep_runs": posture.keep_runs,
        "devices": devices(posture),
        "approval": posture.approval,
    })
}

pub fn devices(posture: &WorkbenchConfig) -> Vec<String> {
    posture.devices.iter().map(|device| device.display().to_string()).collect()
}
