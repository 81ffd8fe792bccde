//! Steps as the agent writes them, and what they may run.

use anyhow::{Context, Result, bail, ensure};
use napbox_config::{Config, Toolset};
use napbox_shared::mcp::router::legal_name;
use napbox_workspace::{Arguments, Workspace};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::evidence::Step;
use super::{Kind, Plan};
use crate::{checked_text, conflict};

const WORKBENCH_TOOLS: &[&str] = &["code_project_run", "tool_foundry_call"];
const MAX_TITLE_BYTES: usize = 300;
const MAX_ARGUMENTS_BYTES: usize = 16 << 10;
pub(super) const KEPT_DROPPED_FAILURES: usize = 10;

/// A call of a tool whose result has an exit code.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Action {
    pub tool: String,
    pub arguments: Map<String, Value>,
}

pub struct StepDraft {
    title: String,
    run: Option<Action>,
}

#[derive(Deserialize, JsonSchema)]
struct GivenAction {
    #[schemars(extend("aliases" = ["name"]))]
    tool: String,
    #[serde(default)]
    #[schemars(extend("aliases" = ["args"]))]
    arguments: Map<String, Value>,
}

#[derive(Deserialize, JsonSchema)]
struct GivenStep {
    #[schemars(extend("aliases" = ["name"]))]
    title: String,
    #[schemars(extend("aliases" = ["command"]))]
    run: Option<Value>,
}

impl Action {
    /// `run` is `{tool, arguments}` or a command.
    pub fn read(run: Option<Value>, kind: Kind, workspace: &Workspace) -> Result<Option<Self>> {
        let (tool, arguments) = match run {
            None => return Ok(None),
            Some(Value::Object(fields)) => {
                let GivenAction { tool, arguments } = Arguments::new("`run`", fields).parse()?;
                (legal_name(&tool), arguments)
            }
            Some(command @ Value::String(_)) => ("bash".into(), Map::from_iter([("command".into(), command)])),
            Some(_) => bail!("`run` must be a shell command, or an object with `tool` and `arguments`"),
        };
        let action = Self { tool, arguments };
        action.check(kind, &workspace.config()).map(|()| Some(action))
    }

    pub(super) fn check(&self, kind: Kind, config: &Config) -> Result<()> {
        self.check_form()?;
        let tool = &self.tool;
        if tool == "bash" {
            ensure!(
                kind == Kind::Plan || missions_run_commands(config),
                "a mission runs `{}`, and no shell command; use a plan for that",
                WORKBENCH_TOOLS.join("` or `")
            );
            ensure!(config.toolsets.contains(&Toolset::Core), "there is no `bash` without the toolset \"core\"");
        } else {
            ensure!(config.cluster.is_none(), "a cluster has no `{tool}`; give the step a shell command");
            ensure!(
                config.workbench.is_some(),
                "there is no `{tool}`; the operator must turn on the workbench toolset"
            );
        }
        Ok(())
    }

    /// The checks that do not depend on the configuration.
    pub(super) fn check_form(&self) -> Result<()> {
        let Self { tool, arguments } = self;
        ensure!(
            tool == "bash" || WORKBENCH_TOOLS.contains(&tool.as_str()),
            "a step cannot run `{tool}`; steps run `bash`, or the workbench's `{}`",
            WORKBENCH_TOOLS.join("` and `")
        );
        ensure!(
            !["background", "run_in_background"].iter().any(|name| arguments.get(*name) == Some(&Value::Bool(true))),
            "a step is judged by its exit code, so it cannot run in the background"
        );
        let bytes = serde_json::to_string(arguments)?.len();
        ensure!(
            bytes <= MAX_ARGUMENTS_BYTES,
            "its arguments have {bytes} bytes and may have {MAX_ARGUMENTS_BYTES}; put long input in a file"
        );
        Ok(())
    }
}

/// On one machine a command could change the user's project unattended. A cluster has no project, and no workbench.
pub fn missions_run_commands(config: &Config) -> bool {
    config.cluster.is_some()
}

pub fn can_run_missions(config: &Config) -> bool {
    config.workbench.is_some() || missions_run_commands(config)
}

/// Refuses a process that lacks the tools that missions run.
pub fn check_toolsets(config: &Config) -> Result<()> {
    let why = "missions need the toolset \"companion\" and the workbench; give the --config that the server has";
    ensure!(crate::is_on(config) && can_run_missions(config), conflict(why));
    Ok(())
}

impl StepDraft {
    pub fn read_all(steps: Vec<Value>, kind: Kind, workspace: &Workspace) -> Result<Vec<Self>> {
        let read = |(step, number)| Self::read(step, kind, workspace).with_context(|| format!("step {number}"));
        steps.into_iter().zip(1..).map(read).collect()
    }

    fn read(step: Value, kind: Kind, workspace: &Workspace) -> Result<Self> {
        let mut fields = match step {
            Value::Object(fields) => fields,
            title @ Value::String(_) => Map::from_iter([("title".into(), title)]),
            _ => bail!("it must be a title, or an object with `title` and `run`"),
        };
        // Models send back the steps that they were given.
        fields.retain(|name, _| !["id", "status", "evidence", "ran", "claim"].contains(&name.as_str()));
        let GivenStep { title, run } = Arguments::new("a step", fields).parse()?;
        let title = checked_text("its title", &title, MAX_TITLE_BYTES)?;
        let run = Action::read(run, kind, workspace)?;
        ensure!(kind == Kind::Plan || run.is_some(), "a mission's step needs `run`, which says what it runs");
        Ok(Self { title, run })
    }
}

impl Plan {
    /// A step with the same title and action as before keeps its id, its status and its evidence. A failure also stays
    /// with its command under a new title, and stays on record if its step is dropped.
    pub(super) fn replace_steps(&mut self, drafts: Vec<StepDraft>) {
        let mut old = std::mem::take(&mut self.dropped_failures);
        old.append(&mut self.steps);
        let mut take = |is_it: &dyn Fn(&Step) -> bool| old.iter().position(is_it).map(|index| old.remove(index));
        let unchanged: Vec<_> =
            drafts.iter().map(|draft| take(&|step| step.title == draft.title && step.run == draft.run)).collect();
        for (StepDraft { title, run }, unchanged) in drafts.into_iter().zip(unchanged) {
            let is_renamed = |step: &Step| step.has_failed_a_run() && run.is_some() && step.command() == run.as_ref();
            let step = match unchanged.or_else(|| take(&is_renamed)) {
                Some(step) => Step { title, ran: step.ran.filter(|_| run.is_none()), run, ..step },
                None => {
                    self.last_step_id += 1;
                    Step::new(self.last_step_id, title, run)
                }
            };
            self.steps.push(step);
        }
        old.retain(Step::has_failed_a_run);
        self.dropped_failures = old.split_off(old.len().saturating_sub(KEPT_DROPPED_FAILURES));
    }

    pub(super) fn step_mut(&mut self, id: u32) -> Result<&mut Step> {
        let ids: Vec<_> = self.steps.iter().map(|step| step.id).collect();
        let missing = format!("{self} has no step {id}; the ids of its steps are {ids:?}");
        self.steps.iter_mut().find(|step| step.id == id).context(missing)
    }
}
