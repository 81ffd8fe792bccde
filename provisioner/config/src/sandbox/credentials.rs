//! The `[credentials]` table: keys that the sandbox can use and never holds.

use std::collections::BTreeMap;

use anyhow::Result;
use napbox_mcp_config::{Placeholder, Secret, is_variable_name};

use crate::{AllowList, SandboxConfig, Setting, Sources};

/// Whether a key or a workspace may set this variable in the sandbox. `PATH` and `NAPBOX_*` are napbox's own.
pub fn is_settable_variable(name: &str) -> bool {
    is_variable_name(name) && name != "PATH" && !name.starts_with("NAPBOX_")
}

#[derive(Clone)]
pub struct Credential {
    /// Its name is that of the sandbox's variable.
    pub placeholder: Placeholder,
    /// Why it has no value. The user's own shell, where requests are answered, often lacks the client's variables.
    pub fault: Option<String>,
    pub hosts: AllowList,
}

/// `sandbox` has its other settings.
pub fn read_for(sources: &Sources, sandbox: &SandboxConfig) -> Result<Vec<Credential>> {
    read(sources, Some(sandbox), || sources.file().is_some_and(|file| sandbox.can_read(file)))
}

/// For a file that is not approved yet, whose errors must say nothing about the host's variables.
pub fn check(unreviewed: &Sources, is_file_readable: bool) -> Result<()> {
    read(unreviewed, None, || is_file_readable).map(drop)
}

fn read(
    sources: &Sources,
    sandbox: Option<&SandboxConfig>,
    is_file_readable: impl Fn() -> bool,
) -> Result<Vec<Credential>> {
    let members = sources.read("credentials", Setting::members)?.unwrap_or_default();
    let read_one = |(name, table): (&str, Setting)| {
        if !is_settable_variable(name) {
            return Err(
                table.error("needs the name of a variable, such as API_TOKEN; PATH and NAPBOX_* are napbox's own")
            );
        }
        if sandbox.is_some_and(|sandbox| sandbox.env.contains_key(name)) {
            return Err(
                table.error(format!("is also in `sandbox.env`, where the agent can read it; remove {name} there"))
            );
        }
        let mut members = BTreeMap::from_iter(table.members()?);
        let (value, hosts) = (members.remove("value"), members.remove("hosts"));
        if let Some(unknown) = members.values().next() {
            return Err(unknown.error("is not a known key; a credential has `value` and `hosts`"));
        }
        let value = value.ok_or_else(|| table.error(format!("needs a `value`, such as \"${{{name}}}\"")))?;
        let written = value.field.word()?;
        if !written.contains("${") && is_file_readable() {
            return Err(value.error(format!("stands in a file that the sandbox can read; use \"${{{name}}}\"")));
        }
        let is_unset = |name: &String| !sources.surroundings.environment.contains_key(name);
        let (secret, fault) = match value.variables.secret_text(&value.field) {
            Ok(secret) => (secret, None),
            Err(fault) if sandbox.is_none() || value.variables.names_in(written).iter().any(is_unset) => {
                (Secret::known(""), Some(fault.to_string()))
            }
            Err(fault) => return Err(fault.into()),
        };
        let hosts = hosts.iter().map(Setting::items).next().transpose()?.unwrap_or_default();
        if hosts.is_empty() {
            return Err(table.error("needs `hosts`, such as [\"api.example.com\"]: those that may be sent its value"));
        }
        let rule = |host: &Setting| match host.word()?.as_str() {
            "*" => Err(host.error("would let the agent send the value anywhere; name each host")),
            word => word.parse().map_err(|fault: &str| host.error(fault)),
        };
        let is_read = |host: &&Setting| sandbox.is_some() || !host.field.word().is_ok_and(|word| word.contains("${"));
        let hosts = AllowList(hosts.iter().filter(is_read).map(rule).collect::<Result<_>>()?);
        Ok(Credential { placeholder: Placeholder::new("", name, secret), fault, hosts })
    };
    members.into_iter().map(read_one).collect()
}
