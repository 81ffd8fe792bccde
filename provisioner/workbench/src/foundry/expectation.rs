//! What a tool's test expects of a run.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::artifacts;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Expectation {
    /// Whether the exit code is 0, which is expected unless this or `exit_code` says otherwise.
    #[serde(skip_serializing_if = "Option::is_none")]
    ok: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    exit_code: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stdout_contains: Option<Texts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stderr_contains: Option<Texts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    artifact_contains: Option<ArtifactTexts>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
enum Texts {
    One(String),
    Many(Vec<String>),
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected texts by path, or a list of {path, contains}")]
enum ArtifactTexts {
    ByPath(BTreeMap<String, Texts>),
    Listed(Vec<ArtifactText>),
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct ArtifactText {
    path: String,
    contains: Texts,
}

impl Texts {
    fn missing_from<'a>(&'a self, content: &'a str, label: &'a str) -> impl Iterator<Item = String> {
        let texts = match self {
            Self::One(text) => std::slice::from_ref(text),
            Self::Many(texts) => texts,
        };
        let missing = texts.iter().filter(|text| !content.contains(*text));
        missing.map(move |text| format!("{label} does not contain {text:?}"))
    }
}

impl Expectation {
    /// The expectations that `run`, stored in the folder `record`, does not meet. This blocks.
    pub fn failures(&self, run: &Value, record: &Path) -> Vec<String> {
        let mut failures = Vec::new();
        match (run["exit_code"].as_u64(), self.exit_code, self.ok.or(self.exit_code.is_none().then_some(true))) {
            (None, ..) => failures.push("it did not run to its end".into()),
            (Some(code), Some(expected), _) if code != u64::from(expected) => {
                failures.push(format!("the exit code is {code}, not {expected}"));
            }
            (Some(code), _, Some(ok)) if ok != (code == 0) => failures.push(format!("the exit code is {code}")),
            _ => {}
        }
        for (stream, texts) in [("stdout", &self.stdout_contains), ("stderr", &self.stderr_contains)] {
            let content = run[stream].as_str().unwrap_or_default();
            failures.extend(texts.iter().flat_map(|texts| texts.missing_from(content, stream)));
        }
        let expected: Vec<(&String, &Texts)> = match &self.artifact_contains {
            None => Vec::new(),
            Some(ArtifactTexts::ByPath(texts)) => texts.iter().collect(),
            Some(ArtifactTexts::Listed(list)) => list.iter().map(|it| (&it.path, &it.contains)).collect(),
        };
        for (path, texts) in expected {
            let mut content = Vec::new();
            match artifacts::open(run, record, path).and_then(|mut file| Ok(file.read_to_end(&mut content)?)) {
                Ok(_) => failures.extend(texts.missing_from(&String::from_utf8_lossy(&content), path)),
                Err(error) => failures.push(format!("{error:#}")),
            }
        }
        failures
    }
}
