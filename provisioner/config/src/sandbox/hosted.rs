//! The settings of the hosted backends. What the file leaves out comes from each vendor's usual variables.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use crate::sandbox::containers::labels;
use crate::{Setting, Sources};

const DEFAULT_GATEWAY_PORT: u16 = 5600;
/// OpenSandbox listens on this port, which is inside the range that the vendors' proxies serve.
const TAKEN_PORT: usize = 8080;
const MINUTE: Duration = Duration::from_secs(60);
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// The minimum and the default lifetime, for vendors that keep the files of an expired sandbox.
const SUSPEND_LIFETIMES: (Duration, Duration) = (Duration::from_secs(3), Duration::from_secs(5 * 60));

#[derive(Clone, Default)]
pub struct HostedConfig {
    pub gateway_port: u16,
    pub e2b: E2bConfig,
    pub daytona: DaytonaConfig,
    pub opensandbox: OpenSandboxConfig,
}

#[derive(Clone, Default)]
pub struct VendorConfig {
    pub api_key: Option<String>,
    pub api_url: Option<String>,
    /// How long the vendor lets a sandbox live after its last renewal.
    pub lifetime: Duration,
    pub workdir: Option<String>,
    pub os_user: Option<String>,
    pub metadata: BTreeMap<String, String>,
    /// What the vendor lets through a closed network.
    pub allow_out: Vec<String>,
}

#[derive(Clone, Default)]
pub struct E2bConfig {
    pub common: VendorConfig,
    pub domain: String,
    /// One address for all sandboxes, in place of a host name for each.
    pub sandbox_url: Option<String>,
    pub template: String,
    pub deny_out: Vec<String>,
}

#[derive(Clone, Default)]
pub struct DaytonaConfig {
    pub common: VendorConfig,
    /// The API for new workspaces. Others may have their files with the other one, so each has an address.
    pub api: DaytonaApi,
    pub v0_url: Option<String>,
    pub v2_url: Option<String>,
    /// The region on v0.
    pub target: Option<String>,
    /// The region on v2.
    pub region: Option<String>,
    pub snapshot: Option<String>,
    /// In bytes.
    pub disk: Option<u64>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum DaytonaApi {
    V0,
    #[default]
    V2,
}

#[derive(Clone, Default)]
pub struct OpenSandboxConfig {
    pub common: VendorConfig,
    /// `None` takes the proxy only where the sandbox's own endpoint does not answer.
    pub use_server_proxy: Option<bool>,
    pub secure_access: bool,
    pub deny_out: Vec<String>,
    /// Whether the agent or the setup has a closed network, which a sandbox must be made ready for.
    pub is_ever_closed: bool,
    /// As the server takes them.
    pub volumes: Vec<Value>,
}

struct Table<'a> {
    sources: &'a Sources<'a>,
    vendor: &'static str,
}

