//! What a tool is: its name, its arguments, how it runs and how it is tested.

use anyhow::{Context, Result};
use napbox_config::WorkbenchConfig;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::expectation::Expectation;
use super::schema::Schema;
use super::template;
use crate::posture::{self, Bounds};
use crate::refusal::{Code, refuse};
use crate::run::Job;
use crate::{Folder, InnerPath, LockMode, Patterns, ToolName};

pub const DEFAULT_PATH: &str = ".napbox-tool.json";
const FORMAT: u32 = 1;
const MAX_BYTES: u64 = 256 << 10;
const MAX_DESCRIPTION_BYTES: usize = 2000;
const MAX_TESTS: usize = 50;

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    #[serde(default = "format")]
    format: u32,
    pub name: ToolName,
    pub description: String,
    #[serde(alias = "inputSchema", default = "any_object")]
    pub input_schema: Value,
    pub run: Run,
    pub tests: Vec<Test>,
    /// Globs of what the snapshot leaves out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exclude: Vec<InnerPath>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Run {
    entry: InnerPath,
    #[serde(skip_serializing_if = "Option::is_none")]
    lang: Option<String>,
    #[serde(default)]
    argv: Vec<String>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    stdin: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    artifacts: Vec<InnerPath>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timeout: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    use_project_deps: Option<bool>,
    #[serde(alias = "lock", skip_serializing_if = "Option::is_none")]
    pub lock_mode: Option<LockMode>,
    /// Accepted only to give a helpful error.
    #[serde(skip_serializing)]
    deps: Option<Value>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Test {
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub args: Map<String, Value>,
    #[serde(default)]
    pub expect: Expectation,
}

fn format() -> u32 {
    FORMAT
}

fn any_object() -> Value {
    json!({ "type": "object" })
}

impl Manifest {
    pub fn read(project: &Folder, path: &InnerPath) -> Result<Self> {
        let Some(bytes) = project.read(path, MAX_BYTES)? else {
            refuse!(NotFound, "the project has no manifest `{path}`; code_project_promote_tool writes one");
        };
        let not_json = |error| invalid(vec![format!("`{path}` is not JSON: {error}")]);
        Self::parse(serde_json::from_slice(&bytes).map_err(not_json)?)
    }

    pub fn parse(value: Value) -> Result<Self> {
        if format!("{value:#}").len() as u64 > MAX_BYTES / 2 {
            return Err(invalid(vec![format!("it is over {} bytes; shorten the tests", MAX_BYTES / 2)]));
        }
        let manifest: Self =
            serde_path_to_error::deserialize(value).map_err(|error| invalid(vec![error.to_string()]))?;
        let faults = manifest.faults();
        if faults.is_empty() { Ok(manifest) } else { Err(invalid(faults)) }
    }

    fn faults(&self) -> Vec<String> {
        let rules = [
            (self.format <= FORMAT, "its `format` is of a later napbox; upgrade".to_owned()),
            (
                !self.description.trim().is_empty() && self.description.len() <= MAX_DESCRIPTION_BYTES,
                format!("`description` must have 1 to {MAX_DESCRIPTION_BYTES} bytes"),
            ),
            ((1..=MAX_TESTS).contains(&self.tests.len()), format!("`tests` must list 1 to {MAX_TESTS} tests")),
            (self.run.deps.is_none(), "a tool installs nothing; take `run.deps` to code_project_deps_install".into()),
            (template::names(&self.run.entry).is_empty(), "arguments go into `argv` and `stdin`, not `entry`".into()),
        ];
        let mut faults: Vec<String> = rules.into_iter().filter(|(holds, _)| !holds).map(|(_, fault)| fault).collect();
        if let Some(properties) = self.input_schema["properties"].as_object() {
            let names = self.run.argv.iter().chain([&self.run.stdin]).flat_map(|text| template::names(text));
            for name in names.filter(|name| !properties.contains_key(*name)) {
                faults.push(format!("`run` uses {{{name}}}, which is not in `input_schema.properties`"));
            }
        }
        let check_tests = |schema: Schema| {
            let check = |test: &Test| schema.check(&self.with_defaults(test.args.clone()));
            self.tests.iter().try_for_each(|test| check(test).with_context(|| format!("in the test {:?}", test.name)))
        };
        let checks = [
            Schema::new(&self.input_schema).and_then(check_tests),
            Patterns::new(&self.run.artifacts).map(drop),
            Patterns::new(&self.exclude).map(drop),
        ];
        faults.extend(checks.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")));
        faults
    }

    fn with_defaults(&self, mut arguments: Map<String, Value>) -> Value {
        for (name, property) in self.input_schema["properties"].as_object().into_iter().flatten() {
            if let Some(default) = property.get("default").filter(|default| !default.is_null()) {
                arguments.entry(name).or_insert_with(|| default.clone());
            }
        }
        arguments.into()
    }

    /// The run for a call with `arguments`, which are checked first.
    pub fn job_for(&self, posture: &WorkbenchConfig, arguments: Map<String, Value>) -> Result<Job> {
        let mut job = self.job(posture)?;
        let arguments = self.with_defaults(arguments);
        Schema::new(&self.input_schema)?.check(&arguments)?;
        let mut bytes_left = template::MAX_BYTES;
        for word in &self.run.argv {
            job.argv.push(template::fill(word, &arguments, &mut bytes_left)?);
        }
        job.stdin = template::fill(&self.run.stdin, &arguments, &mut bytes_left)?;
        Ok(job)
    }

    /// The job without a call's arguments, under the current posture.
    pub fn job(&self, posture: &WorkbenchConfig) -> Result<Job> {
        let run = &self.run;
        Ok(Job {
            runtime: posture::runtime(posture, run.lang.as_deref(), Some(&run.entry))?,
            entry: run.entry.clone(),
            argv: Vec::new(),
            stdin: String::new(),
            artifacts: Patterns::new(&run.artifacts)?,
            bounds: Bounds::for_runs(posture).with_timeout(run.timeout)?,
            uses_deps: run.use_project_deps.unwrap_or(true),
        })
    }
}

fn invalid(faults: Vec<String>) -> anyhow::Error {
    let message = format!("the tool's manifest cannot be used:\n- {}", faults.join("\n- "));
    Code::InvalidManifest.error_with(message, json!({ "errors": faults }))
}
