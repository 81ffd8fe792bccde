//! Reads, writes and edits single files.

mod mismatch;
pub mod missing;
pub mod pdf;
mod pdf_layout;
mod replace;
mod target;
mod text_format;

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use napbox_shared::protocol::{EditFile, ReadFile, Settings, WriteFile};
use napbox_shared::view::{Page, View, Window, is_notebook_name};
use serde::de::IgnoredAny;
use tokio::sync::Mutex;

use crate::blocking::{self, Stop};
use crate::paths;
use target::Target;
use text_format::TextFormat;

/// `edit` holds a few copies of the file in memory.
const MAX_EDITED_BYTES: usize = 64 << 20;
const SNIPPET_CONTEXT_LINES: u64 = 3;
const MAX_SNIPPET_LINES: u64 = 20;

static CHANGE_LOCK: Mutex<()> = Mutex::const_new(());

pub async fn read(settings: &Settings, request: ReadFile) -> Result<View> {
    let path = paths::resolve(settings, &request.path);
    let name = path.display().to_string();
    let error_context = format!("cannot read {name}");
    let ReadFile { selection, .. } = request;
    let file = path.clone();
    let view = move |stop: &Stop| {
        let metadata = file.metadata().map_err(|error| missing::explain(&file, error))?;
        if metadata.is_dir() {
            bail!("it is a folder, with {}", missing::describe_entries(&file)?);
        }
        ensure_regular(&metadata)?;
        Ok(View::of(stop.guard(open(&file)?), &name, metadata.len(), selection)?)
    };
    match blocking::run(view).await.transpose() {
        Some(view) => view,
        None => pdf::read(&path, selection).await,
    }
    .context(error_context)
}

pub async fn write(settings: &Settings, request: WriteFile, content: Vec<u8>) -> Result<String> {
    let path = paths::resolve(settings, &request.path);
    let error_context = format!("cannot write {}", path.display());
    let write = move |stop: &Stop| {
        ensure!(!request.path.ends_with('/'), "a path that ends in / names a folder; add a name");
        let lookalike = missing::describe_lookalike(&path);
        let target = Target::lock_making_folders(&path, stop)?;
        let mut old = Vec::new();
        if request.is_text && target.exists() {
            target.open().and_then(|file| file.take(MAX_EDITED_BYTES as u64).read_to_end(&mut old)).ok();
            ensure_notebook_stays_json(&request.path, &old, &content)?;
        }
        let (content, remark) = if request.is_text {
            text_format::conform(content, &old, request.encoding)?
        } else {
            (content, String::new())
        };
        target.replace(&content)?;
        let verb = if target.exists() { "Replaced" } else { "Created" };
        let mut text = format!("{verb} {} ({} bytes).{remark}", path.display(), content.len());
        text.extend(lookalike.map(|difference| format!("\nNote: {difference}.")));
        text.extend(hard_link_note(&target).map(|note| format!("\n{note}")));
        Ok(text)
    };
    run_serialized(write).await.context(error_context)
}

pub async fn edit(settings: &Settings, request: EditFile) -> Result<String> {
    let path = paths::resolve(settings, &request.path);
    let error_context = format!("cannot edit {}", path.display());
    let edit = move |stop: &Stop| {
        let target = Target::lock(&path, stop)?;
        let mut file = target.open().map_err(|error| missing::explain(&path, error))?;
        ensure_editable_size(file.metadata()?.len() as usize)?;
        let mut stored = Vec::new();
        file.read_to_end(&mut stored)?;
        let text_format = TextFormat::for_edit(&stored, &request)?;
        let text = text_format.decode(stored)?;
        let edited = replace::replace(&text, &request)?;
        ensure_notebook_stays_json(&request.path, &text, &edited.text)?;

        let new_lines = request.new.lines().count() as u64;
        let offset = edited.first_line.saturating_sub(SNIPPET_CONTEXT_LINES).max(1);
        let limit = edited.first_line - offset + new_lines + SNIPPET_CONTEXT_LINES;
        let window = Window { offset, limit: limit.min(MAX_SNIPPET_LINES) };
        let mut snippet = Page::read(edited.text.as_slice(), window)?.numbered_lines;
        target.replace(&text_format.encode(edited.text)?)?;
        snippet.extend(hard_link_note(&target));
        Ok(match edited.count {
            1 => format!("Edited {}:\n{snippet}", path.display()),
            count => format!("Edited {} in {count} places. The first:\n{snippet}", path.display()),
        })
    };
    run_serialized(edit).await.context(error_context)
}

fn hard_link_note(target: &Target) -> Option<String> {
    let others = Some(target.other_hard_links()).filter(|others| *others > 0)?;
    Some(format!(
        "Note: it was one of {} hard links, and is now a file of its own. The rest keep the old content.",
        others + 1
    ))
}

/// `read` shows a notebook as cells, so a model may write those back in place of the JSON.
fn ensure_notebook_stays_json(path: &str, old: &[u8], new: &[u8]) -> Result<()> {
    let parse =
        |text: &[u8]| serde_json::from_slice::<IgnoredAny>(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text));
    if is_notebook_name(path) && parse(old).is_ok() {
        parse(new).context("the notebook would no longer be valid JSON, which `read` shows with `encoding` utf-8")?;
    }
    Ok(())
}

pub async fn finish_changes() {
    drop(CHANGE_LOCK.lock().await);
}

/// Opens for reading. If a FIFO has taken the file's place, this still does not hang.
pub fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)
}

pub fn ensure_regular(metadata: &Metadata) -> Result<()> {
    let what = match metadata.file_type() {
        kind if kind.is_file() => return Ok(()),
        kind if kind.is_dir() => bail!("it is a folder; name a file in it"),
        kind if kind.is_fifo() => "a FIFO",
        kind if kind.is_socket() => "a socket",
        _ => "a device",
    };
    bail!("it is {what}, not a regular file; use a command for it")
}

fn ensure_editable_size(bytes: usize) -> Result<()> {
    ensure!(
        bytes <= MAX_EDITED_BYTES,
        "{bytes} bytes is over the limit of {} MiB for an edit; use a command such as sed",
        MAX_EDITED_BYTES >> 20
    );
    Ok(())
}

async fn run_serialized(change: impl FnOnce(&Stop) -> Result<String> + Send + 'static) -> Result<String> {
    let lock = CHANGE_LOCK.lock().await;
    blocking::run(move |stop| {
        let _lock = lock;
        change(stop)
    })
    .await
}
