//! The one path by which a built-in tool is called, and what any call says when the sandbox is lost.

use napbox_shared::link::LinkError;

use super::Workspace;
use crate::progress::Progress;
use crate::sandbox::Loss;
use crate::tools::{Arguments, Tool, ToolOutput};

const FILES_KEPT: &str = "Files in the workdir, the home, the project and mounts were kept.";
const FILES_LOST: &str = "The files in its workdir and home are gone, but for skills, context files and offloads.";

/// Who reads a call's result.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reader {
    Model,
    /// A plan's step, which must leave to the model what is said only once.
    Background,
}

impl Workspace {
    /// Calls `tool`. A failure is an output too, for the model to read.
    pub(crate) async fn call_built_in(
        &self,
        tool: &dyn Tool,
        arguments: Arguments,
        progress: &Progress,
        reader: Reader,
    ) -> ToolOutput {
        let output = match tool.call(self, arguments, progress).await {
            Ok(output) => output,
            Err(error) if error.chain().any(is_closed_link) => {
                // Then the caller finds the protected files checked, as after any call.
                self.0.sandbox.finish_stopping().await;
                return ToolOutput::failure(&anyhow::anyhow!(outcome_unknown(tool.name())));
            }
            Err(error) => ToolOutput::failure(&error).with_hint(self.hint_for_tool_error(&format!("{error:#}"))),
        };
        // Programs poll the status, and would take the notice from the model.
        if tool.name() == "workspace_status" {
            return output;
        }
        let notices = self.take_notices(reader).await;
        if notices.is_empty() { output } else { output.with_notice(&notices.join("\n")) }
    }

    /// For the end of a call: checks the protected files, and gives all that the model must be told.
    pub(crate) async fn take_notices(&self, reader: Reader) -> Vec<String> {
        if reader == Reader::Background {
            self.check_protected_files().await;
            return Vec::new();
        }
        let held = self.settle_protected_files().await;
        self.take_loss_notice().into_iter().chain(held).collect()
    }

    /// What the next result must tell the model, if a sandbox was lost or put to sleep, or lacks a file. Each loss is told once.
    fn take_loss_notice(&self) -> Option<String> {
        let Some(loss) = self.0.sandbox.take_loss() else {
            return Some(format!("Note: {}.", self.mirror()?.refusal()?));
        };
        let files = if self.keeps_files() { FILES_KEPT } else { FILES_LOST };
        Some(match loss {
            Loss::Slept => format!(
                "Note: the sandbox was put to sleep since the last result, so its processes and jobs ended and its \
                 temporary files (/tmp, $TMPDIR) are gone. {files}"
            ),
            Loss::Died(cause) => format!(
                "Note: the sandbox was lost since the last result{}. Its processes and jobs are gone, and so are its \
                 temporary files (/tmp, $TMPDIR). {files}",
                cause.map(|cause| format!(" ({})", cause.trim_end_matches(['.', ' ']))).unwrap_or_default()
            ),
            Loss::Files => {
                format!("Note: the sandbox was lost together with its storage, and this is a new one. {FILES_LOST}")
            }
        })
    }
}

/// The failure of a call that was in flight when its sandbox ended.
pub(crate) fn outcome_unknown(call: &str) -> String {
    format!(
        "The sandbox ended before `{call}` had answered, so the outcome is unknown: it may have done all, part or \
         none of its work, and it was not repeated. The next call starts a new sandbox; check before you try again."
    )
}

pub(super) fn is_closed_link(cause: &(dyn std::error::Error + 'static)) -> bool {
    let wrapped = || cause.downcast_ref::<std::io::Error>()?.get_ref()?.downcast_ref();
    matches!(cause.downcast_ref().or_else(wrapped), Some(LinkError::Closed))
}
