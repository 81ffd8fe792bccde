//! Takes the secrets out of a definition that goes into the sandbox, and leaves placeholders for the host's proxy to swap.

use std::collections::BTreeMap;
use std::path::Path;

use napbox_shared::mcp::{Launch, ServerDefinition, Transport};
use napbox_shared::sha256_hex;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::secrets::{DELIMITER, Secret, edit_texts, is_secret_name};

/// Every placeholder starts so.
pub const PLACEHOLDER_PREFIX: &str = "napbox_placeholder_";
/// A shorter value would be found in unrelated text.
const MIN_SEARCHED_BYTES: usize = 4;
/// Enough for `--header=Authorization: x`.
const MAX_DEPTH: usize = 2;
/// A name that ends in one of these is a setting about a secret, such as `TOKEN_FILE`.
#[rustfmt::skip]
const SETTING_WORDS: &[&str] = &[
    "dir", "enabled", "endpoint", "file", "header", "host", "id", "limit", "method", "mode", "name", "path", "port",
    "prefix", "provider", "scope", "scopes", "sock", "timeout", "type", "uri", "url", "user", "username",
];
const SWITCHES: &[&str] = &["", "true", "false", "yes", "no", "on", "off", "none", "null"];
/// These are signed with, or sent in a body or outside HTTP.
#[rustfmt::skip]
const UNSWAPPABLE_WORDS: &[&str] = &[
    "password", "passwd", "passphrase", "private", "signing", "encryption", "secret_access_key", "client_secret",
    "refresh_token",
];

/// What the sandbox holds in place of one secret.
#[derive(Clone, PartialEq)]
pub struct Placeholder {
    /// The secret's name, such as `GITHUB_TOKEN`.
    pub name: String,
    pub text: String,
    pub secret: Secret,
}

impl Placeholder {
    /// The text is the same at every wake, so that files which hold it keep working. It says nothing about the value.
    pub fn new(owner: &str, name: &str, secret: Secret) -> Self {
        let digest = sha256_hex(serde_json::json!([owner, name]).to_string());
        Self { name: name.into(), text: format!("{PLACEHOLDER_PREFIX}{}", &digest[..20]), secret }
    }

    /// An entry in JSON, with a reference to a workspace's secret wherever it spells this one out.
    pub fn remove_from(&self, entry: &str) -> String {
        let (Ok(value), Ok(mut json)) = (self.secret.value(&BTreeMap::new()), serde_json::from_str::<Value>(entry))
        else {
            return entry.into();
        };
        let reference = format!("${{secret:{}}}", self.name.replace(|it: char| !it.is_ascii_alphanumeric(), "_"));
        let (mut pending, mut is_changed) = (vec![&mut json], false);
        while let Some(next) = pending.pop() {
            match next {
                Value::String(text) if occurs(text, &value) => {
                    (*text, is_changed) = (text.replace(&value, &reference), true)
                }
                Value::String(text) if occurs(&percent_decode_str(text).decode_utf8_lossy(), &value) => {
                    (*text, is_changed) =
                        (percent_decode_str(text).decode_utf8_lossy().replace(&value, &reference), true);
                }
                Value::Array(items) => pending.extend(items),
                Value::Object(members) => pending.extend(members.values_mut()),
                _ => {}
            }
        }
        if is_changed { json.to_string() } else { entry.into() }
    }

    /// A guess from its name that it is not sent in a header or a query.
    pub fn looks_unswappable(&self) -> bool {
        let name = self.name.to_ascii_lowercase().replace('-', "_");
        UNSWAPPABLE_WORDS.iter().any(|word| name.contains(word))
    }
}

/// Whether a variable, header or flag of this name gets a placeholder.
pub fn names_a_secret(name: &str) -> bool {
    let last = name.rsplit(|letter: char| !letter.is_ascii_alphanumeric()).next().unwrap_or_default();
    is_secret_name(name) && !SETTING_WORDS.iter().any(|word| last.eq_ignore_ascii_case(word))
}