impl Table<'_> {
    fn read<T>(&self, name: &str, read: impl FnOnce(&Setting) -> Result<T>) -> Result<Option<T>> {
        self.sources.read(&format!("sandbox.{}.{name}", self.vendor), read)
    }

    fn list<T>(&self, name: &str, read: impl FnMut(&Setting) -> Result<T>) -> Result<Vec<T>> {
        self.sources.read_each(&format!("sandbox.{}.{name}", self.vendor), read)
    }

    fn variable(&self, names: &[&str]) -> Option<String> {
        let value = names.iter().find_map(|name| self.sources.surroundings.variable(name))?;
        Some(value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    fn word(&self, name: &str, variables: &[&str]) -> Result<Option<String>> {
        let word = self.read(name, |setting| setting.word())?;
        Ok(word.or_else(|| self.variable(variables)).filter(|word| !word.is_empty()))
    }

    fn common(&self, key: &str, urls: &[&str], (shortest, default): (Duration, Duration)) -> Result<VendorConfig> {
        let lifetime = |setting: &Setting| match setting.duration()? {
            lifetime if (shortest..=365 * DAY).contains(&lifetime) => Ok(lifetime),
            _ => Err(setting.error(format!("must be from {} seconds to 365 days", shortest.as_secs()))),
        };
        Ok(VendorConfig {
            api_key: self.word("api_key", &[key])?,
            api_url: self.word("api_url", urls)?,
            lifetime: self.read("timeout", lifetime)?.unwrap_or(default),
            workdir: self.read("workdir", sandbox_path)?,
            os_user: self.word("os_user", &[])?,
            metadata: self.read("sandbox_metadata", labels)?.unwrap_or_default(),
            allow_out: self.list("allow_out", destination)?,
        })
    }
}

pub fn read(sources: &Sources) -> Result<HostedConfig> {
    let port = |setting: &Setting| match setting.count(3000..=9999)? {
        TAKEN_PORT => Err(setting.error("is a port that OpenSandbox uses; choose another")),
        port => Ok(port as u16),
    };
    Ok(HostedConfig {
        gateway_port: sources.read("sandbox.gateway_port", port)?.unwrap_or(DEFAULT_GATEWAY_PORT),
        e2b: e2b(&Table { sources, vendor: "e2b" })?,
        daytona: daytona(&Table { sources, vendor: "daytona" })?,
        opensandbox: opensandbox(&Table { sources, vendor: "opensandbox" })?,
    })
}

fn e2b(table: &Table) -> Result<E2bConfig> {
    Ok(E2bConfig {
        common: table.common("E2B_API_KEY", &["E2B_API_URL"], SUSPEND_LIFETIMES)?,
        domain: table.word("domain", &["E2B_DOMAIN"])?.unwrap_or_else(|| "e2b.app".into()),
        sandbox_url: table.word("sandbox_url", &["E2B_SANDBOX_URL"])?,
        template: table.word("template", &[])?.unwrap_or_else(|| "base".into()),
        deny_out: table.list("deny_out", destination)?,
    })
}

fn daytona(table: &Table) -> Result<DaytonaConfig> {
    let common = table.common("DAYTONA_API_KEY", &[], SUSPEND_LIFETIMES)?;
    let (target, snapshot) = (table.word("target", &[])?, table.word("snapshot", &[])?);
    let v0_url = table.variable(&["DAYTONA_V0_API_URL", "DAYTONA_API_URL"]);
    let v0_target = table.variable(&["DAYTONA_TARGET"]);
    let v2_url = table.variable(&["DAYTONA_V2_API_URL"]);
    let named = |setting: &Setting| match setting.choice(&[("v0", DaytonaApi::V0), ("v2", DaytonaApi::V2)])? {
        DaytonaApi::V2 if snapshot.is_some() => Err(setting.error("is v2, which has no `snapshot`; name an `image`")),
        api => Ok(api),
    };
    // An address, a region or a snapshot that was written for v0 means nothing to v2.
    let implies_v0 = common.api_url.is_some()
        || target.is_some()
        || snapshot.is_some()
        || v2_url.is_none() && (v0_url.is_some() || v0_target.is_some());
    let api = table.read("api", named)?.unwrap_or(if implies_v0 { DaytonaApi::V0 } else { DaytonaApi::V2 });
    let meant_for = |meant, value: &Option<String>| value.clone().filter(|_| api == meant);
    Ok(DaytonaConfig {
        api,
        v0_url: meant_for(DaytonaApi::V0, &common.api_url).or(v0_url),
        v2_url: meant_for(DaytonaApi::V2, &common.api_url).or(v2_url),
        target: meant_for(DaytonaApi::V0, &target).or(v0_target),
        region: meant_for(DaytonaApi::V2, &target),
        snapshot,
        disk: table.read("disk", |setting| setting.size(1 << 20))?,
        common,
    })
}

fn opensandbox(table: &Table) -> Result<OpenSandboxConfig> {
    // The lifetime applies only if the server requires one. Expiry then deletes the files, so the default is long.
    let mut common = table.common("OPEN_SANDBOX_API_KEY", &[], (MINUTE, DAY))?;
    let domain = table.word("domain", &["OPEN_SANDBOX_DOMAIN"])?;
    common.api_url = common.api_url.or(domain.map(|it| if it.contains("://") { it } else { format!("http://{it}") }));
    let is_closed = |key| table.sources.read(key, |setting| Ok(setting.word()?.eq_ignore_ascii_case("none")));
    Ok(OpenSandboxConfig {
        common,
        use_server_proxy: table.read("use_server_proxy", |setting| setting.flag())?,
        secure_access: table.read("secure_access", |setting| setting.flag())?.unwrap_or(false),
        deny_out: table.list("deny_out", destination)?,
        is_ever_closed: is_closed("sandbox.network")? != Some(false)
            || is_closed("sandbox.setup_network")? == Some(true),
        volumes: table.list("volumes", volume)?,
    })
}

fn sandbox_path(setting: &Setting) -> Result<String> {
    let path = setting.word()?.trim_end_matches('/').to_owned();
    let is_plain = path.starts_with('/') && !path.contains(char::is_control) && !path.contains(':');
    is_plain.then_some(path).ok_or_else(|| setting.error("must be a folder in the sandbox, such as \"/workspace\""))
}

fn destination(setting: &Setting) -> Result<String> {
    let destination = setting.word()?;
    let is_plain = destination.chars().all(|letter| letter.is_ascii_alphanumeric() || "*.-_:/".contains(letter));
    is_plain.then_some(destination).ok_or_else(|| setting.error("must be one address, CIDR block or domain"))
}

fn volume(setting: &Setting) -> Result<Value> {
    let mut volume = json!({});
    for (name, member) in setting.members()? {
        match name {
            "name" => volume["name"] = member.word()?.into(),
            "mount_path" => volume["mountPath"] = sandbox_path(&member)?.into(),
            "sub_path" => volume["subPath"] = member.word()?.into(),
            "read_only" => volume["readOnly"] = member.flag()?.into(),
            "host" => volume["host"] = json!({ "path": member.word()? }),
            "pvc" => volume["pvc"] = json!({ "claimName": member.word()? }),
            "ossfs" => volume["ossfs"] = serde_json::to_value(member.table()?)?,
            _ => {
                let known = "name, mount_path, sub_path, read_only, host, pvc and ossfs";
                return Err(member.error(format!("is not a known key; the keys here are {known}")));
            }
        }
    }
    let count = |names: &[&str]| names.iter().filter(|name| volume.get(name).is_some()).count();
    if count(&["name", "mountPath"]) != 2 || count(&["host", "pvc", "ossfs"]) != 1 {
        return Err(setting.error("must have `name`, `mount_path` and one of `host`, `pvc` and `ossfs`"));
    }
    Ok(volume)
}
