//! The `read`, `write` and `edit` tools.

use anyhow::{Result, anyhow, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use napbox_shared::link::Reply;
use napbox_shared::protocol::{EditFile, ReadFile, Request, WriteFile};
use napbox_shared::view::{View, Window};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Call, Hints, ToolOutput};

const MAX_CONTENT_BYTES: usize = 16 << 20;

/// Read a file: text as numbered lines, a page at a time, or an image.
#[derive(Deserialize, JsonSchema)]
pub struct Read {
    #[schemars(extend("aliases" = ["path"]))]
    file_path: String,
    /// The first line, counted from 1
    offset: Option<u64>,
    /// How many lines; default 2000
    limit: Option<u64>,
}

pub async fn read(call: Call, Read { file_path: path, offset, limit }: Read) -> Result<ToolOutput> {
    check_path(&call, &path)?;
    let window = Window { offset: offset.unwrap_or(0), limit: limit.unwrap_or(0) };
    if let Some(view) = call.workspace.skills.read_path(&path, window).await? {
        return Ok(view.into());
    }
    if let Some(view) = call.workspace.files.read_staged(&path, window).await? {
        return Ok(view.into());
    }
    let sandbox = call.wake(&[&path]).await?;
    let request = Request::ReadFile(ReadFile { path, window });
    Ok(call.during("Reading the file", sandbox.ask::<View>(&request)).await?.into())
}

/// Create a file, with its folders, or replace the whole of one.
#[derive(Deserialize, JsonSchema)]
pub struct Write {
    #[schemars(extend("aliases" = ["path"]))]
    file_path: String,
    content: String,
    /// How `content` is given; base64 writes exact bytes
    #[schemars(extend("enum" = ["utf-8", "base64"]))]
    encoding: Option<String>,
}

pub async fn write(call: Call, Write { file_path: path, content, encoding }: Write) -> Result<ToolOutput> {
    check_path(&call, &path)?;
    let (bytes, is_text) = match encoding.map(|name| name.to_ascii_lowercase()).as_deref() {
        None | Some("utf-8" | "utf8" | "text") => (content.into_bytes(), true),
        Some("base64") => (decode_base64(content)?, false),
        Some(other) => bail!("write: `encoding` must be utf-8 or base64, not {other:?}"),
    };
    ensure_content_fits(&call, bytes.len())?;

    let sandbox = call.wake(&[&path]).await?;
    let hint = Hints::of(&call.workspace.lifecycle).await.for_write(&path);
    let mut channel = sandbox.open(&Request::WriteFile(WriteFile { path, is_text })).await?;
    channel.send_bytes(bytes.into()).await?;
    let reply = channel.receive::<Reply<String>>();
    Ok(ToolOutput::text(call.during("Writing the file", reply).await??).with_hint(hint))
}

/// Replace exact text in a file. `old_string` must occur once, unless `replace_all` is set; leave out the line numbers
/// that `read` adds.
#[derive(Deserialize, JsonSchema)]
pub struct Edit {
    #[schemars(extend("aliases" = ["path"]))]
    file_path: String,
    #[schemars(extend("aliases" = ["old_str"]))]
    old_string: String,
    #[schemars(extend("aliases" = ["new_str"]))]
    new_string: String,
    #[serde(default)]
    replace_all: bool,
}

pub async fn edit(call: Call, arguments: Edit) -> Result<ToolOutput> {
    let Edit { file_path: path, old_string: old, new_string: new, replace_all } = arguments;
    check_path(&call, &path)?;
    ensure!(!old.is_empty(), "edit: `old_string` is empty; use `write` to make a file");
    ensure!(old != new, "edit: `old_string` and `new_string` are the same, so nothing changes");
    ensure_content_fits(&call, old.len() + new.len())?;

    let sandbox = call.wake(&[&path]).await?;
    let request = Request::EditFile(EditFile { path, old, new, replace_all });
    let reply = sandbox.ask::<String>(&request);
    Ok(ToolOutput::text(call.during("Editing the file", reply).await?))
}

fn check_path(call: &Call, path: &str) -> Result<()> {
    ensure!(!path.is_empty(), "{}: `file_path` is empty; name a file", call.tool);
    ensure!(!path.contains('\0'), "{}: `file_path` holds a NUL, which no path can", call.tool);
    Ok(())
}

fn ensure_content_fits(call: &Call, bytes: usize) -> Result<()> {
    ensure!(
        bytes <= MAX_CONTENT_BYTES,
        "{}: {bytes} bytes is over the limit of {} MiB for one call; send it in parts",
        call.tool,
        MAX_CONTENT_BYTES >> 20
    );
    Ok(())
}

/// Accepts base64 with or without line wrapping and padding.
fn decode_base64(mut text: String) -> Result<Vec<u8>> {
    text.retain(|character| !character.is_ascii_whitespace());
    STANDARD_NO_PAD
        .decode(text.trim_end_matches('='))
        .map_err(|error| anyhow!("write: `content` is not valid base64: {error}"))
}
