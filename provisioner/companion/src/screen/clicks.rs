//! Clicks on a screen. Its own script can forge them, so a click is never an approval.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use napbox_base::{create_private_dir, now_ms, replace_file, shorten};
use napbox_store::{Document, Documents};
use napbox_workspace::Workspace;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ONLY, SCREEN, Screen};
use crate::{conflict, documents, invalid};

pub(super) const CLICKS: &str = "screen-clicks";
pub(super) const KEPT_CLICKS: u32 = 1000;
const EVENTS: &str = "events";
const PAGE: u32 = 100;
const MAX_TEXT_BYTES: usize = 200;
const MAX_SELECTED: usize = 50;

/// As a view reports it. It tells only what it changed, since another view may have chosen meanwhile.
///
/// Its choices are *picks*: a name, followed by a NUL and a number where earlier choices on the screen have that name.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Click {
    screen_id: u32,
    version: Option<u32>,
    choice: String,
    text: String,
    id: Option<String>,
    /// False where the click took the choice back.
    selected: bool,
    /// What is newly chosen in that view.
    selection: Vec<String>,
    /// What is no longer chosen there, or cannot be chosen as well.
    #[serde(default)]
    replaces: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct ClickEvent {
    #[serde(rename = "type")]
    kind: String,
    pub seq: u32,
    screen_id: u32,
    choice: String,
    text: String,
    id: Option<String>,
    selected: bool,
    /// All that is chosen after it.
    selection: Vec<String>,
    /// In milliseconds since 1970.
    timestamp: i64,
}

impl Document for ClickEvent {}

/// On this host and out of the sandbox's reach. Its file `events` has a line of JSON for each click.
pub fn state_dir(workspace: &Workspace) -> PathBuf {
    workspace.site.folders().root.join("screen")
}

/// Returns its `seq`.
pub async fn click(workspace: &Workspace, click: Click) -> Result<u32> {
    let too_much = || invalid(format!("a choice may have {MAX_TEXT_BYTES} bytes, and {MAX_SELECTED} may be selected"));
    let longest = click.selection.iter().chain([&click.choice]).chain(&click.id).map(String::len).max();
    ensure!(click.selection.len() <= MAX_SELECTED && longest <= Some(MAX_TEXT_BYTES), too_much());
    let folder = state_dir(workspace);
    documents::change(workspace, move |documents| {
        let mut screen = Screen::of(documents)?;
        let Click { screen_id, version, choice, text, id, selected, selection: added, replaces } = click;
        let is_current =
            screen_id > 0 && screen_id == screen.screen_id && version.is_none_or(|it| it == screen.version);
        ensure!(is_current, conflict("that screen has been replaced; choose on the new one"));
        screen.selection.retain(|pick| !replaces.contains(pick) && (selected || *pick != choice));
        for pick in added.into_iter().chain(selected.then(|| choice.clone())) {
            if !screen.selection.contains(&pick) {
                screen.selection.push(pick);
            }
        }
        ensure!(screen.selection.len() <= MAX_SELECTED, too_much());
        documents.put(SCREEN, ONLY, &screen)?;
        let make = |seq| ClickEvent {
            kind: "click".into(),
            seq,
            screen_id,
            choice: name_of(&choice),
            text: shorten(&text, MAX_TEXT_BYTES).into(),
            id,
            selected,
            selection: screen.selection.iter().map(|pick| name_of(pick)).collect(),
            timestamp: now_ms(),
        };
        let event = documents.append(CLICKS, KEPT_CLICKS, make)?;
        write_line(&folder, documents, &event).context("cannot write the click to `state_dir`").map(|()| event.seq)
    })
    .await
}

pub(super) fn name_of(pick: &str) -> String {
    pick.split('\0').next().unwrap_or_default().into()
}

/// A page of the clicks after `cursor` (by default, those on the current screen), and the next cursor.
pub async fn clicks_after(workspace: &Workspace, cursor: Option<u32>) -> Result<(Vec<ClickEvent>, u32)> {
    documents::read(workspace, move |documents| {
        let last = documents.last_number(CLICKS)?;
        let Screen { screen_id, clicks_before, .. } = Screen::of(documents)?;
        let Some(cursor) = cursor else {
            let mut events: Vec<ClickEvent> = documents.after(CLICKS, last.saturating_sub(PAGE), PAGE)?;
            events.retain(|event| event.screen_id == screen_id && event.seq > clicks_before);
            return Ok((events, last));
        };
        ensure!(cursor <= last, "the cursor {cursor} is past the last click, {last}; leave it out");
        let events: Vec<ClickEvent> = documents.after(CLICKS, cursor, PAGE)?;
        let cursor = events.last().map_or(cursor, |event| event.seq);
        Ok((events, cursor))
    })
    .await
}

pub async fn latest_clicks(workspace: &Workspace, count: u32) -> Result<Vec<ClickEvent>> {
    documents::read(workspace, move |documents| documents.latest(CLICKS, count)).await
}

/// Makes the file `events` agree with the records, after those were replaced.
pub async fn rewrite_events(workspace: &Workspace) -> Result<()> {
    let folder = state_dir(workspace);
    documents::change(workspace, move |documents| {
        let is_needed = documents.count(CLICKS)? > 0 || folder.exists();
        if is_needed { write_all_lines(&folder, documents) } else { Ok(()) }
    })
    .await
}

/// The transaction keeps the lines of several processes in order. Now and then the oldest are dropped.
fn write_line(folder: &Path, documents: &Documents<'_>, event: &ClickEvent) -> Result<()> {
    if event.seq.is_multiple_of(KEPT_CLICKS) {
        return write_all_lines(folder, documents);
    }
    create_private_dir(folder)?;
    Ok(File::options().append(true).create(true).open(folder.join(EVENTS))?.write_all(line_of(event)?.as_bytes())?)
}

fn write_all_lines(folder: &Path, documents: &Documents<'_>) -> Result<()> {
    let lines = documents.all(CLICKS)?.iter().map(line_of).collect::<Result<String>>()?;
    replace_file(&folder.join(EVENTS), lines.as_bytes())
}

fn line_of(event: &ClickEvent) -> Result<String> {
    Ok(serde_json::to_string(event)? + "\n")
}
