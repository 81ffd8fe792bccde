//! The command line.

/// The end of a command's help.
macro_rules! examples {
    ($($line:literal),+ $(,)?) => { concat!("Examples:" $(, "\n  ", $line)+) };
}

mod cluster;
mod completions;
mod dashboard;
mod doctor;
mod exec;
mod gateway;
mod history;
mod init;
mod logging;
mod login;
mod mcp;
mod mcp_entry;
mod options;
mod output;
mod prepare;
mod preview;
mod progress_bar;
mod requests;
mod serve;
mod serve_http;
mod skills;
mod streams;
mod tick;
mod transfer;
mod workbench;
mod workspace;

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Parser, Subcommand};
use napbox_config::{Config, json_schema};
use napbox_protect::LOG_OF_HELD;
use napbox_sandbox::{LOG_OF_FAILED_STARTS, LOG_OF_LOSSES};
use napbox_workspace::{Owner, Provisioner, Workspace};
use tokio::runtime::Builder;

use self::output::{failure, print_json, usage_error};
use crate::EXTENSIONS;

const AFTER_HELP: &str = concat!(
    examples![
        "napbox init",
        "napbox serve --skills ./skills --mcp-config .mcp.json",
        "napbox exec --project . -- make test"
    ],
    "\n\nEach configuration flag has a variable, such as NAPBOX_STATE_DIR for --state-dir. Flags beat\n\
     variables, which beat the file. NAPBOX_LOG=debug logs more to the standard error."
);

#[derive(Parser)]
#[command(name = "napbox", version, about, after_help = AFTER_HELP, args_override_self = true)]
struct CommandLine {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: options::Options,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Write a configuration for this project, and print what to give each MCP client
    Init(init::Arguments),
    #[command(flatten)]
    Configured(Configured),
    /// Print a script with which a shell completes napbox's commands and flags
    Completions(completions::Arguments),
    /// Print the JSON Schema of the configuration file
    #[command(after_help = examples!["napbox schema > napbox.schema.json"])]
    Schema,
}

/// The commands that read the configuration.
#[derive(Subcommand)]
#[command(defer = true)]
enum Configured {
    /// Serve a workspace to an MCP client
    Serve(serve::Arguments),
    /// Try each backend, and say how to fix those that do not work
    Doctor(doctor::Arguments),
    /// List what waits for you: hosts, keys, powers that a configuration file asks for, and changes to protected files
    Requests(requests::List),
    /// Allow a request, or all that the configuration asks for
    Approve(requests::Approve),
    /// Refuse a request, or take back the approval of a host or a key
    Deny(requests::Deny),
    /// Run one command in the workspace, passing on its streams and exit code
    Exec(exec::Arguments),
    /// Build the environment of `extra_pip` and `prepare`, so that no first command waits for it
    Prepare(prepare::Arguments),
    #[command(flatten)]
    History(history::Command),
    /// List, check, add and remove skills
    #[command(subcommand)]
    Skills(skills::Command),
    /// List, add and remove MCP servers, discover their tools and log in to them
    #[command(subcommand)]
    Mcp(mcp::Command),
    /// List, inspect, reset, destroy, fork, export and import workspaces; --workspace says which
    #[command(subcommand)]
    Workspace(workspace::Command),
    /// Move one machine's workspaces into a cluster
    #[command(subcommand)]
    Cluster(cluster::Command),
    /// Review and approve the tools that agents have made from projects
    #[command(subcommand)]
    Workbench(workbench::Command),
    /// Serve the dashboard alone, beside servers that speak stdio
    Dashboard(dashboard::Arguments),
    /// Run the scheduled missions that are due, as from cron
    #[command(after_help = examples!["napbox tick --config ~/app/napbox.toml"])]
    Tick,
    /// Write out the static gateway that runs inside a sandbox
    Gateway(gateway::Arguments),
}

/// Runs the `napbox` command.
pub fn main() -> ExitCode {
    napbox_shared::allocator::release_large_buffers_promptly();
    napbox_backends::register();
    let CommandLine { command, options } = CommandLine::parse();
    if let Err(error) = logging::start(muted_logs(&command)) {
        return usage_error(&error);
    }
    let outcome = match command {
        Command::Init(arguments) => init::run(options, arguments),
        Command::Completions(arguments) => completions::run(arguments).map(|()| ExitCode::SUCCESS),
        Command::Schema => print_json(&json_schema()).map(|()| ExitCode::SUCCESS),
        Command::Configured(command) => {
            let names_no_file =
                options.config.is_none() && std::env::var_os("NAPBOX_CONFIG").is_none_or(|file| file.is_empty());
            match Config::for_command_line(options.config.clone(), options.into_flags()) {
                Ok(config) => {
                    if names_no_file {
                        mention_unread_file(&config);
                    }
                    run(command, config)
                }
                Err(error) if matches!(command, Configured::Requests(_) | Configured::Deny(_)) && !names_no_file => {
                    let way_out =
                        "Hosts, keys and files can be answered without --config, given the same state directory";
                    return usage_error(&anyhow::anyhow!("{error:#}\n{way_out}."));
                }
                Err(error) => return usage_error(&error),
            }
        }
    };
    outcome.unwrap_or_else(|error| failure(&error))
}

fn mention_unread_file(config: &Config) {
    let Ok(here) = Path::new(init::FILE_NAME).canonicalize() else { return };
    if config.file.as_ref().and_then(|file| file.canonicalize().ok()) != Some(here) {
        tracing::warn!("./{0} is not read unless it is named; to use it, add `--config {0}`", init::FILE_NAME);
    }
}