pub fn holds_placeholder(launch: &Launch) -> bool {
    launch.args.iter().chain(launch.env.values()).any(|text| text.contains(PLACEHOLDER_PREFIX))
}

/// `variables` are those of the host that the entry has read. The error continues the entry's name.
pub(crate) fn put_in(
    definition: &mut ServerDefinition,
    variables: &BTreeMap<String, String>,
) -> Result<Vec<Placeholder>, String> {
    let mut found = Found { server: definition.name.to_string(), placeholders: Vec::new() };
    let secrets = variables.iter().map(|(name, value)| (name, value.trim()));
    let mut secrets: Vec<_> = secrets.filter(|(name, value)| names_a_secret(name) && !is_setting(value)).collect();
    // One may be part of another.
    secrets.sort_by_key(|(_, value)| std::cmp::Reverse(value.len()));
    if let Some(Launch { command, cwd, .. }) = definition.launch()
        && let Some((name, _)) =
            secrets.iter().find(|(_, value)| cwd.iter().chain([command]).any(|it| occurs(it, value)))
    {
        return Err(format!("has {name} in its `command` or `cwd`; put it in args or env"));
    }
    edit_texts(&mut definition.transport, |text, _| {
        let fill = |(index, piece): (usize, &str)| match index % 2 {
            1 => found.add(piece, Secret::of_the_workspace(piece)),
            _ => secrets.iter().fold(piece.to_owned(), |piece, (name, value)| match occurs(&piece, value) {
                true => piece.replace(value, &found.add(name, Secret::known(value))),
                false => piece,
            }),
        };
        *text = text.split(DELIMITER).enumerate().map(fill).collect();
    });

    let launch = match &mut definition.transport {
        Transport::Stdio(launch) => Some(launch),
        Transport::Http { endpoint, launch } => {
            found.replace_in("url", &mut endpoint.url);
            endpoint.headers.iter_mut().for_each(|(name, value)| found.replace_in(name, value));
            launch.as_mut()
        }
    };
    if let Some(launch) = launch {
        launch.env.iter_mut().for_each(|(name, value)| found.replace_in(name, value));
        let mut flag = String::new();
        for argument in &mut launch.args {
            let is_flag = argument.starts_with('-');
            found.replace_in(if is_flag { "" } else { &flag }, argument);
            let takes_value = is_flag && !argument.contains('=') && !argument.starts_with("--no-");
            flag = if takes_value { argument.clone() } else { String::new() };
        }
    }
    Ok(found.placeholders)
}

fn occurs(text: &str, value: &str) -> bool {
    if value.len() < MIN_SEARCHED_BYTES { text == value } else { text.contains(value) }
}

struct Found {
    server: String,
    placeholders: Vec<Placeholder>,
}

impl Found {
    /// Equal values get one placeholder, so that a server and the header that it checks still agree.
    fn add(&mut self, name: &str, secret: Secret) -> String {
        if let Some(known) = self.placeholders.iter().find(|known| known.secret == secret) {
            return known.text.clone();
        }
        let mut names = std::iter::once(name.to_owned()).chain((2..).map(|number| format!("{name}_{number}")));
        let name = names.find(|name| self.placeholders.iter().all(|known| known.name != *name)).unwrap_or_default();
        let placeholder = Placeholder::new(&self.server, &name, secret);
        self.placeholders.push_mut(placeholder).text.clone()
    }

    /// `text` is the value of the variable, header or flag `label`.
    fn replace_in(&mut self, label: &str, text: &mut String) {
        let original = text.clone();
        let is_url = original.contains("://") && !names_a_secret(label);
        for (name, written) in written_secrets(label, &original, 0) {
            if let Some(start) = text.rfind(&written).filter(|_| !written.contains(PLACEHOLDER_PREFIX)) {
                let value = if is_url { percent_decode_str(&written).decode_utf8_lossy() } else { (&written).into() };
                text.replace_range(start..start + written.len(), &self.add(&name, Secret::known(&value)));
            }
        }
    }
}

