//! `napbox mcp`.

use std::process::ExitCode;

use anyhow::{Error, Result, anyhow};
use futures::future::join_all;
use napbox_mcp_config::ServerEntry;
use napbox_shared::ServerName;
use napbox_workspace::{Rights, ServerReport, Workspace};

use super::mcp_entry::ServerFlags;
use super::output::{print, print_json};
use super::{login, progress_bar};

#[derive(clap::Subcommand)]
#[command(defer = true, after_help = examples!["napbox mcp list --mcp-config .mcp.json", "napbox mcp add time -- mcp-server-time"])]
pub enum Command {
    /// List the MCP servers, without starting any
    #[command(after_help = examples!["napbox mcp list --mcp-config .mcp.json"])]
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Add a server to the workspace, or replace one, without starting it
    #[command(after_help = examples![
        "napbox mcp add time -- mcp-server-time --local-timezone UTC",
        "napbox mcp add wiki --url https://wiki.example.com/mcp -H 'Authorization: Bearer ${WIKI_TOKEN}'",
    ])]
    Add {
        /// What to call it
        name: ServerName,
        #[command(flatten)]
        entry: Box<ServerFlags>,
    },
    /// Remove a server from the workspace, whether it was added or configured
    #[command(after_help = examples!["napbox mcp remove time"])]
    Remove {
        /// The server
        name: ServerName,
    },
    /// Start the MCP servers and store their tools, so that clients can list them with the sandbox asleep
    #[command(after_help = examples!["napbox mcp discover", "napbox mcp discover time wiki"])]
    Discover {
        /// Only these servers
        names: Vec<ServerName>,
    },
    /// Log in to an HTTP server that uses OAuth
    #[command(after_help = examples!["napbox mcp login wiki"])]
    Login {
        /// The server
        name: ServerName,
    },
    /// Forget the login to a server
    #[command(after_help = examples!["napbox mcp logout wiki"])]
    Logout {
        /// The server
        name: ServerName,
    },
}

pub async fn run(workspace: &Workspace, command: Command) -> Result<ExitCode> {
    let success = |()| ExitCode::SUCCESS;
    let outcome = match command {
        Command::List { json } => list(workspace, json).await.map(success),
        Command::Add { name, entry } => add(workspace, &name, *entry).await.map(success),
        Command::Remove { name } => remove(workspace, &name).await.map(success),
        Command::Discover { names } => discover(workspace, &names).await,
        Command::Login { name } => login::log_in(workspace, &name).await.map(success),
        Command::Logout { name } => login::log_out(workspace, &name).await.map(success),
    };
    workspace.close().await;
    outcome
}

async fn list(workspace: &Workspace, json: bool) -> Result<()> {
    let reports = workspace.servers.reports().await;
    if json {
        print_json(&reports)
    } else if reports.is_empty() {
        print("No MCP servers are configured. Run `napbox mcp add`, or name a file with --mcp-config.\n")
    } else {
        print(table(&reports))
    }
}

async fn add(workspace: &Workspace, name: &ServerName, entry: ServerFlags) -> Result<()> {
    workspace.servers.add(&workspace.context(Rights::Operator), name.as_str(), &entry.into_json()?).await?;
    print(format!("Added the MCP server `{name}` to the workspace `{}`.\n", workspace.id()))?;
    if let Some(ServerEntry::Disabled { reason, .. }) = workspace.servers.refresh().await.entry(name.as_str()) {
        print(format!("For now it is disabled: {reason}.\n"))?;
    }
    Ok(())
}

async fn remove(workspace: &Workspace, name: &ServerName) -> Result<()> {
    let id = workspace.id();
    print(if workspace.servers.remove(&workspace.context(Rights::Operator), name.as_str()).await? {
        format!("Removed the MCP server `{name}` from the workspace `{id}`.\n")
    } else {
        format!("The workspace `{id}` has no MCP server `{name}`, so nothing was removed.\n")
    })
}

async fn discover(workspace: &Workspace, names: &[ServerName]) -> Result<ExitCode> {
    let entries = &workspace.servers.refresh().await.entries;
    if let Some(unknown) = names.iter().find(|name| entries.iter().all(|entry| entry.name() != *name)) {
        return Err(no_such_server(unknown));
    }
    if entries.is_empty() {
        return list(workspace, false).await.map(|()| ExitCode::SUCCESS);
    }
    let is_wanted = |name: &str| names.is_empty() || names.iter().any(|wanted| wanted.as_str() == name);
    let usable = entries.iter().filter(|entry| entry.usable().is_some() && is_wanted(entry.name().as_str()));
    let discover = async |entry: &ServerEntry| (entry.name().clone(), workspace.servers.discover(entry.name()).await);
    let outcomes =
        progress_bar::during(&workspace.site.activity, "Discovering tools", join_all(usable.map(discover))).await;

    let mut reports = workspace.servers.reports().await;
    reports.retain(|report| is_wanted(&report.name));
    for (name, outcome) in outcomes {
        if let (Some(report), Err(error)) = (reports.iter_mut().find(|report| report.name == name.as_str()), outcome)
            && report.error.is_none()
        {
            report.state = "failed";
            report.error = Some(format!("{error:#}"));
        }
    }
    print(table(&reports))?;
    Ok(if reports.iter().any(|report| report.error.is_some()) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

pub fn no_such_server(name: &ServerName) -> Error {
    anyhow!("there is no MCP server `{name}`; `napbox mcp list` gives the names")
}

fn table(reports: &[ServerReport]) -> String {
    let width = reports.iter().map(|report| report.name.chars().count()).max().unwrap_or_default();
    let row = |ServerReport { name, location, state, tools, error, .. }: &ServerReport| {
        let summary = match (error, tools) {
            (Some(error), _) => format!("{state}: {}", error.replace('\n', "\n    ")),
            (None, Some(1)) => "1 tool".into(),
            (None, Some(count)) => format!("{count} tools"),
            (None, None) => "tools not known yet".into(),
        };
        format!("{name:width$}  {:7}  {summary}\n", location.unwrap_or("-"))
    };
    reports.iter().map(row).collect()
}
