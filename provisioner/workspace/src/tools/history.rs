//! The `history` tool.

use anyhow::{Result, bail, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::unless_blank;
use crate::history::Selection;
use crate::{Call, Reader, ToolOutput};

const PAGE: usize = 30;
const MAX_DIFF_BYTES: usize = 30_000;

/// Each call that changes files leaves a checkpoint. `list` them, `diff` one, `undo` that call alone (files changed
/// since stay), or `restore` all files to just after it, which ends running processes. Both can be undone.
#[derive(Deserialize, JsonSchema)]
pub struct History {
    #[schemars(extend("enum" = ["list", "diff", "undo", "restore"]))]
    action: String,
    /// Default: the newest call. For restore also before-ID; for list, the older ones
    #[schemars(extend("aliases" = ["checkpoint", "checkpoint_id"]))]
    id: Option<String>,
    /// Only this file or folder
    #[schemars(extend("aliases" = ["file_path"]))]
    path: Option<String>,
}

pub async fn history(call: Call, History { action, id, path }: History) -> Result<ToolOutput> {
    let selection = Selection { id: unless_blank(id), path: unless_blank(path) };
    let history = &call.workspace.history;
    let tells_model = call.context.reader == Reader::Background;
    let reversal = match action.as_str() {
        "list" => {
            let list = history.list(selection.clone(), PAGE).await?;
            let more = list.next.as_ref().map(|id| format!("For older ones, list again with `id` {id}."));
            return Ok(ToolOutput::text(list.text(selection.path.as_deref()))
                .with_hint(more)
                .with_structured(serde_json::json!(list)));
        }
        "diff" => {
            let diff = history.diff(selection, MAX_DIFF_BYTES).await?;
            let summary = if diff.summary.is_empty() { "no changes" } else { &diff.summary };
            let text = format!("[checkpoint {}: {summary}]\n{}", diff.checkpoint, diff.diff);
            let more = diff.truncated.then(|| "[The diff is cut short; give `path` to see one file.]".into());
            return Ok(ToolOutput::text(text.trim_end()).with_hint(more));
        }
        "undo" => call.during("Undoing", history.undo(selection, tells_model)).await?,
        "restore" => {
            ensure!(
                selection.id.is_some(),
                "history: the action `restore` needs `id`; the action `list` shows the ids"
            );
            call.during("Restoring", history.restore(selection, tells_model)).await?
        }
        _ => bail!("history: `action` must be list, diff, undo or restore, not {action:.40?}"),
    };
    let is_error = reversal.checkpoint.is_none() && !(reversal.conflicts.is_empty() && reversal.lacks.is_empty());
    Ok(ToolOutput { is_error, ..ToolOutput::text(&reversal.message).with_structured(serde_json::json!(reversal)) })
}
