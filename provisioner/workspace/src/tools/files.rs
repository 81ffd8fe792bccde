//! The `write` and `edit` tools.

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use encoding_rs::Encoding;
use napbox_shared::MAX_PATH_BYTES;
use napbox_shared::link::Reply;
use napbox_shared::protocol::{EditFile, Request, WriteFile};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::unless_blank;
use crate::{Call, FileChanges, Hints, ToolOutput};

const MAX_CONTENT_BYTES: usize = 16 << 20;

/// Create a file, with its folders, or replace the whole of one.
#[derive(Deserialize, JsonSchema)]
pub struct Write {
    #[schemars(extend("aliases" = ["path"]))]
    file_path: String,
    content: String,
    /// To store it in, such as shift_jis; or base64, if `content` is exact bytes
    encoding: Option<String>,
}

pub async fn write(call: Call, Write { file_path: path, content, encoding }: Write) -> Result<ToolOutput> {
    check_path(&call, &path)?;
    let (bytes, is_text, encoding) = match encoding.as_deref().map(str::to_ascii_lowercase).as_deref() {
        Some("base64") => (decode_base64(content)?, false, None),
        Some("text") => (content.into_bytes(), true, None),
        _ => (content.into_bytes(), true, encoding_named(&call, encoding)?),
    };
    ensure_content_fits(&call, bytes.len())?;

    let sandbox = call.wake(&[&path]).await?;
    let seen_files = &call.workspace.seen_files;
    ensure!(
        !seen_files.take_unseen_change(&path).await,
        "cannot write {path}: it has changed since you read it, by the user's hand or in a background job. Read it \
         again and keep the changes; a second `write` replaces it all the same"
    );
    let hint = Hints::of(&call.workspace.lifecycle).await.for_write(&path);
    call.record_change_of(&path).await;
    let mut channel = sandbox.open(&Request::WriteFile(WriteFile { path: path.clone(), is_text, encoding })).await?;
    channel.send_bytes(bytes.into()).await?;
    let reply = channel.receive::<Reply<String>>();
    let text = call.during("Writing the file", reply).await??;
    seen_files.note(seen_files.version_of(&path).await);
    Ok(output(hint.into_iter().fold(text, |text, hint| format!("{text}\n{hint}"))))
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
    /// For a file that is not UTF-8, such as shift_jis
    encoding: Option<String>,
}

pub async fn edit(call: Call, arguments: Edit) -> Result<ToolOutput> {
    let Edit { file_path: path, old_string: old, new_string: new, replace_all, encoding } = arguments;
    check_path(&call, &path)?;
    let encoding = encoding_named(&call, encoding)?;
    ensure!(!old.is_empty(), "edit: `old_string` is empty; use `write` to make a file");
    ensure!(old != new, "edit: `old_string` and `new_string` are the same, so nothing changes");
    ensure_content_fits(&call, old.len() + new.len())?;

    let sandbox = call.wake(&[&path]).await?;
    call.record_change_of(&path).await;
    let request = Request::EditFile(EditFile { path, old, new, replace_all, encoding });
    let reply = call.workspace.seen_files.as_own_change(sandbox.ask::<String>(&request));
    Ok(output(call.during("Editing the file", reply).await?))
}

pub fn output_schema() -> Value {
    FileChanges::add_to_schema(json!({ "type": "object", "properties": { "message": { "type": "string" } } }))
}

/// Some clients show the model only the structured result.
fn output(message: String) -> ToolOutput {
    ToolOutput::text(&message).with_structured(json!({ "message": message }))
}

pub(super) fn encoding_named(call: &Call, label: Option<String>) -> Result<Option<&'static Encoding>> {
    let find = |label: String| {
        Encoding::for_label_no_replacement(label.as_bytes()).with_context(|| {
            format!(
                "{}: `encoding` {label:.40} is unknown; give a label as browsers take it, such as utf-8, windows-1252, \
                 latin1, shift_jis, euc-kr, gbk or big5",
                call.tool
            )
        })
    };
    unless_blank(label).map(find).transpose()
}

pub(super) fn check_path(call: &Call, path: &str) -> Result<()> {
    ensure!(!path.is_empty(), "{}: `file_path` is empty; name a file", call.tool);
    ensure!(path.len() <= MAX_PATH_BYTES, "{}: `file_path` is over the limit of {MAX_PATH_BYTES} bytes", call.tool);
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
