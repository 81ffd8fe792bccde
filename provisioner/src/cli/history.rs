//! `napbox history`, `checkpoint`, `diff`, `undo` and `restore`.

use std::process::ExitCode;

use anyhow::Result;
use napbox_base::printable;
use napbox_workspace::history::{MAX_DIFF_BYTES, Selection};
use napbox_workspace::{Reversal, Workspace};

use super::output::{print, print_json, print_notice};
use super::progress_bar;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// List the calls that changed files, newest first
    #[command(after_help = examples!["napbox history --config napbox.toml", "napbox history --path src/main.rs"])]
    History {
        #[command(flatten)]
        options: Options,
        /// Delete the workspace's whole history instead, or the checkpoint ID
        #[arg(long, value_name = "ID", conflicts_with_all = ["path", "json"])]
        purge: Option<Option<String>>,
    },
    /// Make a named checkpoint, which has every file and is never dropped for room
    #[command(after_help = examples!["napbox checkpoint base --config napbox.toml"])]
    Checkpoint {
        /// What to call it; `napbox restore` takes this too
        label: Option<String>,
    },
    /// Show what a call changed
    #[command(after_help = examples!["napbox diff --config napbox.toml", "napbox diff 7 --path src"])]
    Diff {
        /// Its checkpoint [default: the newest call]
        id: Option<String>,
        #[command(flatten)]
        options: Options,
    },
    /// Reverse one call's changes, except to files that have changed since
    #[command(after_help = examples!["napbox undo --config napbox.toml", "napbox undo 7"])]
    Undo {
        /// Its checkpoint [default: the newest call]
        id: Option<String>,
        #[command(flatten)]
        options: Options,
    },
    /// Make all files as they were at a checkpoint; this can be undone too
    #[command(after_help = examples!["napbox restore 7 --config napbox.toml", "napbox restore before-1"])]
    Restore {
        /// The checkpoint, or before-ID for the files before its changes
        id: String,
        #[command(flatten)]
        options: Options,
    },
}

#[derive(clap::Args)]
pub struct Options {
    /// Only this file or folder, from the project or else the workdir
    #[arg(long)]
    path: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(workspace: &Workspace, command: Command) -> Result<ExitCode> {
    let history = &workspace.history;
    let (id, activity) = (workspace.id(), &workspace.site.activity);
    match command {
        Command::History { purge: Some(checkpoint), .. } => {
            let was_there = history.purge(checkpoint.as_deref()).await?;
            let what = checkpoint.map_or("history".into(), |checkpoint| format!("checkpoint {checkpoint}"));
            print(if was_there { format!("Deleted the {what} of {id}.\n") } else { format!("{id} has no {what}.\n") })?;
        }
        Command::History { options: Options { path, json }, purge: None } => {
            let list = history.list(Selection { id: None, path: path.clone() }, usize::MAX).await?;
            match json {
                true => print_json(&list.checkpoints)?,
                false if list.checkpoints.is_empty() && path.is_none() => {
                    print(format!("No call has changed a file in the workspace {id}.\n"))?
                }
                false => print(list.text(path.as_deref()) + "\n")?,
            }
        }
        Command::Checkpoint { label } => {
            let made = progress_bar::during(activity, "Copying files", history.name(label)).await?;
            print(format!("Made checkpoint {}.\n", made.id))?;
        }
        Command::Diff { id, options: Options { path, json } } => {
            let diff = history.diff(Selection { id, path }, MAX_DIFF_BYTES).await?;
            if json {
                return print_json(&diff).map(|()| ExitCode::SUCCESS);
            }
            // A sandbox wrote these files, and a terminal would obey their escape codes.
            let lines: String = diff.diff.lines().map(|line| printable(line) + "\n").collect();
            print(format!(
                "Checkpoint {}: {}\n{lines}",
                diff.checkpoint,
                if diff.summary.is_empty() { "no changes" } else { &diff.summary }
            ))?;
            diff.truncated.then(|| print_notice("the diff is cut short; see one file with --path"));
        }
        Command::Undo { id, options: Options { path, json } } => {
            let undoing = history.undo(Selection { id, path }, true);
            return report(progress_bar::during(activity, "Undoing", undoing).await?, json);
        }
        Command::Restore { id, options: Options { path, json } } => {
            let restoring = history.restore(Selection { id: Some(id), path }, true);
            return report(progress_bar::during(activity, "Restoring", restoring).await?, json);
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn report(reversal: Reversal, json: bool) -> Result<ExitCode> {
    if json { print_json(&reversal) } else { print(format!("{}\n", reversal.message)) }?;
    Ok(if reversal.conflicts.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
