//! `napbox workbench`.

use std::process::ExitCode;

use anyhow::Result;

use crate::{Config, workbench};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the tools that wait for approval, with their descriptions and where their code lies
    Pending {
        /// Print them as JSON
        #[arg(long)]
        json: bool,
    },
    /// Publish a tool that waits
    Approve {
        /// As `pending` shows it; it stands for the very code and description
        id: String,
    },
}

pub async fn run(command: Command, config: &Config) -> Result<ExitCode> {
    let output = match command {
        Command::Pending { json: true } => serde_json::to_string_pretty(&workbench::pending_tools(config)?)? + "\n",
        Command::Pending { json: false } => match workbench::pending_tools(config)?.as_slice() {
            [] => "No tool waits for approval.\n".to_owned(),
            pending => pending.iter().map(|tool| format!("{tool}\n")).collect(),
        },
        Command::Approve { id } => {
            let tool = workbench::approve_tool(config, &id).await?;
            format!("Approved {} version {} of {}\n", tool.tool, tool.version, tool.owner)
        }
    };
    super::print(output)?;
    Ok(ExitCode::SUCCESS)
}
