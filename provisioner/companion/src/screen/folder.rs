//! The folder whose HTML files become screens.

use std::collections::BTreeMap;

use anyhow::Result;
use napbox_base::ErrorKind;
use napbox_workspace::Workspace;

use super::{MAX_HTML_BYTES, ONLY, SCREEN, Screen};
use crate::{documents, files};

/// In the workdir.
const SCREEN_DIR: &str = ".screens";
const MAX_FILES: usize = 1000;

/// The path as the agent's tools and commands see it.
pub async fn screen_dir(workspace: &Workspace) -> String {
    format!("{}/{SCREEN_DIR}", workspace.site.workdir().await.unwrap_or_else(|| ".".into()))
}

pub async fn make_screen_dir(workspace: &Workspace) -> Result<()> {
    Ok(files::make_folder(workspace, SCREEN_DIR).await?)
}

/// Shows the newest of the HTML files that have appeared or changed since the last call.
pub async fn show_changed_file(workspace: &Workspace) -> Result<()> {
    let Screen { seen: before, problem, .. } = documents::read(workspace, Screen::of).await?;
    let entries = match files::entries(workspace, SCREEN_DIR, MAX_FILES).await {
        Ok(entries) => entries,
        Err(error) if error.kind() == ErrorKind::NotFound && problem.is_some() => Vec::new(),
        Err(error) if error.kind() == ErrorKind::Other => return Err(error.into()),
        Err(_) => return Ok(()),
    };
    let is_screen = |name: &str| [".html", ".htm"].iter().any(|ending| name.to_lowercase().ends_with(ending));
    let screens = entries.into_iter().filter(|entry| !entry.is_folder && is_screen(&entry.name));
    let seen: BTreeMap<_, _> = screens.map(|entry| (entry.name, entry.stamp)).collect();
    if seen == before {
        return Ok(());
    }
    let changed =
        seen.iter().filter(|(name, stamp)| !before.get(*name).is_some_and(|old| files::is_unchanged(old, stamp)));
    let mut newest = None;
    if let Some((name, _)) = changed.max_by_key(|(_, (_, modified))| *modified) {
        let html = files::read_text(workspace, &format!("{SCREEN_DIR}/{name}"), MAX_HTML_BYTES).await;
        newest = Some((name.clone(), html));
    }
    documents::change(workspace, move |documents| {
        let mut screen = Screen::of(documents)?;
        if screen.seen != before {
            return Ok(());
        }
        match newest {
            Some((name, Ok(html))) => screen.present(documents, html, Some(name))?,
            Some((name, Err(error))) => (screen.problem, screen.problem_file) = (Some(error.to_string()), Some(name)),
            None if screen.problem_file.as_ref().is_some_and(|name| seen.contains_key(name)) => {}
            None => (screen.problem, screen.problem_file) = (None, None),
        }
        documents.put(SCREEN, ONLY, &Screen { seen, ..screen })
    })
    .await
}
