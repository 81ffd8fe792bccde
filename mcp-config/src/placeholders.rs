//! Takes the secrets out of a definition that goes into the sandbox, and leaves placeholders for the host's proxy to swap.

use std::collections::BTreeMap;

use napbox_shared::mcp::{Launch, ServerDefinition, Transport};
use napbox_shared::sha256_hex;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::secrets::{DELIMITER, Secret, edit_texts};
use crate::written_secrets::{self, Written, gets_placeholder, is_setting, looks_random};

/// Every placeholder starts so.
pub const PLACEHOLDER_PREFIX: &str = "napbox_placeholder_";
/// A shorter value would be found in unrelated text.
const MIN_SEARCHED_BYTES: usize = 4;
/// A value of this length is a copy of the secret if it stands elsewhere too.
const MIN_COPY_BYTES: usize = 12;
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
        let quoted = Value::from(value.as_str()).to_string();
        let in_json = &quoted[1..quoted.len() - 1];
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
                Value::String(text) if occurs(text, in_json) => {
                    (*text, is_changed) = (text.replace(in_json, &reference), true)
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
    let mut secrets: Vec<_> = secrets.filter(|(name, value)| gets_placeholder(name) && !is_setting(value)).collect();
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
    for placeholder in &found.placeholders {
        if let Some(value) = placeholder.secret.value(&BTreeMap::new()).ok().filter(|it| it.len() >= MIN_COPY_BYTES) {
            edit_texts(&mut definition.transport, |text, _| {
                if *text == value || looks_random(&value) && !is_setting(text) {
                    *text = text.replace(&value, &placeholder.text);
                }
            });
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
        let mut found = written_secrets::find(label, &original);
        found.retain(|written| !written.place.contains(PLACEHOLDER_PREFIX));
        found.sort_by_key(|written| std::cmp::Reverse(written.place.as_ptr()));
        for Written { name, place, value } in found {
            let start = place.as_ptr().addr() - original.as_ptr().addr();
            text.replace_range(start..start + place.len(), &self.add(&name, Secret::known(&value)));
        }
    }
}
