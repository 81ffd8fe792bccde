//! Screens: HTML that the agent shows in the user's browser, and the clicks that come back.

mod clicks;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use napbox_base::{ErrorKind, is_same_secret, now_ms};
use napbox_shared::random_token;
use napbox_store::{Document, Documents, StoredDocument};
use napbox_workspace::Workspace;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::documents;
use crate::export_record::{MAX_COUNT, Record};
use crate::files::{self, Stamp};
pub use clicks::{Click, click, clicks_after, latest_clicks, rewrite_events, state_dir};

/// In the workdir.
const SCREEN_DIR: &str = ".screens";
const MAX_FILES: usize = 1000;
const MAX_HTML_BYTES: usize = 2 << 20;
/// Each of these shelves has one document.
const SCREEN: &str = "screen";
const HTML: &str = "screen-html";
const ONLY: u32 = 1;
pub const SHELVES: [&str; 3] = [SCREEN, HTML, clicks::CLICKS];

#[derive(Default, Serialize, Deserialize)]
struct Screen {
    /// Opens this workspace's screen and nothing else, so the agent may have it.
    key: String,
    /// 0 until a screen is shown.
    screen_id: u32,
    /// Also counts the edits of a screen's file.
    version: u32,
    title: Option<String>,
    file: Option<String>,
    selection: Vec<String>,
    shown_ms: i64,
    /// The size and time of each file in `SCREEN_DIR`, as last seen.
    seen: BTreeMap<String, Stamp>,
    /// Why the newest file is not shown.
    problem: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Html(String);

impl Document for Screen {}
impl Document for Html {}

impl Screen {
    fn of(documents: &Documents<'_>) -> Result<Self> {
        Ok(documents.get(SCREEN, ONLY)?.unwrap_or_default())
    }

    /// An edit of the displayed file keeps its `screen_id` and selection.
    fn present(&mut self, documents: &Documents<'_>, html: String, file: Option<String>) -> Result<()> {
        if file.is_none() || file != self.file {
            self.screen_id += 1;
            self.selection.clear();
        }
        self.version += 1;
        self.shown_ms = now_ms();
        self.problem = None;
        self.title = file.clone();
        self.file = file;
        documents.put(HTML, ONLY, &Html(html))
    }
}

/// The path as the agent's tools and commands see it.
pub async fn screen_dir(workspace: &Workspace) -> String {
    format!("{}/{SCREEN_DIR}", workspace.site.workdir().await.unwrap_or_else(|| ".".into()))
}

pub async fn make_screen_dir(workspace: &Workspace) -> Result<()> {
    Ok(files::make_folder(workspace, SCREEN_DIR).await?)
}

/// Makes the key if there is none.
pub async fn key(workspace: &Workspace) -> Result<String> {
    let key = documents::read(workspace, Screen::of).await?.key;
    if !key.is_empty() {
        return Ok(key);
    }
    let creating = documents::change(workspace, move |documents| {
        let mut screen = Screen::of(documents)?;
        if screen.key.is_empty() {
            screen.key = random_token();
        }
        documents.put(SCREEN, ONLY, &screen).map(|()| screen.key)
    });
    creating.await
}

pub async fn is_key(workspace: &Workspace, presented: &str) -> bool {
    let screen = documents::read(workspace, Screen::of).await;
    screen.is_ok_and(|screen| !screen.key.is_empty() && is_same_secret(presented, &screen.key))
}

pub async fn was_shown(workspace: &Workspace) -> Result<bool> {
    Ok(documents::read(workspace, Screen::of).await?.screen_id > 0)
}

pub async fn show(workspace: &Workspace, html: String, title: Option<String>) -> Result<()> {
    let bytes = html.len();
    ensure!(bytes <= MAX_HTML_BYTES, "`html` has {bytes} bytes and may have {MAX_HTML_BYTES}; shrink its images");
    // Otherwise a file that was written earlier would replace this screen at the next poll.
    show_changed_file(workspace).await?;
    documents::change(workspace, move |documents| {
        let mut screen = Screen::of(documents)?;
        screen.present(documents, html, None)?;
        documents.put(SCREEN, ONLY, &Screen { title, ..screen })
    })
    .await
}

/// The present screen. It comes with its HTML if `known_version` is given and is out of date.
pub async fn current(workspace: &Workspace, known_version: Option<u32>) -> Result<Value> {
    show_changed_file(workspace).await?;
    documents::read(workspace, move |documents| {
        let Screen { screen_id, version, title, selection, shown_ms, problem, .. } = Screen::of(documents)?;
        let is_wanted = known_version.is_some_and(|known| known != version);
        let html: Option<Html> = if is_wanted { documents.get(HTML, ONLY)? } else { None };
        Ok(json!({
            "screen_id": screen_id,
            "version": version,
            "title": title,
            "selection": selection,
            "shown_ms": shown_ms,
            "problem": problem,
            "html": html,
        }))
    })
    .await
}

/// Prepares a record for export or import. The key is a secret, so the copy gets a new one.
pub fn sanitize(record: &Record<'_>) -> Result<StoredDocument> {
    match record.shelf {
        SCREEN => record.rewrite(1, |screen: &mut Screen| {
            ensure!(screen.screen_id.max(screen.version) <= MAX_COUNT, "its numbers are out of range");
            screen.key.clear();
            Ok(())
        }),
        HTML => record.rewrite(1, |Html(html)| {
            // A byte of a file that is not UTF-8 becomes three.
            ensure!(html.len() <= 3 * MAX_HTML_BYTES, "it is larger than a screen");
            Ok(())
        }),
        _ => record.rewrite(clicks::KEPT_CLICKS, |event: &mut clicks::ClickEvent| record.check_id(event.seq)),
    }
}

/// Shows the newest of the HTML files that have appeared or changed since the last call.
async fn show_changed_file(workspace: &Workspace) -> Result<()> {
    let entries = match files::entries(workspace, SCREEN_DIR, MAX_FILES).await {
        Ok(entries) => entries,
        Err(error) if error.kind() == ErrorKind::Other => return Err(error.into()),
        Err(_) => return Ok(()),
    };
    let is_screen = |name: &str| [".html", ".htm"].iter().any(|ending| name.to_lowercase().ends_with(ending));
    let screens = entries.into_iter().filter(|entry| !entry.is_folder && is_screen(&entry.name));
    let seen: BTreeMap<_, _> = screens.map(|entry| (entry.name, entry.stamp)).collect();
    let before = documents::read(workspace, Screen::of).await?.seen;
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
            Some((_, Err(error))) => screen.problem = Some(error.to_string()),
            None => {}
        }
        documents.put(SCREEN, ONLY, &Screen { seen, ..screen })
    })
    .await
}
