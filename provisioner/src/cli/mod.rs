//! The command line.

mod options;
mod serve;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(name = "napbox", version, about)]
struct CommandLine {
    #[command(flatten)]
    options: options::Options,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve a workspace to an MCP client
    Serve,
}

/// Runs the `napbox` command.
pub fn main() -> ExitCode {
    run(CommandLine::parse()).unwrap_or_else(|error| {
        eprintln!("napbox: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(command_line: CommandLine) -> Result<ExitCode> {
    let config = command_line.options.into_config()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        match command_line.command {
            Command::Serve => serve::run(config).await,
        }
    });
    // A read of the standard input may be pending, and cannot be interrupted.
    runtime.shutdown_background();
    outcome
}
