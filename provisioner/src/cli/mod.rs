//! The command line.

mod approve;
mod companion;
mod doctor;
mod exec;
mod gateway;
mod logging;
mod login;
mod mcp;
mod mcp_entry;
mod options;
mod preview;
mod serve;
mod serve_http;
mod skills;
mod terminal;
mod workbench;
mod workspace;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Error, Result};
use clap::{Parser, Subcommand};
use tokio::runtime::Builder;

use crate::Config;

/// For a flag, variable or file that is wrong. clap uses it too.
const USAGE_ERROR: u8 = 2;

const EXAMPLES: &str = "\
Examples:
  napbox serve --skills ./skills --mcp-config .mcp.json
  napbox exec --project . -- make test

Each configuration flag has a variable, such as NAPBOX_STATE_DIR for --state-dir. Flags beat
variables, which beat the file. NAPBOX_LOG=debug logs more to the standard error.";

#[derive(Parser)]
#[command(name = "napbox", version, about, after_help = EXAMPLES, args_override_self = true)]
struct CommandLine {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: options::Options,
}

#[derive(Subcommand)]
enum Command {
    /// Serve a workspace to an MCP client
    Serve(serve_http::Arguments),
    /// Try each backend, and say how to mend those that do not work
    Doctor(doctor::Arguments),
    /// Accept configuration files that changed while a sandbox could write to them
    Approve,
    /// Run one command in the workspace, passing on its streams and exit code
    Exec {
        #[command(flatten)]
        previews: preview::Previews,
        /// The program and its arguments, after `--`; no shell reads them
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// List, check, add and remove skills
    #[command(subcommand)]
    Skills(skills::Command),
    /// List, add and remove MCP servers, discover their tools and log in to them
    #[command(subcommand)]
    Mcp(mcp::Command),
    /// List, inspect, reset, destroy, export and import workspaces; --workspace says which
    #[command(subcommand)]
    Workspace(workspace::Command),
    /// Review and approve the tools that agents have made from projects
    #[command(subcommand)]
    Workbench(workbench::Command),
    /// Serve the dashboard alone, beside servers that speak stdio
    Dashboard(companion::DashboardArguments),
    /// Run the scheduled missions that are due, as from cron
    Tick,
    /// Write out the static gateway that runs inside a sandbox
    Gateway(gateway::Arguments),
}

/// Runs the `napbox` command.
pub fn main() -> ExitCode {
    let CommandLine { command, options } = CommandLine::parse();
    match logging::start().and_then(|()| options.into_config()) {
        Ok(config) => run(command, config).unwrap_or_else(|error| report(&error, ExitCode::FAILURE)),
        Err(error) => report(&error, USAGE_ERROR.into()),
    }
}

fn run(command: Command, config: Config) -> Result<ExitCode> {
    if !matches!(command, Command::Approve) {
        config.refuse_unapproved_files()?;
    }
    // One thread starts sooner and is enough for one client. Among many, one's large message would delay the rest.
    let mut runtime = match &command {
        Command::Serve(arguments) if arguments.is_http() => Builder::new_multi_thread(),
        _ => Builder::new_current_thread(),
    };
    let runtime = runtime.enable_all().build()?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Serve(arguments) => serve::run(config, arguments).await,
            Command::Doctor(arguments) => doctor::run(config, arguments).await,
            Command::Approve => approve::run(&config),
            Command::Mcp(command) => mcp::run(command, config).await,
            Command::Exec { previews, command } => exec::run(config, previews, command).await,
            Command::Skills(command) => skills::run(command, config).await,
            Command::Workspace(command) => workspace::run(command, config).await,
            Command::Workbench(command) => workbench::run(command, &config).await,
            Command::Dashboard(arguments) => companion::dashboard(config, arguments).await,
            Command::Tick => companion::tick(config).await,
            Command::Gateway(arguments) => gateway::run(arguments),
        }
    });
    // A read of the standard input may be pending, and cannot be interrupted.
    runtime.shutdown_background();
    outcome
}

fn report(error: &Error, code: ExitCode) -> ExitCode {
    remark(format_args!("{error:#}"));
    code
}

/// Writes a line to the standard error. With that closed, the exit code is all that can be said.
fn remark(message: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "napbox: {message}");
}

/// Writes to the standard output. A reader that leaves early, as `head` does, is no failure.
fn print(output: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(output.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to the standard output"),
    }
}
