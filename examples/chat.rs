//! A small chat app on the library: one workspace for each conversation, and a sandbox only for those that run code.
//!
//!     cargo run --example chat
//!
//! The model is scripted, so that this runs without a key. To use a real one, implement [`Model`] over its API.

use std::collections::VecDeque;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use napbox::{Config, Provisioner, ToolDefinition, Workspace, WorkspaceSettings};
use serde_json::{Value, json};

const SKILL: &str = "---\nname: sums\ndescription: Adds up numbers exactly\n---\nRun `sh skills/sums/sum.sh N...`.\n";
const SCRIPT: &str = "total=0\nfor number; do total=$((total + number)); done\necho $total\n";

/// What the model does next.
enum Step {
    Call(&'static str, Value),
    Say(String),
}

trait Model {
    fn next_step(&mut self, instructions: &str, tools: &[ToolDefinition], messages: &[Value]) -> Step;
}

/// Makes its calls in order, and then repeats the last line that it was given.
struct Scripted(VecDeque<Step>);

impl Model for Scripted {
    fn next_step(&mut self, _instructions: &str, _tools: &[ToolDefinition], messages: &[Value]) -> Step {
        let last_line = messages.last().and_then(|message| message["content"].as_str()?.lines().last());
        self.0.pop_front().unwrap_or_else(|| Step::Say(last_line.unwrap_or_default().into()))
    }
}

/// One turn: the user's message, any number of tool calls, and the model's answer.
async fn answer(workspace: &Workspace, model: &mut dyn Model, question: &str) -> Result<String> {
    let instructions = workspace.get_instructions().await?;
    let mut messages = vec![json!({ "role": "user", "content": question })];
    loop {
        // Asked for each step, since a tool may have added a server.
        let tools = workspace.list_tools().await?;
        match model.next_step(&instructions, &tools, &messages) {
            Step::Say(answer) => return Ok(answer),
            Step::Call(tool, arguments) => {
                // A refusal is for the model to read too, so that it can correct its call.
                let result = workspace.call_tool(tool, arguments).await;
                let content = result.map_or_else(|refusal| refusal.to_string(), |result| result.text());
                messages.push(json!({ "role": "tool", "name": tool, "content": content }));
            }
        }
    }
}

/// Gives the answer, and how often the sandbox was started for it.
async fn converse(provisioner: &Provisioner, user: &str, question: &str, script: Vec<Step>) -> Result<(String, u64)> {
    let workspace = provisioner.workspace(format!("chat-{user}").parse()?);
    workspace.configure(WorkspaceSettings::new().owner(user).env("CHAT_USER", user)).await?;
    let answer = answer(&workspace, &mut Scripted(script.into()), question).await?;
    let status = workspace.call_tool("workspace_status", Value::Null).await?.structured_content;
    workspace.close().await;
    Ok((answer, status.and_then(|status| status["wakes"].as_u64()).context("the status has no `wakes`")?))
}

fn write_config(folder: &Path) -> Result<Config> {
    fs::create_dir_all(folder.join("skills/sums"))?;
    fs::write(folder.join("skills/sums/SKILL.md"), SKILL)?;
    fs::write(folder.join("skills/sums/sum.sh"), SCRIPT)?;
    fs::write(folder.join("napbox.toml"), "state_dir = 'state'\nskills.paths = ['skills']\n")?;
    Config::from_file(folder.join("napbox.toml"))
}

async fn transcript() -> Result<Vec<String>> {
    let folder = tempfile::tempdir()?;
    let provisioner = Provisioner::new(write_config(folder.path())?);
    let open_skill = || Step::Call("skill", json!({ "name": "sums" }));
    let add_up = Step::Call("bash", json!({ "command": "echo \"$CHAT_USER, it is $(sh skills/sums/sum.sh 19 23).\"" }));
    let conversations = [
        ("reader", "Can you add?", vec![open_skill(), Step::Say("Yes, I have a skill for that.".into())]),
        ("counter", "What is 19 + 23?", vec![open_skill(), add_up]),
    ];
    let mut lines = Vec::new();
    for (user, question, script) in conversations {
        let (answer, wakes) = converse(&provisioner, user, question, script).await?;
        lines.extend([format!("{user}: {question}"), format!("model: {answer} (sandbox starts: {wakes})")]);
    }
    Ok(lines)
}

#[tokio::main]
async fn main() -> Result<()> {
    println!("{}", transcript().await?.join("\n"));
    Ok(())
}

#[tokio::test]
async fn only_the_conversation_that_runs_code_starts_a_sandbox() {
    let expected = [
        "reader: Can you add?",
        "model: Yes, I have a skill for that. (sandbox starts: 0)",
        "counter: What is 19 + 23?",
        "model: counter, it is 42. (sandbox starts: 1)",
    ];
    assert_eq!(transcript().await.unwrap(), expected);
}
