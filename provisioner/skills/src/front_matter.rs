//! Splits a SKILL.md into fields and body, tolerating common mistakes.

use serde_json::Value;

use crate::yaml::{self, Fields};

/// How many lines of banner or title may come before the opening `---`.
const MAX_PREAMBLE_LINES: usize = 30;
pub const MAX_FRONT_MATTER_BYTES: usize = 64 << 10;

pub struct Document<'a> {
    pub fields: Fields,
    pub body: &'a str,
    /// The mistakes that were tolerated. With none, any YAML reader finds the same fields.
    pub repairs: Vec<String>,
    yaml: &'a str,
}

impl<'a> Document<'a> {
    /// `text` has `\n` for its line ends.
    pub fn parse(text: &'a str) -> Result<Self, String> {
        let delimiters = lines(text).take(MAX_PREAMBLE_LINES).filter(|(_, line)| is_delimiter(line.trim_start()));
        for (start, delimiter) in delimiters {
            let mut document = Self::after_delimiter(&text[start + delimiter.len()..])?;
            if start > 0 {
                if document.field("name").or(document.field("description")).is_none() {
                    continue;
                }
                document.repairs.push("the first line is not `---`; what precedes it is ignored".into());
            }
            return Ok(document);
        }
        Err("it has no front matter; begin it with `name:` and `description:` between two `---` lines".into())
    }

    fn after_delimiter(rest: &'a str) -> Result<Self, String> {
        let mut repairs = Vec::new();
        let end_at = |is_end: fn(&str) -> bool| {
            lines(rest).take_while(|(start, _)| *start <= MAX_FRONT_MATTER_BYTES).find(|(_, line)| is_end(line))
        };
        let (yaml, body) = match end_at(|line| is_delimiter(line) || line.trim_end() == "...") {
            Some((start, delimiter)) => (&rest[..start], &rest[start + delimiter.len()..]),
            None => {
                repairs.push("the front matter is never closed; add a `---` line after it".into());
                let end = end_at(|line| line.trim().is_empty() || line.trim() == "---" || line.starts_with('#'));
                rest.split_at(end.map_or(rest.len(), |(start, _)| start))
            }
        };
        if yaml.len() > MAX_FRONT_MATTER_BYTES {
            return Err(format!(
                "its front matter is over {} KiB; move the rest into the body",
                MAX_FRONT_MATTER_BYTES >> 10
            ));
        }
        let fields = yaml::parse(yaml).unwrap_or_else(|complaint| {
            repairs.push(format!("the front matter is not valid YAML ({complaint}), so each field was read by itself"));
            entries(yaml).iter().map(|entry| (entry.key.to_owned(), entry.value())).collect()
        });
        Ok(Self { fields, body, repairs, yaml })
    }

    /// The field called `key`, in any letter case and with `_` for `-`.
    pub fn field(&self, key: &str) -> Option<&Value> {
        let respelled = || self.fields.iter().find(|(given, _)| is_spelling_of(given, key)).map(|(_, value)| value);
        self.fields.get(key).or_else(respelled).filter(|value| !value.is_null())
    }

    /// A text field. Where YAML sees a number or a list, this is the text as typed.
    pub fn text(&self, key: &str) -> Option<String> {
        let text = match self.field(key)? {
            Value::String(text) => text.clone(),
            other => {
                let typed = entries(self.yaml).into_iter().rfind(|entry| is_spelling_of(entry.key, key));
                typed.map_or_else(|| other.to_string(), |entry| entry.as_typed())
            }
        };
        (!text.trim().is_empty()).then_some(text)
    }
}

fn is_spelling_of(given: &str, key: &str) -> bool {
    given.len() == key.len() && given.replace('_', "-").eq_ignore_ascii_case(key)
}

/// Each line, with its end, and where it starts.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.split_inclusive('\n').scan(0, |next, line| Some((std::mem::replace(next, *next + line.len()), line)))
}

fn is_delimiter(line: &str) -> bool {
    line.starts_with("---") && line.trim_start_matches('-').trim().is_empty()
}

/// A top-level key with all the lines up to the next.
struct KeyBlock<'a> {
    key: &'a str,
    rest: String,
}

fn entries(yaml: &str) -> Vec<KeyBlock<'_>> {
    let mut entries = Vec::new();
    for line in yaml.split_inclusive('\n').filter(|line| !line.starts_with('#')) {
        let keyed = line.split_once([':', '：']).map(|(key, rest)| (key.trim_end(), rest)).filter(|(key, rest)| {
            key.starts_with(char::is_alphabetic)
                && key.chars().all(|letter| letter.is_alphanumeric() || "-_.".contains(letter))
                && !rest.starts_with("//")
        });
        match (keyed, entries.last_mut()) {
            (Some((key, rest)), _) => entries.push(KeyBlock { key, rest: rest.into() }),
            (None, Some(entry)) => entry.rest.push_str(line),
            (None, None) => {}
        }
    }
    entries
}

impl KeyBlock<'_> {
    fn value(&self) -> Value {
        // Text pasted from a web page may have a no-break space after the colon.
        let rest = self.rest.trim_start_matches('\u{a0}');
        let alone = yaml::parse(&format!("key: {rest}")).ok().filter(|fields| fields.len() == 1);
        alone.and_then(|mut fields| fields.remove("key")).unwrap_or_else(|| self.as_typed().into())
    }

    fn as_typed(&self) -> String {
        let mut words = self.rest.split_whitespace().peekable();
        words.next_if(|word| matches!(*word, ">" | ">-" | ">+" | "|" | "|-" | "|+"));
        let text = words.collect::<Vec<_>>().join(" ");
        let unquoted = ['"', '\''].iter().find_map(|quote| text.strip_prefix(*quote)?.strip_suffix(*quote));
        unquoted.unwrap_or(&text).to_owned()
    }
}
