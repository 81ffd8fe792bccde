//! The `deps` argument.

use std::borrow::Cow;

use anyhow::Result;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Ecosystem;
use crate::refusal::refuse;

const MAX_SPECS: usize = 100;

/// A list of packages, or such lists under `python` and `npm`.
#[derive(Default, Deserialize)]
pub struct Wanted(Value);

/// The schema shows only the object form.
impl JsonSchema for Wanted {
    fn schema_name() -> Cow<'static, str> {
        "Wanted".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let list = |example| json!({ "type": "array", "description": example, "items": { "type": "string" } });
        json_schema!({ "type": "object", "properties": { "python": list("Such as six==1.17.0"), "npm": list("Such as ms@2.1.3") } })
    }
}

impl Wanted {
    /// The packages for each ecosystem that is named. `lang` is the call's own, and a bare list is for `default`.
    pub fn split(&self, lang: Option<Ecosystem>, default: Ecosystem) -> Result<Vec<(Ecosystem, Vec<String>)>> {
        let lists = match &self.0 {
            Value::Null => return Ok(Vec::new()),
            Value::Object(lists) => lists,
            list => return Ok(vec![(lang.unwrap_or(default), specs(lang.unwrap_or(default), list)?)]),
        };
        let mut split = Vec::new();
        for (key, list) in lists {
            let names = |ecosystem: &Ecosystem| key == ecosystem.key() || key == ecosystem.runtime().name;
            let Some(ecosystem) = Ecosystem::ALL.into_iter().find(names) else {
                refuse!(
                    InvalidArgument,
                    "`deps` takes `python` and `npm`, not `{key:.40}`; other languages run unlocked"
                );
            };
            if lang.is_some_and(|lang| lang != ecosystem) {
                refuse!(InvalidArgument, "`deps.{key}` is not for the language of this call; change `lang` or `deps`");
            }
            split.push((ecosystem, specs(ecosystem, list)?));
        }
        Ok(split)
    }
}

fn specs(ecosystem: Ecosystem, list: &Value) -> Result<Vec<String>> {
    let Some(specs) = Vec::<String>::deserialize(list).ok().filter(|specs| specs.len() <= MAX_SPECS) else {
        refuse!(
            InvalidArgument,
            "`deps` must list at most {MAX_SPECS} packages, as in {{\"python\": [\"six==1.17.0\"]}}"
        );
    };
    match specs.iter().find(|spec| !is_from_a_registry(ecosystem, spec)) {
        None => Ok(specs),
        Some(spec) => refuse!(
            InvalidArgument,
            "`{spec:.100}` is not a package's name with an optional version, such as `{}`; URLs, paths and options are refused",
            ecosystem.pick("six>=1.16", "ms@2.1.3")
        ),
    }
}

fn is_from_a_registry(ecosystem: Ecosystem, spec: &str) -> bool {
    // npm reads any slash as a repository, except the one after a scope.
    let scoped = spec.strip_prefix('@').filter(|_| ecosystem == Ecosystem::Node);
    let plain = scoped.map_or_else(|| spec.to_owned(), |rest| rest.replacen('/', "-", 1));
    let marks = ecosystem.pick("-_.[],<>=!~*+; '\"()", "-_.@<>=~^*+| ");
    let is_archive = [".whl", ".zip", ".tar", ".tar.gz", ".tgz"].iter().any(|end| spec.ends_with(end));
    spec.len() <= 200
        && plain.starts_with(|first: char| first.is_ascii_alphanumeric())
        && plain.chars().all(|letter| letter.is_ascii_alphanumeric() || marks.contains(letter))
        && !plain.contains("@.")
        && !is_archive
}
