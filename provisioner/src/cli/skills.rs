//! `napbox skills`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use napbox_base::{one_line, shorten};
use napbox_skills::{AddedSkill, Listing, Reach, Skill, Skipped, View};
use napbox_workspace::Workspace;
use serde::Serialize;
use tokio::io::AsyncRead;

use super::output::{print, print_json, print_notice};
use super::progress_bar;

const SHOWN_DESCRIPTION_BYTES: usize = 100;

#[derive(clap::Subcommand)]
#[command(defer = true, after_help = examples!["napbox skills check --skills ./skills", "napbox skills add pdf.zip"])]
pub enum Command {
    /// List the workspace's skills
    #[command(after_help = examples!["napbox skills list --skills ./skills --json"])]
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Report each skill's problems, and fail if one is skipped
    #[command(after_help = examples!["napbox skills check --skills ./skills"])]
    Check,
    /// Add skills to the workspace, replacing any of the same name
    #[command(after_help = examples!["napbox skills add ./skills/pdf", "napbox skills add - < skills.tar.gz"])]
    Add {
        /// A skill's folder or SKILL.md, a folder of skills, or an archive (zip, .skill, tar, tar.gz; `-` for stdin)
        source: PathBuf,
    },
    /// Remove a skill from the workspace; one that the configuration names returns on reset
    #[command(after_help = examples!["napbox skills remove pdf"])]
    Remove {
        /// The skill's name
        name: String,
    },
}

#[derive(Serialize)]
struct Report {
    name: String,
    description: String,
    path: String,
    hidden: bool,
    warnings: Vec<String>,
}

pub async fn run(workspace: &Workspace, command: Command) -> Result<ExitCode> {
    workspace.provisioner.host().config.skill_sources.stop_logging();
    match command {
        Command::List { json } => list(workspace, json).await?,
        Command::Check => return check(workspace).await,
        Command::Add { source } => add(workspace, &source).await?,
        Command::Remove { name } => print(match workspace.skills.remove(&name).await? {
            true => format!("Removed {name}.\n"),
            false => format!("There is no skill {name:?}, so nothing was removed.\n"),
        })?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn list(workspace: &Workspace, json: bool) -> Result<()> {
    let (reports, skipped) = workspace.skills.read(inspect).await?;
    skipped.iter().for_each(print_notice);
    if json { print_json(&reports) } else { print(table(&reports)) }
}

async fn check(workspace: &Workspace) -> Result<ExitCode> {
    let (reports, skipped) = workspace.skills.read(inspect).await?;
    let mut output = String::new();
    for report in &reports {
        output.extend(report.warnings.iter().map(|warning| format!("warning: {}: {warning}\n", report.path)));
    }
    output.extend(skipped.iter().map(|skipped| format!("error: {skipped}\n")));
    let warned = reports.iter().filter(|report| !report.warnings.is_empty()).count();
    output += &format!("{} loaded, {warned} with warnings, {} skipped\n", reports.len(), skipped.len());
    print(output)?;
    Ok(if skipped.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn add(workspace: &Workspace, source: &Path) -> Result<()> {
    let added = match source.to_str() {
        Some("-") => {
            let add = async |input: &mut (dyn AsyncRead + Unpin)| workspace.skills.add_archive(input).await;
            progress_bar::while_reading("Adding skills", tokio::io::stdin(), None, add).await?
        }
        _ => progress_bar::during(&workspace.site.activity, "Adding skills", workspace.skills.add(source)).await?,
    };
    for AddedSkill { name, changed, warnings, .. } in added {
        warnings.iter().for_each(|warning| print_notice(format_args!("warning: {name}: {warning}")));
        print(if changed { format!("Added {name}.\n") } else { format!("{name} is added already.\n") })?;
    }
    Ok(())
}

fn inspect(view: &View<'_>) -> Result<(Vec<Report>, Vec<Skipped>)> {
    let Listing { skills, mut skipped } = view.list()?;
    let mut reports = Vec::new();
    for skill in skills {
        match report(view, &skill) {
            Ok(report) => reports.push(report),
            Err(error) => skipped.push(Skipped { path: PathBuf::from(skill.folder), reason: format!("{error:#}") }),
        }
    }
    Ok((reports, skipped))
}

fn report(view: &View<'_>, skill: &Skill) -> Result<Report> {
    let open = view.open(&skill.folder)?;
    let contents = open.files.contents(Reach::Everything);
    let mut warnings = skill.header.warnings.clone();
    warnings.extend(skill.source.iter().flat_map(|source| source.warnings()));
    if skill.folder != skill.name && skill.source.as_ref().is_none_or(|source| source.own_name() == skill.name) {
        warnings.push(format!("its folder in the sandbox is {}", open.base.display()));
    }
    warnings.extend(contents.excess.into_iter().chain(contents.warnings));
    Ok(Report {
        name: skill.name.clone(),
        description: skill.header.description.clone(),
        path: open.host_path.display().to_string(),
        hidden: skill.header.hidden,
        warnings,
    })
}

fn table(reports: &[Report]) -> String {
    if reports.is_empty() {
        return "No skills. Name a skill or a folder of skills with --skills, or run `napbox skills add`.\n".into();
    }
    let width = reports.iter().map(|report| report.name.chars().count()).max().unwrap_or(0);
    let row = |report: &Report| {
        let description = one_line(&report.description);
        let shown = shorten(&description, SHOWN_DESCRIPTION_BYTES);
        let ellipsis = if shown.len() < description.len() { "…" } else { "" };
        let hidden = if report.hidden { "(hidden) " } else { "" };
        format!("{:width$}  {hidden}{shown}{ellipsis}\n", report.name)
    };
    reports.iter().map(row).collect()
}
