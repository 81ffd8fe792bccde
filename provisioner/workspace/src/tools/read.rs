//! The `read` tool.

use anyhow::{Context, Result};
use napbox_shared::protocol::{ReadFile, Request};
use napbox_shared::view::{Part, Selection, View, Window};
use schemars::JsonSchema;
use serde::Deserialize;

use super::files::{check_path, encoding_named};
use super::{images, unless_blank};
use crate::tool::Content;
use crate::{Call, ToolOutput};

/// More than any view has, so that a gateway that lies cannot keep the host decoding.
const MAX_PARTS: usize = 64;

/// Read a file: text as numbered lines, a page at a time; an image; a PDF's text; or a notebook's cells.
#[derive(Deserialize, JsonSchema)]
pub struct Read {
    #[schemars(extend("aliases" = ["path"]))]
    file_path: String,
    /// The first line or cell, counted from 1
    offset: Option<u64>,
    /// How many; default 2000 lines
    limit: Option<u64>,
    /// For a PDF, such as 3 or 10-20
    pages: Option<String>,
    /// For text that is not UTF-8, such as shift_jis
    encoding: Option<String>,
}

pub async fn read(call: Call, Read { file_path: path, offset, limit, pages, encoding }: Read) -> Result<ToolOutput> {
    check_path(&call, &path)?;
    let selection = Selection {
        window: Window { offset: offset.unwrap_or(0), limit: limit.unwrap_or(0) },
        pages: unless_blank(pages).as_deref().map(page_range).transpose()?,
        encoding: encoding_named(&call, encoding)?,
    };
    let workspace = &call.workspace;
    // Taken first, so that a change during the read counts as unseen.
    let version = workspace.seen_files.version_of(&path).await;
    let mut view = workspace.skills.read_path(&path, selection).await?;
    if view.is_none() {
        view = workspace.files.read_staged(&path, selection).await?;
    }
    let output = show(&call, &path, selection, view).await?;
    workspace.seen_files.note(version);
    Ok(output)
}

/// Reads the file in the sandbox, unless the host already has its `view`.
pub(super) async fn show(call: &Call, path: &str, selection: Selection, view: Option<View>) -> Result<ToolOutput> {
    let View(parts) = match view {
        Some(view) => view,
        None => {
            let sandbox = call.wake(&[path]).await?;
            call.during("Reading the file", sandbox.ask(&Request::ReadFile(ReadFile { path: path.into(), selection })))
                .await?
        }
    };
    let is_one_image = parts.len() == 1;
    let mut content = Vec::new();
    for part in parts.into_iter().take(MAX_PARTS) {
        match part {
            Part::Text(text) => content.push(Content::Text { text }),
            Part::Image(base64) => match images::fit(base64).await {
                Ok(fitted) => content.extend(fitted),
                Err(error) if is_one_image => return Err(error.context(format!("cannot read {path}"))),
                Err(error) => content.push(Content::Text { text: format!("[A picture is left out: {error:#}.]") }),
            },
        }
    }
    Ok(ToolOutput::of(content))
}

fn page_range(text: &str) -> Result<(u32, u32)> {
    let (first, last) = text.split_once(['-', '–']).unwrap_or((text, text));
    let last = if last.trim().is_empty() { Some(u32::MAX) } else { last.trim().parse().ok() };
    let range = first.trim().parse().ok().zip(last).filter(|(first, last)| (1..=*last).contains(first));
    range.with_context(|| {
        format!("read: `pages` must be one page or one range, such as 3, 10-20 or 21-, not {text:.40}")
    })
}
