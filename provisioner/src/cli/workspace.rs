//! `napbox workspace`.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::fs::File;

use super::{print, remark, report};
use crate::{Config, Provisioner, Workspace, WorkspaceFilter, WorkspaceSummary};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the workspaces in the state directory
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print the workspace's status as JSON, without waking it
    Status {
        #[arg(long, hide = true)]
        json: bool,
    },
    /// Drop its changes to skills and servers and its offloads, and keep its other files
    Reset,
    /// Delete it with all its files; the project and mounts stay
    Destroy,
    /// Write its files, skills, servers and settings to a tar.gz, without its secrets
    Export {
        /// The file to write, or - for the standard output
        file: PathBuf,
    },
    /// Replace it with an exported workspace
    Import {
        /// The file to read, or - for the standard input
        file: PathBuf,
    },
    /// Destroy the workspaces that are past `delete_after`, and remove what crashes left behind
    Prune {
        /// In place of `delete_after`, such as 30d
        #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
        older_than: Option<Duration>,
    },
}

pub async fn run(command: Command, config: Config) -> Result<ExitCode> {
    let id = config.workspace.id.clone();
    let provisioner = Provisioner::for_one_client(config);
    let workspace = provisioner.workspace(id.clone());
    match command {
        Command::List { json } => list(&provisioner, json).await?,
        Command::Status { .. } => {
            let mut status = workspace.status().await;
            status.state = provisioner.state_anywhere(&id);
            print(serde_json::to_string_pretty(&status)? + "\n")?;
        }
        Command::Reset | Command::Destroy if provisioner.find_workspace(id.clone()).await?.is_none() => {
            workspace.finish_erasure().await?;
            print(format!("Nothing is kept of the workspace {id}; `napbox workspace list` gives the ids.\n"))?;
        }
        Command::Reset => {
            workspace.reset().await?;
            print(format!("Reset {id}.\n"))?;
        }
        Command::Destroy => {
            workspace.destroy().await?;
            print(format!("Destroyed {id}.\n"))?;
        }
        Command::Export { file } => {
            let is_kept = provisioner.find_workspace(id.clone()).await?.is_some();
            ensure!(is_kept, "nothing is kept of the workspace {id}; `napbox workspace list` gives the ids");
            let exported = export(&workspace, &file).await;
            workspace.close().await;
            exported?;
        }
        Command::Import { file } => {
            import(&workspace, &file).await?;
            for server in workspace.list_mcps().await?.iter().filter(|server| server.state == "disabled") {
                remark(format_args!(
                    "the MCP server `{}` is disabled: {}",
                    server.name,
                    server.error.as_deref().unwrap_or_default()
                ));
            }
            print(format!("Imported {id}.\n"))?;
        }
        Command::Prune { older_than } => return prune(&provisioner, older_than).await,
    }
    Ok(ExitCode::SUCCESS)
}

/// The file appears only once it is whole.
async fn export(workspace: &Workspace, path: &Path) -> Result<()> {
    if path == "-" {
        ensure!(!io::stdout().is_terminal(), "an export is no text; name a file, or redirect the standard output");
        return Ok(workspace.export(tokio::io::stdout()).await?);
    }
    let cannot_write = || format!("cannot write {}", path.display());
    // A device or a pipe must not be replaced.
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        return Ok(workspace.export(File::create(path).await.with_context(cannot_write)?).await?);
    }
    let whole = std::path::absolute(path).with_context(cannot_write)?;
    let (file, passing_name) = NamedTempFile::new_in(whole.with_file_name(""))
        .map_err(|error| io::Error::from(error.kind()))
        .with_context(cannot_write)?
        .into_parts();
    workspace.export(File::from_std(file)).await?;
    passing_name.persist(path).with_context(cannot_write)?;
    print(format!("Exported {} to {}.\n", workspace.id(), path.display()))
}

async fn import(workspace: &Workspace, path: &Path) -> Result<()> {
    if path == "-" {
        return Ok(workspace.import(tokio::io::stdin()).await?);
    }
    Ok(workspace.import(File::open(path).await.with_context(|| format!("cannot read {}", path.display()))?).await?)
}

async fn list(provisioner: &Provisioner, json: bool) -> Result<()> {
    let (mut workspaces, mut after) = (Vec::new(), None);
    loop {
        let page = provisioner.list_workspaces(WorkspaceFilter { after, ..Default::default() }).await?;
        workspaces.extend(page.workspaces);
        after = page.next;
        if after.is_none() {
            break;
        }
    }
    if json {
        return print(serde_json::to_string_pretty(&workspaces)? + "\n");
    }
    if workspaces.is_empty() {
        return print(format!("There are no workspaces in {}.\n", provisioner.config().state_dir.display()));
    }
    let width = workspaces.iter().map(|workspace| workspace.id.as_str().len()).max().unwrap_or_default();
    let row = |WorkspaceSummary { id, state, backend, last_used_at, .. }: &WorkspaceSummary| {
        let (state, backend) = (json!(state), backend.as_deref().unwrap_or("-"));
        format!("{id:width$}  {:6}  {backend:10}  last used {last_used_at}\n", state.as_str().unwrap_or_default())
    };
    print(workspaces.iter().map(row).collect::<String>())
}

async fn prune(provisioner: &Provisioner, older_than: Option<Duration>) -> Result<ExitCode> {
    let pruned = provisioner.prune(older_than).await?;
    print(match older_than.or(provisioner.config().workspace.delete_after) {
        None => "No workspace was destroyed: set `delete_after` under [workspace], or give --older-than.\n".into(),
        Some(_) if pruned.destroyed.is_empty() => "No workspace has been unused for that long.\n".into(),
        Some(_) => pruned.destroyed.iter().map(|id| format!("Destroyed {id}.\n")).collect::<String>(),
    })?;
    Ok(pruned.failures.into_iter().fold(ExitCode::SUCCESS, |_, failure| report(&failure.into(), ExitCode::FAILURE)))
}
