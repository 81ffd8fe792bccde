//! Reads one entry.

mod keys;
mod transport;

use std::cell::RefCell;
use std::collections::BTreeMap;

use napbox_shared::ServerName;
use napbox_shared::mcp::{ServerDefinition, ToolFilter};

use crate::document::{Field, Invalid};
use crate::{
    Discovery, EnvFile, Expansion, HostUse, Location, OAuthClient, Placeholder, ServerConfig, ServerEntry, Variables,
    env_file, fingerprint, placeholders, secrets,
};
pub use keys::{Keys, URL_KEYS};
use transport::TransportReader;

/// Whose file an entry is in, where that changes its meaning.
#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Napbox,
    AgentScope,
    /// Claude, Cursor, VS Code, Codex and the many that copy them.
    Common,
}

pub struct EntryReader<'a> {
    dialect: Dialect,
    variables: Variables<'a>,
    without_secrets: Variables<'a>,
    /// What the entries so far ask of the host.
    pub host_use: Vec<(ServerName, HostUse)>,
}

impl<'a> EntryReader<'a> {
    pub fn new(dialect: Dialect, variables: Variables<'a>) -> Self {
        let mut without_secrets = Variables { takes_secrets: true, ..variables.clone() };
        if variables.expansion == Expansion::On {
            without_secrets.expansion = Expansion::WithoutSecrets;
        }
        Self { dialect, variables, without_secrets, host_use: Vec::new() }
    }

    /// Fails only for an unknown key in napbox's own file. Any other fault disables the entry.
    pub fn read(&mut self, name: &str, entry: &Field) -> Result<ServerEntry, Invalid> {
        let keys = match Keys::find(entry, self.dialect) {
            Ok(keys) => keys,
            Err(fault) => return Ok(disabled(name, &fault)),
        };
        for (field, meant) in &keys.unknown {
            match meant {
                Some(meant) if self.dialect == Dialect::Napbox => {
                    return Err(field.invalid(format!("is not a known key; did you mean `{meant}`?")));
                }
                None if self.dialect == Dialect::Napbox => {
                    return Err(field.invalid(
                        "is not a known key; a server has command, args, env, cwd, url, headers, location, prefix, \
                         discovery, enabled_tools, disabled_tools, startup_timeout, timeout, reveal_secrets and oauth",
                    ));
                }
                Some(meant) => tracing::warn!("{}", field.invalid(format!("is ignored; did you mean `{meant}`?"))),
                None => {}
            }
        }
        let mut read = || {
            let server_name = usable_name(name, entry, &keys)?;
            let env_file = optional(&keys.env_file, |field| self.env_file(field))?;
            // Recorded first, so that no entry is usable without its host use being known.
            self.host_use.push((server_name, self.host_use_of(entry, &keys, env_file.as_ref())?));
            self.server(name, entry, &keys, &env_file.map(|file| file.variables).unwrap_or_default())
        };
        Ok(match read() {
            Ok(server) => ServerEntry::Usable(Box::new(server)),
            Err(fault) => disabled(name, &fault),
        })
    }

    /// An agent may have written the entry, and reads the error. So that shows the value of no variable.
    fn env_file(&self, field: &Field) -> Result<EnvFile, Invalid> {
        let written = field.text()?;
        let named = RefCell::default();
        Variables { named: Some(&named), ..self.variables.clone() }.path(field, written)?;
        env_file::read(&self.variables.path(field, written)?).map_err(|fault| match named.borrow().is_empty() {
            true => field.invalid(format!("cannot be used: {fault}")),
            false => field.invalid(format!("cannot be used: {written} is no readable file of NAME=value lines")),
        })
    }

    fn host_use_of(&self, entry: &Field, keys: &Keys, env_file: Option<&EnvFile>) -> Result<HostUse, Invalid> {
        let named = RefCell::default();
        let variables = &Variables { takes_secrets: true, named: Some(&named), ..self.variables.clone() };
        let location = self.location(keys)?;
        let from_env_file = &env_file.map(|file| file.variables.clone()).unwrap_or_default();
        let transport =
            TransportReader { entry, keys, dialect: self.dialect, location, variables, from_env_file }.read()?;
        let oauth = oauth_client(keys, variables)?;
        optional(&keys.env_file, |field| variables.path(field, field.text()?))?;
        let host_use = HostUse::new((&transport, &oauth), location, named.take(), env_file, tool_filter(keys)?);
        Ok(HostUse { reveals_secrets: location == Location::Sandbox && reveals_secrets(keys)?, ..host_use })
    }

    fn location(&self, keys: &Keys) -> Result<Location, Invalid> {
        let usual = if keys.command.is_some() { Location::Sandbox } else { Location::Host };
        let locations = [("sandbox", Location::Sandbox), ("host", Location::Host)];
        let written = optional(&keys.location, |field| field.choice(&locations))?;
        Ok(self.variables.surroundings.fixed_location.or(written).unwrap_or(usual))
    }

