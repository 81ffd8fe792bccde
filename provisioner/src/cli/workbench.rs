//! `napbox workbench`.

use anyhow::Result;
use napbox_config::Config;

use super::output::{print, print_json};

#[derive(clap::Subcommand)]
#[command(defer = true, after_help = examples!["napbox workbench pending --config napbox.toml"])]
pub enum Command {
    /// List the tools that wait for approval, with their descriptions and where their code lies
    #[command(after_help = examples!["napbox workbench pending --config napbox.toml"])]
    Pending {
        /// Print them as JSON
        #[arg(long)]
        json: bool,
    },
    /// Publish a tool that waits
    #[command(after_help = examples!["napbox workbench approve 3f9c2a71d04b --config napbox.toml"])]
    Approve {
        /// As `pending` shows it; it stands for the very code and description
        id: String,
    },
}

pub async fn run(config: &Config, command: Command) -> Result<()> {
    match command {
        Command::Pending { json: true } => print_json(&napbox_workbench::pending_tools(config)?),
        Command::Pending { json: false } => match napbox_workbench::pending_tools(config)?.as_slice() {
            [] => print("No tool waits for approval.\n"),
            pending => print(pending.iter().map(|tool| format!("{tool}\n")).collect::<String>()),
        },
        Command::Approve { id } => {
            let tool = napbox_workbench::approve_tool(config, &id).await?;
            print(format!("Approved {} version {} of {}\n", tool.tool, tool.version, tool.owner))
        }
    }
}