/// The log's targets that would only repeat or clutter what a command prints.
fn muted_logs(command: &Command) -> &'static [&'static str] {
    match command {
        // A client's file that has no servers deserves no warning when `init` found it by itself.
        Command::Init(_) => &["napbox_mcp_config::layout"],
        Command::Configured(Configured::Exec(_)) => &[LOG_OF_FAILED_STARTS, LOG_OF_LOSSES, LOG_OF_HELD],
        Command::Configured(
            Configured::Doctor(_)
            | Configured::Mcp(_)
            | Configured::Workspace(_)
            | Configured::History(_)
            | Configured::Prepare(_),
        ) => &[LOG_OF_FAILED_STARTS],
        _ => &[],
    }
}

/// A cluster's workspaces are used through its replicas alone.
fn refuse_in_cluster(command: &Configured, config: &Config) -> Result<()> {
    use Configured::*;
    if !matches!(command, Requests(_) | Approve(_) | Deny(_) | Doctor(_)) {
        config.refuse_unapproved_cluster()?;
    }
    if config.cluster.is_none() && matches!(command, Serve(_)) {
        napbox_cluster::refuse_replicas_folder(&config.state_dir)?;
    }
    let works = match command {
        Serve(arguments) => arguments.suits_a_cluster(),
        Workspace(command) => matches!(command, workspace::Command::List { .. }),
        Exec(_) | Prepare(_) | History(_) | Workbench(_) | Dashboard(_) | Tick => false,
        Doctor(_) | Requests(_) | Approve(_) | Deny(_) | Skills(_) | Mcp(_) | Cluster(_) | Gateway(_) => true,
    };
    let is_needless = matches!(command, Tick) && config.cluster.is_some();
    ensure!(!is_needless, "`tick` cannot go with [cluster], whose replicas run the schedules themselves; leave it out");
    ensure!(
        works || config.cluster.is_none(),
        "this cannot go with [cluster], whose workspaces only its replicas can use; run `napbox serve --http`, without \
         --preview, and use its REST API or its dashboard"
    );
    Ok(())
}

fn run(command: Configured, config: Config) -> Result<ExitCode> {
    if let Err(error) = refuse_in_cluster(&command, &config) {
        return Ok(usage_error(&error));
    }
    // A cluster's requests are in its database.
    if matches!(command, Configured::Requests(_) | Configured::Approve(_) | Configured::Deny(_)) {
        napbox_cluster::Cluster::new(&config);
    }
    if !matches!(command, Configured::Requests(_) | Configured::Approve(_) | Configured::Deny(_))
        && let Some(notice) = config.waiting_notice()
    {
        tracing::warn!("{notice}");
    }
    if matches!(command, Configured::Serve(_) | Configured::Exec(_) | Configured::Doctor(_)) {
        config.sandbox.credentials.iter().flat_map(|it| &it.fault).for_each(|fault| tracing::warn!("{fault}"));
    }
    // One thread starts sooner and is enough for one client. Among many, one's large message would delay the rest.
    let mut runtime = match &command {
        Configured::Serve(arguments) if arguments.http.is_some() => Builder::new_multi_thread(),
        _ => Builder::new_current_thread(),
    };
    let runtime = runtime.enable_all().build()?;
    let success = |()| ExitCode::SUCCESS;
    let outcome = runtime.block_on(async {
        match command {
            Configured::Serve(arguments) => serve::run(config, arguments).await,
            Configured::Doctor(arguments) => doctor::run(&own_workspace(config), arguments).await,
            Configured::Requests(arguments) => requests::list(&config, arguments).map(success),
            Configured::Approve(arguments) => requests::approve(&config, arguments).map(success),
            Configured::Deny(arguments) => requests::deny(&config, arguments).map(success),
            Configured::Exec(arguments) => then_shut_down(config, async |own| exec::run(own, arguments).await).await,
            Configured::Prepare(arguments) => {
                then_shut_down(config, async |own| prepare::run(&own.provisioner, arguments).await).await
            }
            Configured::History(command) => then_shut_down(config, async |own| history::run(own, command).await).await,
            Configured::Skills(command) => skills::run(&own_workspace(config), command).await,
            Configured::Mcp(command) => mcp::run(&own_workspace(config), command).await,
            Configured::Workspace(command) => {
                then_shut_down(config, async |own| workspace::run(own, command).await).await
            }
            Configured::Cluster(command) => cluster::run(config, command).await,
            Configured::Workbench(command) => workbench::run(&config, command).await.map(success),
            Configured::Dashboard(arguments) => dashboard::run(config, arguments).await,
            Configured::Tick => tick::run(config).await,
            Configured::Gateway(arguments) => gateway::run(arguments).map(success),
        }
    });
    // A read of the standard input may be pending, and cannot be interrupted.
    runtime.shutdown_background();
    outcome
}

/// For a command that may wake the sandbox, or leave the history to be cleared up.
async fn then_shut_down(config: Config, work: impl AsyncFnOnce(&Workspace) -> Result<ExitCode>) -> Result<ExitCode> {
    let workspace = own_workspace(config);
    let outcome = work(&workspace).await;
    workspace.provisioner.shutdown().await;
    outcome
}

/// The workspace that the configuration names.
fn own_workspace(config: Config) -> Workspace {
    let id = config.workspace.id.clone();
    Provisioner::new(config, Owner::Operator, EXTENSIONS).workspace(id)
}
