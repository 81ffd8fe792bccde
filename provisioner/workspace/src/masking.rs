//! Truncates a call's arguments and masks their secrets, for the audit log, the timeline and the history.

use std::cmp::Reverse;
use std::sync::Arc;

use napbox_base::shorten;
use napbox_config::Config;
use napbox_mcp_config::is_secret_name;
use napbox_shared::json;
use napbox_shared::mcp::Transport;
use napbox_store::SettingsRecord;
use serde_json::Value;

use crate::{ServerSet, Site};

const MASK: &str = "***";
/// Masking a shorter value would garble the line, and make the value easy to guess.
const MIN_SECRET_BYTES: usize = 4;
const MAX_TEXT_BYTES: usize = 2000;
/// For longer arguments, only the size is recorded.
const MAX_ARGUMENTS_BYTES: usize = 1 << 20;
const MAX_SHOWN_BYTES: usize = 16 << 10;
/// A shorter line of a secret, such as a brace, is not masked by itself.
const MIN_SECRET_LINE_BYTES: usize = 16;
/// The most that is dropped of a line whose start, and perhaps whose label, was cut off.
const MAX_LABELLED_BYTES: usize = 1000;
const PAYLOADS: [&str; 8] = ["content", "stdin", "text", "html", "old_string", "new_string", "old_str", "new_str"];

/// Where a workspace's secrets were at one moment. It is cheap to take, unlike a [`Masker`].
#[derive(Clone)]
pub struct Secrets {
    config: Arc<Config>,
    settings: Arc<SettingsRecord>,
    server_set: Option<Arc<ServerSet>>,
}

impl Secrets {
    /// `None` if the settings cannot be read.
    pub async fn of(site: &Site, server_set: Option<Arc<ServerSet>>) -> Option<Self> {
        Some(Self { settings: site.store().settings().await.ok()?, config: site.host.config.get(), server_set })
    }
}

/// The secrets that napbox knows of in one workspace, longest first, since one may be part of another.
pub struct Masker(Vec<String>);

impl Masker {
    pub fn new(Secrets { config, settings, server_set }: &Secrets) -> Self {
        let servers = || server_set.iter().flat_map(|set| set.usable());
        let mut secrets: Vec<String> = settings.secrets.values().cloned().collect();
        let mut variables: Vec<(&String, &String)> = config.sandbox_variables().chain(&settings.env).collect();
        let of_servers = servers().flat_map(|server| &server.placeholders);
        let placeholders =
            of_servers.chain(config.sandbox.credentials.iter().map(|credential| &credential.placeholder));
        secrets.extend(placeholders.flat_map(|placeholder| placeholder.secret.value(&settings.secrets)));
        for server in servers() {
            variables.extend(server.definition.launch().into_iter().flat_map(|launch| &launch.env));
            if let Transport::Http { endpoint, .. } = &server.definition.transport {
                // Strip a scheme such as `Bearer`.
                secrets
                    .extend(endpoint.headers.values().filter_map(|value| value.rsplit(' ').next()).map(String::from));
            }
        }
        secrets.extend(variables.into_iter().filter(|(name, _)| is_secret_name(name)).map(|(_, value)| value.clone()));
        secrets.extend(std::env::var("NAPBOX_TOKEN"));
        // `read` and a diff put something before each line of a key.
        let lines = secrets.iter().filter(|secret| secret.contains('\n')).flat_map(|secret| secret.lines());
        let lines: Vec<_> = lines.filter(|line| line.len() >= MIN_SECRET_LINE_BYTES).map(String::from).collect();
        secrets.extend(lines);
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

    pub fn member(&self, name: String, value: Value) -> (String, Value) {
        let masked = match value {
            _ if is_secret_name(&name) => MASK.into(),
            Value::String(text) if is_payload(&name) => size_of(&text),
            other => self.value(other),
        };
        (self.text(&name), masked)
    }

    fn value(&self, value: Value) -> Value {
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
            Value::Object(members) => members.into_iter().map(|(name, value)| self.member(name, value)).collect(),
            other => other,
        }
    }

    /// Truncates after masking, so that the cut cannot leave half a secret.
    pub fn text(&self, text: &str) -> String {
        let mut masked = without_labelled_secrets(&self.without_known_secrets(text));
        if masked.len() > MAX_TEXT_BYTES {
            masked.truncate(masked.floor_char_boundary(MAX_TEXT_BYTES));
            masked += &format!("… ({} bytes)", text.len());
        }
        masked
    }

    /// For output, where a label hides nothing beyond its own line.
    pub fn lines(&self, text: &str) -> String {
        self.without_known_secrets(text).split('\n').map(without_labelled_secrets).collect::<Vec<_>>().join("\n")
    }

    /// Leaves out the start of a secret or of a URL's login at the end of `text`, which was cut there.
    pub fn before_cut<'t>(&self, text: &'t str) -> &'t str {
        let starts = self.0.iter().flat_map(|secret| secret.char_indices().map(|(at, _)| &secret[..at]));
        let start = starts.filter(|start| text.ends_with(start)).map(str::len).max().unwrap_or(0);
        let is_whole = self.0.iter().any(|secret| text.ends_with(secret));
        let text = if is_whole { text } else { &text[..text.len() - start] };
        match text.rsplit_once("://") {
            Some((front, rest)) if !rest.contains(['/', ' ', '\n']) => front,
            _ => text,
        }
    }

    /// As [`lines`](Self::lines), for `text` whose start was cut off, perhaps within a secret or after its label.
    pub fn lines_after_cut(&self, text: &str) -> String {
        let ends = self.0.iter().flat_map(|secret| secret.char_indices().map(|(at, _)| &secret[at..]));
        let end = ends.filter(|end| text.starts_with(end)).map(str::len).max().unwrap_or(0);
        let text = "*".repeat(end) + &text[end..];
        let doubtful = shorten(text.split_inclusive('\n').next().unwrap_or_default(), MAX_LABELLED_BYTES);
        let masked = self.lines(&text);
        masked[masked.ceil_char_boundary(self.lines(doubtful).len())..].into()
    }

    fn without_known_secrets(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, MASK))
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

pub fn is_payload(name: &str) -> bool {
    PAYLOADS.contains(&name)
}

pub fn size_of(text: &str) -> Value {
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
