//! What is known of an event so far, and how that becomes a stored row: bounded, and with its secrets masked.

use napbox_base::{one_line, shorten};
use napbox_history::Recorded;
use napbox_shared::json;
use napbox_store::Event;
use serde_json::{Map, Value};

use super::excerpt::{Excerpt, start_of_string};
use crate::masking::{Masker, Secrets, is_payload, size_of};

/// Arguments up to this size are copied, and masked later on the store's thread.
const MAX_COPIED_BYTES: usize = 4 << 10;
/// Of a longer value no more is read.
const MAX_READ_BYTES: usize = 8 << 10;
const MAX_ARGUMENTS: usize = 32;
const MAX_ARGUMENTS_BYTES: usize = 4 << 10;
const MAX_LINE_BYTES: usize = 300;
const MAX_PATHS_BYTES: usize = 1000;

#[derive(Clone, Default)]
pub struct Draft {
    pub event: Event,
    /// Without them, no argument and no output is stored.
    pub secrets: Option<Secrets>,
    pub arguments: Option<Arguments>,
    pub output: Excerpt,
    pub output_so_far: Excerpt,
    pub complaint: Excerpt,
    /// Whether the output is an error's message.
    pub is_error: bool,
    pub has_ended_badly: bool,
    /// For a call that has succeeded, and has no other remark.
    pub plain_remark: &'static str,
}

#[derive(Clone)]
pub enum Arguments {
    Given(String),
    Masked(Map<String, Value>),
}

impl Arguments {
    pub fn take(json: &str, secrets: &Secrets) -> Self {
        match json.len() {
            ..=MAX_COPIED_BYTES => Self::Given(json.into()),
            _ => Self::Masked(masked_arguments(json, &Masker::new(secrets))),
        }
    }
}

impl Draft {
    pub fn has_failed(&self) -> bool {
        self.is_error || self.has_ended_badly || self.event.exit_code.is_some_and(|code| code != 0)
    }

    pub fn add_changes(&mut self, Recorded { number, summary }: &Recorded) {
        let (event, paths) = (&mut self.event, summary.paths.join("\n"));
        event.checkpoint = i64::try_from(*number).ok();
        event.changes = cut(&summary.line, 2 * MAX_LINE_BYTES);
        event.deletes = summary.deletes;
        event.has_more_paths = summary.count > summary.paths.len() || paths.len() > MAX_PATHS_BYTES;
        event.details.paths = shorten(&paths, MAX_PATHS_BYTES).into();
    }

    pub fn into_event(self) -> Event {
        let has_failed = self.has_failed();
        let mut event = self.event;
        if event.outcome == "ok" && event.remark.is_empty() {
            event.remark = self.plain_remark.into();
        }
        let Some(masker) = self.secrets.as_ref().map(Masker::new) else { return event };
        if let Some(arguments) = self.arguments {
            let arguments = match arguments {
                Arguments::Given(json) => masked_arguments(&json, &masker),
                Arguments::Masked(masked) => masked,
            };
            event.about = cut(&one_line(&headline(&arguments)), MAX_LINE_BYTES);
            event.details.arguments = Value::Object(arguments).to_string();
        }
        event.details.output = if self.output.is_empty() { self.output_so_far } else { self.output }.masked(&masker);
        if self.is_error {
            event.error = cut(&one_line(&event.details.output), MAX_LINE_BYTES);
        } else if has_failed {
            let complaint = self.complaint.masked(&masker);
            event.error = cut(&one_line(complaint.trim_end().lines().last().unwrap_or_default()), MAX_LINE_BYTES);
        }
        event
    }
}

/// Each argument as the audit log would have it. One that is too long for the room that is left is given by size.
fn masked_arguments(json: &str, masker: &Masker) -> Map<String, Value> {
    let mut room = MAX_ARGUMENTS_BYTES;
    let mask = |(key, given): (&str, &str)| {
        let name = start_of_string(key, MAX_LINE_BYTES);
        let (name, masked) = match Some(given).filter(|given| given.len() <= MAX_READ_BYTES).map(json::parse) {
            Some(Ok(value)) => masker.member(name, value),
            _ if given.starts_with('"') && !is_payload(&name) => {
                let start = start_of_string(given, MAX_READ_BYTES);
                let (name, masked) = masker.member(name, masker.before_cut(&start).into());
                let masked = masked.as_str().unwrap_or_default();
                let start = masked.rsplit_once("… (").map_or(masked, |(start, _)| start);
                (name, format!("{start}… ({} bytes)", given.len() - 2).into())
            }
            _ => (masker.text(&name), size_of(given.trim_matches('"'))),
        };
        let fits = |value: &Value| room.checked_sub(name.len() + value.to_string().len() + 4);
        let (left, value) = [masked, size_of(given)].into_iter().find_map(|value| Some((fits(&value)?, value)))?;
        room = left;
        Some((name, value))
    };
    json::members(json).take(MAX_ARGUMENTS).filter_map(mask).collect()
}

/// The command, or else the arguments that are text, such as a path or a pattern.
fn headline(arguments: &Map<String, Value>) -> String {
    if let Some(command) = ["command", "cmd", "code"].iter().find_map(|name| arguments.get(*name)?.as_str()) {
        return command.into();
    }
    let texts = arguments.iter().filter(|(name, _)| !is_payload(name)).filter_map(|(_, value)| value.as_str());
    texts.collect::<Vec<_>>().join(" · ")
}

fn cut(text: &str, bytes: usize) -> String {
    if text.len() <= bytes { text.into() } else { format!("{}…", shorten(text, bytes)) }
}
