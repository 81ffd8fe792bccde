//! Reads, writes and edits single files.

mod mismatch;
mod missing;
mod replace;
mod target;
mod text_format;

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use napbox_shared::protocol::{EditFile, ReadFile, Settings, WriteFile};
use napbox_shared::view::{Page, SNIFFED_BYTES, View, Window};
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
    let view = move |stop: &Stop| {
        let metadata = path.metadata().map_err(|error| missing::explain(&path, error))?;
        if metadata.is_dir() {
            bail!("it is a folder, with {}", missing::describe_entries(&path)?);
        }
        ensure_regular(&metadata)?;
        Ok(View::of(stop.guard(open(&path)?), &name, metadata.len(), request.window)?)
    };
    blocking::run(view).await.context(error_context)
}

pub async fn write(settings: &Settings, request: WriteFile, content: Vec<u8>) -> Result<String> {
    let path = paths::resolve(settings, &request.path);
    let error_context = format!("cannot write {}", path.display());
    let write = move |stop: &Stop| {
        ensure!(!request.path.ends_with('/'), "a path that ends in / names a folder; add a name");
        let target = Target::lock_making_folders(&path, stop)?;
        let mut start = Vec::new();
        if request.is_text && target.exists() {
            target.open().and_then(|file| file.take(SNIFFED_BYTES).read_to_end(&mut start)).ok();
        }
        let (content, kept) = text_format::conform(content, &start)?;
        target.replace(&content)?;
        let verb = if target.exists() { "Replaced" } else { "Created" };
        let mut text = format!("{verb} {} ({} bytes).", path.display(), content.len());
        if !kept.is_empty() {
            let kept = kept.join(" and ");
            text += &format!(" It keeps its {kept}; `encoding` base64 writes exact bytes.");
        }
        Ok(text)
    };
    run_serialized(write).await.context(error_context)
}

pub async fn edit(settings: &Settings, request: EditFile) -> Result<String> {
    let path = paths::resolve(settings, &request.path);
    let error_context = format!("cannot edit {}", path.display());
    let edit = move |stop: &Stop| {
        let target = Target::lock(&path, stop)?;
        let mut file = target.open()?;
        ensure_editable_size(file.metadata()?.len() as usize)?;
        let mut stored = Vec::new();
        file.read_to_end(&mut stored)?;
        let text_format = TextFormat::of(&stored);
        let edited = replace::replace(&text_format.decode(stored)?, &request)?;

        let new_lines = request.new.lines().count() as u64;
        let offset = edited.first_line.saturating_sub(SNIPPET_CONTEXT_LINES).max(1);
        let limit = edited.first_line - offset + new_lines + SNIPPET_CONTEXT_LINES;
        let window = Window { offset, limit: limit.min(MAX_SNIPPET_LINES) };
        let snippet = Page::read(edited.text.as_slice(), window)?.numbered_lines;
        target.replace(&text_format.encode(edited.text)?)?;
        Ok(match edited.count {
            1 => format!("Edited {}:\n{snippet}", path.display()),
            count => format!("Edited {} in {count} places. The first:\n{snippet}", path.display()),
        })
    };
    run_serialized(edit).await.context(error_context)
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