/// The parts of `text` that are labelled as secrets, each with a name for it.
fn written_secrets(label: &str, text: &str, depth: usize) -> Vec<(String, String)> {
    let (label, text) = (label.trim_start_matches('-'), text.trim());
    let one = |value: &str| {
        let name = if label.is_empty() { "token" } else { label };
        Vec::from_iter((!is_setting(value)).then(|| (name.to_owned(), value.to_owned())))
    };
    match text.split_once(' ') {
        Some((scheme, value)) if scheme.eq_ignore_ascii_case("bearer") => return one(value.trim()),
        Some((_, value)) if label.eq_ignore_ascii_case("authorization") => return one(value.trim()),
        _ if names_a_secret(label) => return one(text),
        _ => {}
    }
    if let Ok(members) = serde_json::from_str::<serde_json::Map<_, _>>(text) {
        let texts = members.iter().filter_map(|(name, value)| Some((name, value.as_str()?)));
        return texts.flat_map(|(name, value)| written_secrets(name, value, depth + 1)).collect();
    }
    match text.split_once(['=', ':']) {
        Some((_, rest)) if rest.starts_with("//") => {
            let (address, query) = rest[2..].split_once('?').unwrap_or((&rest[2..], ""));
            let login = address.split('/').next().and_then(|authority| authority.rsplit_once('@')?.0.split_once(':'));
            let password = login.filter(|(_, password)| !password.is_empty());
            let password = password.map(|(_, it)| (format!("{label}_password").trim_matches('_').into(), it.into()));
            let parameters = query.split('&').filter_map(|pair| pair.split_once('='));
            let parameters = parameters.filter(|(name, value)| names_a_secret(name) && !is_setting(value));
            password.into_iter().chain(parameters.map(|(name, value)| (name.into(), value.into()))).collect()
        }
        // `--token=x`, `TOKEN=x` or `Authorization: x`.
        Some((name, value)) if depth < MAX_DEPTH && !name.contains([' ', '/', '\n']) => {
            written_secrets(name, value, depth + 1)
        }
        _ => Vec::new(),
    }
}

/// A switch, a small number or a path, whatever its name says.
fn is_setting(value: &str) -> bool {
    // A key in base64 may start with a slash, but has no dot.
    let is_path = ["/", "./", "../", "~/"].iter().any(|start| value.starts_with(start))
        && (value.contains('.') || Path::new(value).exists());
    is_path || value.parse::<u16>().is_ok() || SWITCHES.iter().any(|word| value.eq_ignore_ascii_case(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labelled_secrets_are_found_and_settings_are_left() {
        for (label, text, expected) in [
            ("API_KEY", "abc", "API_KEY=abc"),
            ("--token", "abc", "token=abc"),
            ("", "--api-key=abc=", "api-key=abc="),
            ("--header", "Authorization: token abc", "Authorization=abc"),
            ("AUTH_HEADER", "Bearer abc", "AUTH_HEADER=abc"),
            ("HEADERS", r#"{"Authorization": "Bearer abc", "Version": "1"}"#, "Authorization=abc"),
            ("DB_URL", "postgres://me:p%40w@db/x?sslmode=on", "DB_URL_password=p%40w"),
            ("", "--url=https://example.com/?a=b&api_key=abc", "api_key=abc"),
            ("TOKEN_FILE", "abc", ""),
            ("AUTH_URL", "https://example.com/", ""),
            ("GOOGLE_APPLICATION_CREDENTIALS", "/keys/account.json", ""),
            ("USE_AUTH", "True", ""),
            ("MAX_TOKEN", "4000", ""),
            ("", "@scope/server:latest", ""),
        ] {
            let found = written_secrets(label, text, 0).into_iter().map(|(name, value)| format!("{name}={value}"));
            assert_eq!(found.collect::<String>(), expected, "{label} {text}");
        }
    }
}
