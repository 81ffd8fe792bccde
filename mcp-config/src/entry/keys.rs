//! The keys of an entry, in every tool's spelling. napbox's own comes first.

use std::cell::OnceCell;
use std::time::Duration;

use super::Dialect;
use crate::document::{Field, Invalid, Table};

pub const URL_KEYS: &[&str] = &["url", "serverUrl", "httpUrl"];

const SECOND: Duration = Duration::from_secs(1);
const MILLISECOND: Duration = Duration::from_millis(1);

/// An entry's fields, found but not yet checked.
pub struct Keys<'a> {
    pub kind: Option<Field<'a>>,
    pub command: Option<Field<'a>>,
    /// Whether `command` names a file. Each reading of the entry must agree, or its review would be of another.
    pub is_command_a_path: OnceCell<bool>,
    pub args: Option<Field<'a>>,
    pub env: Option<Field<'a>>,
    pub env_file: Option<Field<'a>>,
    pub env_vars: Option<Field<'a>>,
    pub cwd: Option<Field<'a>>,
    pub url: Option<Field<'a>>,
    pub headers: Option<Field<'a>>,
    pub env_headers: Option<Field<'a>>,
    pub bearer_variable: Option<Field<'a>>,
    pub headers_helper: Option<Field<'a>>,
    pub oauth_resource: Option<Field<'a>>,
    pub enabled: Option<Field<'a>>,
    pub disabled: Option<Field<'a>>,
    pub location: Option<Field<'a>>,
    pub reveal_secrets: Option<Field<'a>>,
    pub prefix: Option<Field<'a>>,
    pub discovery: Option<Field<'a>>,
    pub enabled_tools: Option<Field<'a>>,
    pub disabled_tools: Option<Field<'a>>,
    pub startup_timeout: Option<Timeout<'a>>,
    pub call_timeout: Option<Timeout<'a>>,
    pub client_id: Option<Field<'a>>,
    pub client_secret: Option<Field<'a>>,
    pub issuer: Option<Field<'a>>,
    pub scopes: Option<Field<'a>>,
    pub callback_port: Option<Field<'a>>,
    /// Unknown keys, each with the key that it may be a typo of.
    pub unknown: Vec<(Field<'a>, Option<&'static str>)>,
}

impl<'a> Keys<'a> {
    pub fn find(entry: &Field<'a>, dialect: Dialect) -> Result<Self, Invalid> {
        let mut table = Table::new(entry)?;
        // AgentScope keeps the transport in a table of its own, whose `timeout` is for connecting.
        let mut connect_timeout = None;
        if let Some(inner) = table.take(&["mcp_config"]) {
            let mut inner = Table::new(&inner)?;
            connect_timeout = Timeout::take(&mut inner, &["timeout"], Some(SECOND));
            table.absorb(inner);
        }
        // Zed once kept the command's `path`, `args` and `env` in a table.
        let mut command = table.take(&["command"]);
        if let Some(mut inner) = command.as_ref().and_then(|command| Table::new(command).ok()) {
            command = inner.take(&["path"]).or(command);
            table.absorb(inner);
        }
        let oauth = table.take(&["oauth", "auth"]).filter(|oauth| oauth.word().is_err());
        let mut oauth = oauth.as_ref().map(Table::new).transpose()?.unwrap_or_default();
        let is_cline = ["autoApprove", "alwaysAllow", "transportType"].iter().any(|key| entry.get(key).is_some());
        let usual_unit = (is_cline || dialect != Dialect::Common).then_some(SECOND);
        Ok(Self {
            kind: table.take(&["type", "transport", "transportType"]),
            command: command.filter(is_filled),
            is_command_a_path: OnceCell::new(),
            args: table.take(&["args"]),
            env: table.take(&["env", "environment"]),
            env_file: table.take(&["env_file"]),
            env_vars: table.take(&["env_vars"]),
            cwd: table.take(&["cwd"]),
            url: table.take(URL_KEYS).filter(is_filled),
            headers: table.take(&["headers", "http_headers"]),
            env_headers: table.take(&["env_http_headers"]),
            bearer_variable: table.take(&["bearer_token_env_var"]),
            headers_helper: table.take(&["headersHelper", "http_headers_helper"]),
            oauth_resource: table.take(&["oauth_resource"]),
            enabled: table.take(&["enabled"]),
            disabled: table.take(&["disabled"]),
            location: table.take(&["location"]),
            reveal_secrets: table.take(&["reveal_secrets"]),
            prefix: table.take(&["prefix"]),
            discovery: table.take(&["discovery"]),
            // `tools` is a filter only as a list of names; Codex keeps each tool's settings under it.
            enabled_tools: table.take(&["enabled_tools", "enable_tools", "includeTools", "allowedTools"]).or(table
                .take(&["tools"])
                .filter(|tools| tools.items().is_ok_and(|items| items.iter().all(|item| item.text().is_ok())))),
            disabled_tools: table.take(&["disabled_tools", "disable_tools", "excludeTools"]),
            startup_timeout: Timeout::take(&mut table, &["startup_timeout"], usual_unit)
                .or(Timeout::take(&mut table, &["startup_timeout_sec"], Some(SECOND)))
                .or(Timeout::take(&mut table, &["startup_timeout_ms"], Some(MILLISECOND)))
                .or(connect_timeout),
            call_timeout: Timeout::take(&mut table, &["timeout"], usual_unit).or(Timeout::take(
                &mut table,
                &["tool_timeout_sec", "execution_timeout"],
                Some(SECOND),
            )),
            client_id: oauth.take(&["client_id"]),
            client_secret: oauth.take(&["client_secret"]),
            issuer: oauth.take(&["issuer"]),
            scopes: oauth.take(&["scopes", "scope"]).or(table.take(&["scopes"])),
            callback_port: oauth.take(&["callback_port"]),
            unknown: table.unknown().chain(oauth.unknown()).collect(),
        })
    }
}

/// Settings forms also save fields that were left blank.
fn is_filled(field: &Field) -> bool {
    !field.text().is_ok_and(|text| text.trim().is_empty())
}

/// A length of time, and the unit that a bare number has under its key.
pub struct Timeout<'a> {
    field: Field<'a>,
    unit: Option<Duration>,
}

impl<'a> Timeout<'a> {
    fn take(table: &mut Table<'a>, names: &[&'static str], unit: Option<Duration>) -> Option<Self> {
        table.take(names).map(|field| Self { field, unit })
    }

    /// Zero means that none is set. Tools disagree on the unit of `timeout`, but not on what is a sensible wait.
    pub fn read(&self) -> Result<Option<Duration>, Invalid> {
        let unit_of = |number| self.unit.unwrap_or(if number < 1000.0 { SECOND } else { MILLISECOND });
        Ok(Some(self.field.duration(unit_of)?).filter(|duration| !duration.is_zero()))
    }
}
