//! OAuth for servers that the host connects to. rmcp implements the protocol; this module stores and uses the tokens.

mod authority;
mod bearer;
mod callback;
mod file;
mod issuer;
mod login;

use anyhow::{Result, bail};
use napbox_config::Config;
use napbox_mcp_config::{Location, ServerConfig};
use napbox_shared::mcp::{HttpEndpoint, Transport};
use reqwest::Url;

pub use bearer::Bearer;
use file::LoginFile;

/// The user's OAuth client settings and login for one server.
#[derive(Clone)]
pub struct Account {
    endpoint: HttpEndpoint,
    /// The URL without credentials and query, as it is sent to the authorization server.
    resource: Url,
    client: napbox_mcp_config::OAuthClient,
    file: LoginFile,
    login_command: String,
}

impl Account {
    /// Does no I/O. Fails for a server that cannot use OAuth.
    pub fn of(server: &ServerConfig, config: &Config) -> Result<Self> {
        let name = server.definition.name.as_str();
        let (Location::Host, Transport::Http { endpoint, launch: None }) =
            (server.location, &server.definition.transport)
        else {
            bail!("`{name}` has no login: that is for a `url` without a `command`, dialled from the host");
        };
        let mut resource = Url::parse(&endpoint.url)?;
        if !resource.username().is_empty()
            || resource.password().is_some()
            || endpoint.headers.keys().any(|name| name.eq_ignore_ascii_case("authorization"))
        {
            bail!("`{name}` has credentials in its `url` or `headers`; remove them in order to log in");
        }
        resource.set_query(None);
        resource.set_fragment(None);
        let flags = config.server_flags.iter().map(String::as_str);
        let mut words: Vec<_> = ["napbox", "mcp", "login"].into_iter().chain(flags).collect();
        if name.starts_with('-') {
            words.extend(["--", name]);
        } else {
            words.insert(3, name);
        }
        Ok(Self {
            endpoint: endpoint.clone(),
            resource,
            client: server.oauth.clone(),
            file: LoginFile::new(&config.state_dir, &endpoint.url),
            login_command: shlex::try_join(words)?,
        })
    }

    /// What to tell the user, if the server has asked for a login and has none.
    pub fn missing_login(&self) -> Option<String> {
        self.file.read().ok()??.grant.is_none().then(|| self.login_advice())
    }

    fn login_advice(&self) -> String {
        format!("it needs a login; ask the user to run `{}` on the host", self.login_command)
    }

    /// Deletes the tokens, and returns whether there were any.
    pub async fn log_out(&self) -> Result<bool> {
        if matches!(self.file.read(), Ok(None)) {
            return Ok(false);
        }
        let locked = self.file.lock().await?;
        let had_none = self.missing_login().is_some();
        self.pin_issuer()?;
        locked.remove()?;
        Ok(!had_none)
    }
}
