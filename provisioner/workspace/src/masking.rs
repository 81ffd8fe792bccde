//! Truncates a call's arguments and masks their secrets, for the audit log and the history.

use std::cmp::Reverse;

use napbox_config::Config;
use napbox_mcp_config::is_secret_name;
use napbox_shared::json;
use napbox_shared::mcp::Transport;
use napbox_store::SettingsRecord;
use serde_json::Value;

use crate::ServerSet;

const MASK: &str = "***";
/// Masking a shorter value would garble the line, and make the value easy to guess.
const MIN_SECRET_BYTES: usize = 4;
const MAX_TEXT_BYTES: usize = 2000;
/// For longer arguments, only the size is recorded.
const MAX_ARGUMENTS_BYTES: usize = 1 << 20;
const MAX_SHOWN_BYTES: usize = 16 << 10;
const PAYLOADS: [&str; 6] = ["content", "stdin", "text", "html", "old_string", "new_string"];

/// The secrets that napbox knows of in one workspace, longest first, since one may be part of another.
pub struct Masker(Vec<String>);

impl Masker {
    pub fn new(config: &Config, settings: &SettingsRecord, server_set: &ServerSet) -> Self {
        let mut secrets: Vec<String> = settings.secrets.values().cloned().collect();
        let mut variables: Vec<(&String, &String)> = config.sandbox_variables().chain(&settings.env).collect();
        let of_servers = server_set.usable().flat_map(|server| &server.placeholders);
        let placeholders =
            of_servers.chain(config.sandbox.credentials.iter().map(|credential| &credential.placeholder));
        secrets.extend(placeholders.flat_map(|placeholder| placeholder.secret.value(&settings.secrets)));
        for server in server_set.usable() {
            variables.extend(server.definition.launch().into_iter().flat_map(|launch| &launch.env));
            if let Transport::Http { endpoint, .. } = &server.definition.transport {
                // Strip a scheme such as `Bearer`.
                secrets
                    .extend(endpoint.headers.values().filter_map(|value| value.rsplit(' ').next()).map(String::from));
            }
        }
        secrets.extend(variables.into_iter().filter(|(name, _)| is_secret_name(name)).map(|(_, value)| value.clone()));
        secrets.extend(std::env::var("NAPBOX_TOKEN"));
        secrets.retain(|secret| secret.len() >= MIN_SECRET_BYTES);
        secrets.sort_by_key(|secret| Reverse(secret.len()));
        Self(secrets)
    }

    pub fn arguments(&self, json: &str) -> Value {
        let parsed = Some(json).filter(|json| json.len() <= MAX_ARGUMENTS_BYTES).map(json::parse);
        match parsed.and_then(Result::ok).map(|arguments| self.value(arguments)) {
            Some(masked) if masked.to_string().len() <= MAX_SHOWN_BYTES => masked,
            _ => size_of(json),
        }
    }

    fn value(&self, value: Value) -> Value {
        let member = |(name, value): (String, Value)| {
            let masked = match value {
                _ if is_secret_name(&name) => MASK.into(),
                Value::String(text) if PAYLOADS.contains(&name.as_str()) => size_of(&text),
                other => self.value(other),
            };
            (self.text(&name), masked)
        };
        match value {
            Value::String(text) => self.text(&text).into(),
            Value::Array(items) => {
                let mut is_announced = false;
                let mask = |item: Value| {
                    let is_label = item
                        .as_str()
                        .is_some_and(|word| word.starts_with("--") && !word.contains('=') && is_secret_name(word));
                    if std::mem::replace(&mut is_announced, is_label) { MASK.into() } else { self.value(item) }
                };
                items.into_iter().map(mask).collect()
            }
            Value::Object(members) => Value::Object(members.into_iter().map(member).collect()),
            other => other,
        }
    }

    /// Truncates after masking, so that the cut cannot leave half a secret.
    pub fn text(&self, text: &str) -> String {
        let known = self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, MASK));
        let mut masked = without_labelled_secrets(&known);
        if masked.len() > MAX_TEXT_BYTES {
            masked.truncate(masked.floor_char_boundary(MAX_TEXT_BYTES));
            masked += &format!("… ({} bytes)", text.len());
        }
        masked
    }
}

/// The label need not come first, as in `--build-arg=TOKEN=x`.
fn end_of_secret_label(word: &str) -> Option<usize> {
    let mut end = 0;
    word.split_inclusive(['=', ':']).find_map(|part| {
        end += part.len();
        let name = part.strip_suffix(['=', ':']).filter(|name| !name.starts_with("//"))?;
        is_secret_name(name).then_some(end)
    })
}

fn size_of(text: &str) -> Value {
    format!("({} bytes)", text.len()).into()
}

/// Masks values labelled as secrets: `TOKEN=x`, `--password x`, `Api-Key: x`, `Bearer x`, `//user:x@host`.
fn without_labelled_secrets(text: &str) -> String {
    let is_break = |letter: char| letter.is_whitespace() || "\"'&?;,".contains(letter);
    let mut masked = String::new();
    let mut is_announced = false;
    let mut pieces = text.split_inclusive(is_break);
    while let Some(mut piece) = pieces.next() {
        let word = piece.trim_end_matches(is_break);
        let is_scheme = ["bearer", "basic", "token"].iter().any(|scheme| word.eq_ignore_ascii_case(scheme));
        if word.is_empty() || word == ":" || (is_scheme && (is_announced || word == "Bearer")) {
            is_announced |= is_scheme;
            masked += word;
        } else if std::mem::take(&mut is_announced) {
            // A quoted value reaches to its closing quote.
            if let Some(quote) = masked.chars().next_back().filter(|last| "\"'".contains(*last))
                && !piece.ends_with(quote)
            {
                piece = pieces.find(|later| later.ends_with(quote)).unwrap_or_default();
            }
            masked += MASK;
        } else if let Some((front, rest)) = word.split_once("://")
            && let Some(at) = rest.split('/').next().and_then(|authority| authority.rfind('@'))
        {
            masked += &format!("{front}://{MASK}{}", &rest[at..]);
        } else if let Some(end) = end_of_secret_label(word) {
            is_announced = end == word.len();
            masked += &word[..end];
            masked += if is_announced { "" } else { MASK };
        } else {
            let is_label = word.starts_with("--") || (piece.ends_with('"') && masked.ends_with('"'));
            is_announced = is_label && is_secret_name(word);
            masked += word;
        }
        masked += &piece[piece.trim_end_matches(is_break).len()..];
    }
    masked
}
