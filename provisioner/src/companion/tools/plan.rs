//! The `plan` tool.

use anyhow::{Context, Result};
use async_trait::async_trait;
use serde_json::{Value, json};

use super::planning::{self, change_and_show};
use super::{begin, id, number, output, wait};
use crate::Workspace;
use crate::companion::plans::{self, Action, Kind, Status};
use crate::progress::Progress;
use crate::tools::{Arguments, Tool, ToolOutput};

const ACTIONS: &[&str] = &["create", "list", "get", "revise", "react", "mark", "reflect", "history", "stop", "delete"];

pub struct Plan;

#[async_trait]
impl Tool for Plan {
    fn name(&self) -> &'static str {
        "plan"
    }

    async fn describe(&self, _: &Workspace) -> Option<Value> {
        let run = json!({
            "anyOf": [{ "type": "string" }, { "type": "object" }],
            "description": "A shell command, or {tool, arguments} for bash, code_project_run or tool_foundry_call",
        });
        let own = json!({
            "max_iterations": { "type": "integer", "description": "How often react may run; default 24" },
            "step": { "type": "integer", "description": "A step's id; for react by default the first not completed" },
            "reason": { "type": "string", "description": "For react: why this step now" },
            "run": run,
            "status": { "type": "string", "enum": ["pending", "in_progress", "completed", "failed"] },
        });
        Some(json!({
            "description": "Keep a plan that outlasts this conversation and that the user can follow and approve. \
                `create` it with a goal and your steps; `list` also shows goals that the user set for you to `revise` \
                into steps. `react` runs one step and logs your `reason`, the action and what was observed: exit \
                code 0 completes it. `mark` sets a status on your word alone. `reflect` records the `outcome` beside \
                the facts. Only `react` wakes the sandbox.",
            "inputSchema": planning::schema(ACTIONS, run, own),
            "annotations": { "readOnlyHint": false, "destructiveHint": true, "idempotentHint": false, "openWorldHint": true },
        }))
    }

    async fn call(&self, workspace: &Workspace, mut arguments: Arguments, progress: &Progress) -> Result<ToolOutput> {
        output(match begin(self.name(), workspace, &mut arguments, ACTIONS)? {
            "react" => {
                let (id, step) = (id(&mut arguments)?, number(&mut arguments, &["step", "step_id"])?);
                let (reason, patience) = (arguments.required_text(&["reason"])?, wait(&mut arguments)?);
                let run = Action::read(&mut arguments, Kind::Plan, workspace)?;
                arguments.finish()?;
                let job = plans::change(workspace, |desk| desk.react(id, step, &reason, run))?;
                planning::follow(job, patience, progress).await?
            }
            "mark" => {
                let (id, step) = (id(&mut arguments)?, number(&mut arguments, &["step", "step_id"])?);
                let step = step.context("`mark` needs the argument `step`, a step's id")?;
                let status: Status = serde_json::from_value(arguments.required_text(&["status"])?.into())
                    .context("`status` cannot be used")?;
                arguments.finish()?;
                change_and_show(workspace, id, |desk| desk.mark(id, step, status))?
            }
            shared => planning::act(Kind::Plan, shared, workspace, arguments, progress).await?,
        })
    }
}
