//! `napbox skills`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;

use crate::skills::{Listing, Reach, Skill, Skipped, View, one_line, shorten};
use crate::{Config, Provisioner};

const SHOWN_DESCRIPTION_BYTES: usize = 100;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the workspace's skills
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Report each skill's problems, and fail if one is skipped
    Check,
}

#[derive(Serialize)]
struct Report {
    name: String,
    description: String,
    path: String,
    hidden: bool,
    warnings: Vec<String>,
}

pub async fn run(command: Command, config: Config) -> Result<ExitCode> {
    let id = config.workspace.id.clone();
    let provisioner = Provisioner::new(config);
    provisioner.skill_sources().stop_logging();
    let (reports, skipped) = provisioner.workspace(id).with_skills(inspect).await?;
    let mut output = String::new();
    let mut exit_code = ExitCode::SUCCESS;
    match command {
        Command::List { json } => {
            for skipped in &skipped {
                eprintln!("napbox: {skipped}");
            }
            output = if json { serde_json::to_string_pretty(&reports)? + "\n" } else { table(&reports) };
        }
        Command::Check => {
            for report in &reports {
                output.extend(report.warnings.iter().map(|warning| format!("warning: {}: {warning}\n", report.path)));
            }
            output.extend(skipped.iter().map(|skipped| format!("error: {skipped}\n")));
            let warned = reports.iter().filter(|report| !report.warnings.is_empty()).count();
            output += &format!("{} loaded, {warned} with warnings, {} skipped\n", reports.len(), skipped.len());
            if !skipped.is_empty() {
                exit_code = ExitCode::FAILURE;
            }
        }
    }
    super::print(output)?;
    Ok(exit_code)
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
    if skill.folder != skill.name {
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
        return "No skills. Name a skill or a folder of skills with --skills.\n".into();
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