    pub fn server(
        &self,
        name: &str,
        entry: &Field,
        keys: &Keys,
        from_env_file: &BTreeMap<String, String>,
    ) -> Result<ServerConfig, Invalid> {
        let name = usable_name(name, entry, keys)?;
        let location = self.location(keys)?;
        let discoveries = [("once", Discovery::Once), ("deferred", Discovery::Deferred)];
        let port = |field: &Field| {
            self.variables.text(field)?.parse().map_err(|_| field.invalid("must be a port, up to 65535"))
        };
        let variables = &Variables { takes_secrets: true, ..self.variables.clone() };
        let reader = TransportReader { entry, keys, dialect: self.dialect, location, variables, from_env_file };
        let mut definition = ServerDefinition {
            prefix: optional(&keys.prefix, Field::text)?.unwrap_or(name.as_str()).to_owned(),
            name,
            transport: reader.read_and_check()?,
            tools: tool_filter(keys)?,
            startup_timeout: optional(&keys.startup_timeout, |timeout| timeout.read())?
                .flatten()
                .unwrap_or(ServerDefinition::DEFAULT_STARTUP_TIMEOUT),
            call_timeout: optional(&keys.call_timeout, |timeout| timeout.read())?.flatten(),
            secrets: Default::default(),
        };
        let public_transport = TransportReader { variables: &self.without_secrets, ..reader }.read()?;
        let secret_names = secrets::names_in(&definition.transport);
        // What an agent wrote is no secret from it.
        let is_trusted = self.variables.expansion != Expansion::Untrusted;
        let conceals = !reveals_secrets(keys)? && location == Location::Sandbox && is_trusted;
        Ok(ServerConfig {
            fingerprint: fingerprint::of(&definition, public_transport, location),
            secret_names,
            placeholders: if conceals { conceal(&mut definition, reader)? } else { Vec::new() },
            definition: definition.into(),
            location,
            discovery: optional(&keys.discovery, |field| field.choice(&discoveries))?.unwrap_or(Discovery::Once),
            oauth: OAuthClient {
                callback_port: optional(&keys.callback_port, port)?,
                ..oauth_client(keys, &self.variables)?
            },
        })
    }
}

fn reveals_secrets(keys: &Keys) -> Result<bool, Invalid> {
    Ok(optional(&keys.reveal_secrets, Field::flag)?.unwrap_or(false))
}

/// Puts placeholders in place of the secrets in `definition`, which `reader` has read.
fn conceal(definition: &mut ServerDefinition, reader: TransportReader) -> Result<Vec<Placeholder>, Invalid> {
    let named = RefCell::default();
    TransportReader { variables: &Variables { named: Some(&named), ..reader.variables.clone() }, ..reader }.read()?;
    let environment = &reader.variables.surroundings.environment;
    let variables = named.take().into_iter().filter_map(|name| Some((name.clone(), environment.get(&name)?.clone())));
    placeholders::put_in(definition, &variables.collect()).map_err(|fault| reader.entry.invalid(fault))
}

/// Fails for an entry that is turned off.
fn usable_name(name: &str, entry: &Field, keys: &Keys) -> Result<ServerName, Invalid> {
    for (switch, off) in [(&keys.enabled, false), (&keys.disabled, true)] {
        if let Some(switch) = switch
            && switch.flag()? == off
        {
            return Err(switch.invalid("turns this server off"));
        }
    }
    name.parse().map_err(|error| entry.invalid(format!("needs a name: {error}")))
}

fn tool_filter(keys: &Keys) -> Result<ToolFilter, Invalid> {
    Ok(ToolFilter {
        enabled: optional(&keys.enabled_tools, names)?,
        disabled: optional(&keys.disabled_tools, names)?.unwrap_or_default(),
    })
}

/// Without its port.
fn oauth_client(keys: &Keys, variables: &Variables) -> Result<OAuthClient, Invalid> {
    let text = |field: &Field| variables.text(field);
    Ok(OAuthClient {
        client_id: optional(&keys.client_id, text)?,
        client_secret: optional(&keys.client_secret, text)?,
        issuer: optional(&keys.issuer, text)?,
        scopes: optional(&keys.scopes, names)?.unwrap_or_default(),
        callback_port: None,
    })
}

/// An invalid name is shortened and escaped, so that it can still label the error.
pub fn disabled(name: &str, fault: &Invalid) -> ServerEntry {
    let printable = || format!("{:?}", name.chars().take(12).collect::<String>()).parse();
    let name = name.parse().or_else(|_| printable()).expect("a short escaped string is a valid name");
    ServerEntry::Disabled { name, reason: fault.to_string() }
}

fn optional<'k, K, T>(
    key: &'k Option<K>,
    read: impl FnOnce(&'k K) -> Result<T, Invalid>,
) -> Result<Option<T>, Invalid> {
    key.as_ref().map(read).transpose()
}

/// A list of names, or one string of them with commas or spaces between.
fn names(field: &Field) -> Result<Vec<String>, Invalid> {
    if field.is_list() {
        return field.items()?.iter().map(|item| Ok(item.text()?.trim().to_owned())).collect();
    }
    let text = field.text().map_err(|_| field.invalid("must be a list of names in [brackets]"))?;
    Ok(text.split([',', ' ']).filter(|name| !name.is_empty()).map(str::to_owned).collect())
}
