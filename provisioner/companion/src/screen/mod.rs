//! Screens: HTML that the agent shows in the user's browser, and the clicks that come back.

mod clicks;
mod folder;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use napbox_base::{is_same_secret, now_ms};
use napbox_shared::random_token;
use napbox_store::{Document, Documents, StoredDocument};
use napbox_workspace::Workspace;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::documents;
use crate::export_record::{MAX_COUNT, Record};
use crate::files::Stamp;
pub use clicks::{Click, click, clicks_after, latest_clicks, rewrite_events, state_dir};
use folder::show_changed_file;
pub use folder::{make_screen_dir, screen_dir};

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
    /// As [picks](Click).
    selection: Vec<String>,
    /// The last click before this version was shown.
    #[serde(default)]
    clicks_before: u32,
    /// It was cleared.
    #[serde(default)]
    is_blank: bool,
    shown_ms: i64,
    /// The size and time of each file in the screens' folder, as last seen.
    seen: BTreeMap<String, Stamp>,
    /// Why the newest file is not shown.
    problem: Option<String>,
    #[serde(default)]
    problem_file: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Html(String);

impl Document for Screen {}
impl Document for Html {}

impl Screen {
    fn of(documents: &Documents<'_>) -> Result<Self> {
        Ok(documents.get(SCREEN, ONLY)?.unwrap_or_default())
    }

    /// An edit of the displayed file keeps its `screen_id`. What was chosen before it may now mean something else.
    fn present(&mut self, documents: &Documents<'_>, html: String, file: Option<String>) -> Result<()> {
        (self.problem, self.problem_file) = (None, None);
        if file.is_none() || file != self.file {
            self.screen_id += 1;
        } else if documents.get(HTML, ONLY)?.is_some_and(|Html(shown)| shown == html) {
            return Ok(());
        }
        self.selection.clear();
        self.clicks_before = documents.last_number(clicks::CLICKS)?;
        self.is_blank = html.trim().is_empty();
        self.version += 1;
        self.shown_ms = now_ms();
        self.title = file.clone();
        self.file = file;
        documents.put(HTML, ONLY, &Html(html))
    }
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
    documents::read(workspace, Screen::of).await.map(|screen| screen.screen_id > 0 && !screen.is_blank)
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
        let Screen { screen_id, version, title, selection, clicks_before, is_blank, shown_ms, problem, .. } =
            Screen::of(documents)?;
        let cursor = documents.last_number(clicks::CLICKS)?;
        let is_wanted = known_version.is_some_and(|known| known != version);
        let html: Option<Html> = if is_wanted { documents.get(HTML, ONLY)? } else { None };
        Ok(json!({
            "screen_id": screen_id,
            "version": version,
            "title": title,
            "is_blank": is_blank || screen_id == 0,
            "selection": selection.iter().map(|pick| clicks::name_of(pick)).collect::<Vec<_>>(),
            // Until the first click, what the screen itself marks as selected stays so.
            "picks": (cursor > clicks_before).then_some(&selection),
            "clicks_before": clicks_before,
            "cursor": cursor,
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
