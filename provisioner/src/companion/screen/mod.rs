//! Screens: HTML that the agent shows in the user's browser, and the clicks that come back.

mod clicks;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use napbox_shared::names::random_token;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use clicks::{Click, click, clicks_after, latest_clicks, rewrite_events, state_dir};

use super::files::{self, Stamp};
use super::transfer::{MAX_COUNT, Record};
use super::{change, read};
use crate::clock::now_ms;
use crate::secret::is_same_secret;
use crate::store::{Document, Documents, StoredDocument};
use crate::{ErrorKind, Workspace};

/// In the workdir.
const SCREEN_DIR: &str = ".screens";
const MAX_FILES: usize = 1000;
const MAX_HTML_BYTES: usize = 2 << 20;
/// Each of these shelves has one document.
const STAGE: &str = "screen";
const HTML: &str = "screen-html";
const ONLY: u32 = 1;
pub const SHELVES: [&str; 3] = [STAGE, HTML, clicks::CLICKS];

/// All of the present screen but its HTML.
#[derive(Default, Serialize, Deserialize)]
struct Stage {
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

impl Document for Stage {}
impl Document for Html {}

impl Stage {
    fn of(documents: &Documents<'_>) -> Result<Self> {
        Ok(documents.get(STAGE, ONLY)?.unwrap_or_default())
    }

    /// An edit of the file that is on show stays the same screen.
    fn present(&mut self, documents: &Documents<'_>, html: String, file: Option<String>) -> Result<()> {
        if file.is_none() || file != self.file {
            self.screen_id += 1;
            self.selection.clear();
        }
        (self.version, self.shown_ms, self.problem) = (self.version + 1, now_ms(), None);
        (self.title, self.file) = (file.clone(), file);
        documents.put(HTML, ONLY, &Html(html))
    }
}

/// As the agent's tools and commands reach it.
pub fn screen_dir(workspace: &Workspace) -> String {
    format!("{}/{SCREEN_DIR}", workspace.workdir().unwrap_or_else(|| ".".into()))
}

pub async fn make_screen_dir(workspace: &Workspace) -> Result<()> {
    Ok(files::make_folder(workspace, SCREEN_DIR).await?)
}

/// Makes the key if there is none.
pub fn key(workspace: &Workspace) -> Result<String> {
    match read(workspace, Stage::of)?.key {
        key if !key.is_empty() => Ok(key),
        _ => change(workspace, |documents| {
            let mut stage = Stage::of(documents)?;
            if stage.key.is_empty() {
                stage.key = random_token();
            }
            documents.put(STAGE, ONLY, &stage).map(|()| stage.key)
        }),
    }
}

pub fn is_key(workspace: &Workspace, presented: &str) -> bool {
    read(workspace, Stage::of).is_ok_and(|stage| !stage.key.is_empty() && is_same_secret(presented, &stage.key))
}

pub fn was_shown(workspace: &Workspace) -> Result<bool> {
    Ok(read(workspace, Stage::of)?.screen_id > 0)
}

pub async fn show(workspace: &Workspace, html: String, title: Option<String>) -> Result<()> {
    let bytes = html.len();
    ensure!(bytes <= MAX_HTML_BYTES, "`html` has {bytes} bytes and may have {MAX_HTML_BYTES}; shrink its images");
    // A file that was written earlier must not take this screen's place later.
    follow_folder(workspace).await?;
    change(workspace, |documents| {
        let mut stage = Stage::of(documents)?;
        stage.present(documents, html, None)?;
        documents.put(STAGE, ONLY, &Stage { title, ..stage })
    })
}

/// The present screen. It comes with its HTML if `known_version` is given and is out of date.
pub async fn current(workspace: &Workspace, known_version: Option<u32>) -> Result<Value> {
    follow_folder(workspace).await?;
    read(workspace, |documents| {
        let Stage { screen_id, version, title, selection, shown_ms, problem, .. } = Stage::of(documents)?;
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
}

/// A record as it travels in an export. The key is a token, so the copy gets its own.
pub fn admit(record: &Record<'_>) -> Result<StoredDocument> {
    match record.shelf {
        STAGE => record.rewrite(1, |stage: &mut Stage| {
            ensure!(stage.screen_id.max(stage.version) <= MAX_COUNT, "its numbers are out of range");
            stage.key.clear();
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

/// Shows the newest of the HTML files that have appeared or changed since the last look.
async fn follow_folder(workspace: &Workspace) -> Result<()> {
    let entries = match files::entries(workspace, SCREEN_DIR, MAX_FILES).await {
        Ok(entries) => entries,
        Err(error) if error.kind() == ErrorKind::Other => return Err(error.into()),
        Err(_) => return Ok(()),
    };
    let is_screen = |name: &str| [".html", ".htm"].iter().any(|ending| name.to_lowercase().ends_with(ending));
    let screens = entries.into_iter().filter(|entry| !entry.is_folder && is_screen(&entry.name));
    let seen: BTreeMap<_, _> = screens.map(|entry| (entry.name, entry.stamp)).collect();
    let before = read(workspace, Stage::of)?.seen;
    if seen == before {
        return Ok(());
    }
    let changed =
        seen.iter().filter(|(name, stamp)| !before.get(*name).is_some_and(|old| files::is_unchanged(old, stamp)));
    let newest = match changed.max_by_key(|(_, (_, modified))| *modified) {
        Some((name, _)) => {
            Some((name.clone(), files::read_text(workspace, &format!("{SCREEN_DIR}/{name}"), MAX_HTML_BYTES).await))
        }
        None => None,
    };
    change(workspace, |documents| {
        let mut stage = Stage::of(documents)?;
        if stage.seen != before {
            return Ok(());
        }
        match newest {
            Some((name, Ok(html))) => stage.present(documents, html, Some(name))?,
            Some((_, Err(error))) => stage.problem = Some(error.to_string()),
            None => {}
        }
        documents.put(STAGE, ONLY, &Stage { seen, ..stage })
    })
}
