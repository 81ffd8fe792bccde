//! The one path by which a built-in tool is called.

use super::Workspace;
use crate::progress::Progress;
use crate::tools::{Arguments, Tool, ToolOutput};

impl Workspace {
    /// Calls `tool`. A failure is an output too, for the model to read.
    pub(crate) async fn call_built_in(
        &self,
        tool: &dyn Tool,
        arguments: Arguments,
        progress: &Progress,
    ) -> ToolOutput {
        tool.call(self, arguments, progress)
            .await
            .unwrap_or_else(|error| ToolOutput::failure(&error))
    }
}
