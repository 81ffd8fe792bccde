//! What an entry uses of the host, with its variables left unexpanded.

use std::collections::BTreeSet;

use napbox_shared::mcp::{Launch, ToolFilter, Transport};
use napbox_shared::sha256_hex;

use crate::{EnvFile, EnvFilePath, OAuthClient, is_secret_name, secrets};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    Sandbox,
    /// On the host, where calling it wakes nothing.
    Host,
}

/// The use that one entry makes of the host. No value of a host's variable is in it.
#[derive(Clone)]
pub struct HostUse {
    /// What it starts on the host, in words.
    pub program: Option<String>,
    /// What the host dials for it, without a password.
    pub address: Option<String>,
    /// A hash of all that decides what the host starts and sends. `None` for a server in the sandbox.
    pub digest: Option<String>,
    /// The host's variables that it reads.
    pub variables: BTreeSet<String>,
    /// The workspace's secrets that it reads.
    pub secrets: BTreeSet<String>,
    /// The file that it reads variables from.
    pub env_file: Option<EnvFilePath>,
    pub tools: ToolFilter,
    /// Whether it brings the values of its secrets into the sandbox, rather than placeholders.
    pub reveals_secrets: bool,
}

impl HostUse {
    /// The variables in `transport` and `oauth` must be unexpanded.
    pub(crate) fn new(
        (transport, oauth): (&Transport, &OAuthClient),
        location: Location,
        variables: BTreeSet<String>,
        env_file: Option<&EnvFile>,
        tools: ToolFilter,
    ) -> Self {
        let on_host = Some(transport).filter(|_| location == Location::Host);
        let (launch, endpoint) = match on_host {
            Some(Transport::Stdio(launch)) => (Some(launch), None),
            Some(Transport::Http { endpoint, launch }) => (launch.as_ref(), Some(endpoint)),
            None => (None, None),
        };
        let client = (&oauth.client_id, &oauth.client_secret, &oauth.issuer, &oauth.scopes);
        let login = oauth.issuer.as_ref().map(|issuer| format!(" and its login at {}", describe_url(issuer)));
        Self {
            program: launch.map(describe_launch),
            address: endpoint.map(|endpoint| describe_url(&endpoint.url) + login.as_deref().unwrap_or_default()),
            digest: on_host.map(|transport| sha256_hex(serde_json::json!([transport, client]).to_string())),
            variables,
            secrets: secrets::names_in(transport),
            env_file: env_file.map(|file| file.path.clone()),
            tools,
            reveals_secrets: false,
        }
    }
}

/// The launch as a shell command. A secret is masked only if it is too simple to hide a command.
fn describe_launch(launch: &Launch) -> String {
    let masked = |name: &str, value: &str| {
        let is_plain = value.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-+=".contains(letter));
        if is_secret_name(name) && is_plain { "***".into() } else { quoted(value) }
    };
    let mut words: Vec<_> =
        launch.env.iter().map(|(name, value)| format!("{}={}", quoted(name), masked(name, value))).collect();
    words.push(quoted(&launch.command));
    let mut flag = "";
    for argument in &launch.args {
        words.push(match argument.split_once('=').filter(|(name, _)| name.starts_with("--")) {
            Some((name, value)) => format!("{}={}", quoted(name), masked(name, value)),
            None if argument.starts_with('-') => quoted(argument),
            None => masked(flag, argument),
        });
        flag = if argument.starts_with("--") && !argument.contains('=') { argument } else { "" };
    }
    format!("`{}` in {}", words.join(" "), launch.cwd.as_deref().unwrap_or("."))
}

fn quoted(word: &str) -> String {
    let word = secrets::spelled_out(word);
    shlex::try_quote(&word).map_or_else(|_| word.clone(), Into::into)
}

/// Omits the user and the query, which may hold keys. Variables used there are listed separately.
fn describe_url(url: &str) -> String {
    let url = secrets::spelled_out(url);
    let Some((scheme, rest)) = url.split_once("://").filter(|_| !url.contains(":-")) else { return url };
    let (authority, path) = rest.split_at(rest.find(['/', '\\', '?', '#']).unwrap_or(rest.len()));
    let host = authority.rsplit('@').next().unwrap_or(authority);
    format!("{scheme}://{host}{}", path.split(['?', '#']).next().unwrap_or_default())
}
