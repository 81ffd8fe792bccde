//! The `skill` tool.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use futures::future::BoxFuture;
use napbox_base::one_line;
use napbox_shared::view::{self, Selection, Window};
use napbox_shared::without_dots;
use napbox_skills::{OpenSkill, View, instructions, search};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{read, unless_blank};
use crate::{Call, CallContext, ToolOutput, Workspace};

const PURPOSE: &str = "Open a skill: instructions, scripts and references for one kind of task. When one fits the \
    task, open it by `name` first and follow it. With no arguments, lists them.\n\n";
const NO_SKILLS: &str = "There are no skills yet. To make one, write skills/<name>/SKILL.md in the workdir, with \
    `name` and `description` in its front matter.";
const DEFAULT_MATCHES: usize = 20;
/// The size limit for one page of the skill list.
const PAGE_BYTES: usize = 48 << 10;

#[derive(Deserialize, JsonSchema)]
pub struct Skill {
    /// The skill to open
    #[schemars(extend("aliases" = ["skill"]))]
    name: Option<String>,
    /// With `name`: one of its files or folders to read instead
    #[schemars(extend("aliases" = ["path", "file_path"]))]
    file: Option<String>,
    /// Words to search the skills for
    query: Option<String>,
    #[schemars(extend("hidden" = true, "aliases" = ["arguments"]))]
    args: Option<String>,
    /// A file's first line to show, or how many skills to pass over
    offset: Option<u64>,
    /// How many lines or skills to show
    #[schemars(range(min = 1))]
    limit: Option<u64>,
}

pub fn describe<'w>(workspace: &'w Workspace, context: &'w CallContext) -> BoxFuture<'w, String> {
    Box::pin(async {
        let catalogue = workspace.skills.catalogue(context, Instant::now()).await.in_tool;
        format!("{PURPOSE}{}", if catalogue.is_empty() { NO_SKILLS } else { &catalogue })
    })
}

pub async fn skill(call: Call, Skill { name, file, query, args, offset, limit }: Skill) -> Result<ToolOutput> {
    let [name, file, query, args] = [name, file, query, args].map(unless_blank);
    let window = Window { offset: offset.unwrap_or(0), limit: limit.unwrap_or(0) };
    let (skills, wake) = (&call.workspace.skills, call.context.wake);
    match (name, file) {
        (None, None) => skills.read_as(wake, move |skills| list(skills, query.as_deref(), window)).await,
        (None, Some(_)) => bail!("skill: `file` needs the skill's `name` too"),
        (Some(name), None) => {
            let render =
                move |skills: &View<'_>| instructions::render(skills, &open_for_model(skills, &name)?, args.as_deref());
            skills.read_as(wake, render).await.map(ToolOutput::text)
        }
        (Some(name), Some(file)) => {
            let selection = Selection { window, ..Selection::default() };
            let read = move |skills: &View<'_>| read_file(skills, &open_for_model(skills, &name)?, &file, selection);
            let (path, view) = skills.read_as(wake, read).await?;
            read::show(&call, &path.to_string_lossy(), selection, view).await
        }
    }
}

fn open_for_model(skills: &View<'_>, name: &str) -> Result<OpenSkill> {
    let open = skills.find(name)?;
    ensure!(
        !open.skill.header.hidden,
        "the skill {:?} disables model invocation; only the user can start it, as a prompt",
        open.skill.name
    );
    skills.note_opened(&open);
    Ok(open)
}

fn read_file(
    skills: &View<'_>,
    open: &OpenSkill,
    file: &str,
    selection: Selection,
) -> Result<(PathBuf, Option<view::View>)> {
    let path = without_dots(&open.base.join(file));
    let node = match (path.strip_prefix(&open.base), path.strip_prefix(skills.skills_path())) {
        (Ok(own), _) => Some(open.open_path(own)?),
        (_, Ok(sibling)) => skills.open_path(sibling)?,
        _ => None,
    };
    let Some(node) = node else {
        bail!("{file:?} is outside the skills; give a path in {}, or use `read`", open.base.display());
    };
    let view = node.show(&path, selection)?;
    Ok((path, view))
}

fn list(skills: &View<'_>, query: Option<&str>, window: Window) -> Result<ToolOutput> {
    let listing = skills.list()?;
    let visible: Vec<_> = listing.skills.iter().filter(|skill| !skill.header.hidden).collect();
    let matches = query.map_or_else(|| visible.clone(), |query| search::rank(&visible, query));
    let offset = window.offset as usize;
    let limit = match window.limit {
        0 if query.is_some() => DEFAULT_MATCHES,
        0 => usize::MAX,
        limit => limit as usize,
    };

    let mut text = String::new();
    let mut page = Vec::new();
    for skill in matches.iter().skip(offset).take(limit) {
        if text.len() > PAGE_BYTES {
            break;
        }
        text += &format!("- {}: {}\n", skill.name, one_line(&skill.header.description));
        page.push(json!({ "name": skill.name, "description": skill.header.description.trim() }));
    }
    let total = matches.len();
    let end = offset.saturating_add(page.len());
    let mut notes: Vec<_> = skills.skipped_copies(&listing).take(DEFAULT_MATCHES).collect();
    if visible.is_empty() {
        notes.push(NO_SKILLS.into());
    } else if total == 0 {
        notes.push(format!(
            "None of the {} skills matches. Try other words, or list them with no arguments.",
            visible.len()
        ));
    } else if page.is_empty() {
        notes.push(format!("There are only {total}; give a smaller `offset`."));
    } else if end < total {
        notes.push(format!("{} more: call again with `offset` {end}, or narrow it with `query`.", total - end));
    }
    let mut structured = json!({ "skills": page, "total": total });
    if end < total {
        structured["next_offset"] = end.into();
    }
    if !notes.is_empty() {
        structured["note"] = notes.join("\n").into();
    }
    Ok(ToolOutput::text((text + &notes.join("\n")).trim_end()).with_structured(structured))
}
