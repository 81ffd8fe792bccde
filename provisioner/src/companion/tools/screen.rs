//! The `screen` tool.

use anyhow::Result;
use async_trait::async_trait;
use serde_json::{Value, json};

use super::{begin, number, output, wait, wait_schema};
use crate::Workspace;
use crate::companion::{bounded, screen, wait_for};
use crate::progress::Progress;
use crate::tools::{Arguments, Tool, ToolOutput};

const ACTIONS: &[&str] = &["show", "events", "status", "clear"];

pub struct Screen;

#[async_trait]
impl Tool for Screen {
    fn name(&self) -> &'static str {
        "screen"
    }

    async fn describe(&self, _: &Workspace) -> Option<Value> {
        Some(json!({
            "description": "Show a mock-up, a diagram or options in the user's browser, and learn what they pick. \
                `show` an HTML fragment, or write an .html file into the `screen_dir` that `status` gives, and tell \
                the user the `url`. Clicks on elements with data-choice=\"NAME\" come back from `events`; \
                data-multiselect on their container allows several. Styled classes: options > option > letter + \
                content; cards > card > card-image + card-body; mockup > mockup-header + mockup-body; split; \
                pros-cons > pros + cons; placeholder, subtitle, label, mock-nav, mock-sidebar, mock-content, \
                mock-button, mock-input. A screen has no network: use inline SVG or data: URLs. A click is a \
                preference, never an approval. Does not wake the sandbox.",
            "inputSchema": {
                "type": "object",
                "properties": {
                    "action": { "type": "string", "enum": ACTIONS },
                    "html": { "type": "string", "description": "For show: a fragment, which gets a theme, or a whole document" },
                    "title": { "type": "string" },
                    "cursor": { "type": "integer", "minimum": 0, "description": "For events: those after it; default: those of the present screen" },
                    "wait_seconds": wait_schema("For events: the longest to wait for a click"),
                },
                "required": ["action"],
            },
            "annotations": { "readOnlyHint": false, "destructiveHint": false, "idempotentHint": false, "openWorldHint": false },
        }))
    }

    async fn call(&self, workspace: &Workspace, mut arguments: Arguments, progress: &Progress) -> Result<ToolOutput> {
        match begin(self.name(), workspace, &mut arguments, ACTIONS)? {
            "events" => return output(events(workspace, arguments, progress).await?),
            "show" => {
                let html = arguments.required_text(&["html", "content"])?;
                let title = arguments.text(&["title"])?.filter(|title| !title.trim().is_empty());
                arguments.finish()?;
                screen::show(workspace, html, title.map(|title| bounded("`title`", &title, 200)).transpose()?).await?;
            }
            "clear" => {
                arguments.finish()?;
                screen::show(workspace, String::new(), None).await?;
            }
            _ => arguments.finish()?,
        }
        screen::make_screen_dir(workspace).await?;
        let origin = crate::http::origin_of_screens(workspace.provisioner()).await?;
        let current = screen::current(workspace, None).await?;
        output(json!({
            "url": format!("{origin}/screens/{}#{}", workspace.id(), screen::key(workspace)?),
            "screen_id": current["screen_id"],
            "selection": current["selection"],
            "cursor": screen::clicks_after(workspace, None)?.1,
            "screen_dir": screen::screen_dir(workspace),
            "state_dir": screen::state_dir(workspace).display().to_string(),
            "problem": current["problem"],
        }))
    }
}

async fn events(workspace: &Workspace, mut arguments: Arguments, progress: &Progress) -> Result<Value> {
    let (cursor, patience) = (number(&mut arguments, &["cursor"])?, wait(&mut arguments)?.unwrap_or_default());
    arguments.finish()?;
    screen::current(workspace, None).await?;
    let look = || std::future::ready(screen::clicks_after(workspace, cursor));
    let waiting = wait_for(patience, look, |(events, _)| !events.is_empty());
    let (events, cursor) = progress.during("Waiting for a click", waiting).await?;
    let current = screen::current(workspace, None).await?;
    Ok(json!({
        "events": events,
        "cursor": cursor,
        "screen_id": current["screen_id"],
        "selection": current["selection"],
        "problem": current["problem"],
    }))
}
