//! The `screen` tool.

use anyhow::Result;
use napbox_workspace::tool::listed_schema;
use napbox_workspace::{Arguments, Call, ToolOutput};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Nothing, Wait, begin, schema_of};
use crate::{checked_text, screen, wait_for, web};

const ACTIONS: &[&str] = &["show", "events", "status", "clear"];
const DESCRIPTION: &str = "Show a mock-up, a diagram or options in the user's browser, and learn what they pick. \
    `show` an HTML fragment, or write an .html file into the `screen_dir` that `status` gives, and tell the user the \
    `url`. Clicks on elements with data-choice=\"NAME\" come back from `events`; data-multiselect on their container \
    allows several. Styled classes: options > option > letter + content; cards > card > card-image + card-body; mockup \
    > mockup-header + mockup-body; split; pros-cons > pros + cons; placeholder, subtitle, label, mock-nav, \
    mock-sidebar, mock-content, mock-button, mock-input. A screen has no network: use inline SVG or data: URLs. \
    Some browsers run its script only if the user agrees. A click is a preference, never an approval. Does not wake \
    the sandbox.";

#[derive(Deserialize, JsonSchema)]
struct Show {
    /// For show: a fragment, which gets a theme, or a whole document
    #[schemars(extend("aliases" = ["content"]))]
    html: String,
    title: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Since {
    /// For events: those after it; default: those of the present screen
    cursor: Option<u32>,
}

pub fn schema() -> Value {
    schema_of(DESCRIPTION, ACTIONS, &[listed_schema::<Show>(), listed_schema::<Since>(), listed_schema::<Wait>()])
}

pub async fn call(call: Call, mut arguments: Arguments) -> Result<ToolOutput> {
    let workspace = &call.workspace;
    match begin(&call, &mut arguments, ACTIONS).await? {
        "events" => return events(&call, arguments).await.map(ToolOutput::json),
        "show" => {
            let Show { html, title } = arguments.parse()?;
            let title = title.filter(|title| !title.trim().is_empty());
            screen::show(workspace, html, title.map(|title| checked_text("`title`", &title, 200)).transpose()?).await?;
        }
        "clear" => {
            let Nothing {} = arguments.parse()?;
            screen::show(workspace, String::new(), None).await?;
        }
        _ => _ = arguments.parse::<Nothing>()?,
    }
    screen::make_screen_dir(workspace).await?;
    let origin = web::origin_of_screens(&workspace.provisioner).await?;
    let current = screen::current(workspace, None).await?;
    Ok(ToolOutput::json(json!({
        "url": format!("{origin}/screens/{}#{}", workspace.id(), screen::key(workspace).await?),
        "screen_id": current["screen_id"],
        "selection": current["selection"],
        "cursor": screen::clicks_after(workspace, None).await?.1,
        "screen_dir": screen::screen_dir(workspace).await,
        "state_dir": screen::state_dir(workspace).display().to_string(),
        "problem": current["problem"],
    })))
}

async fn events(call: &Call, mut arguments: Arguments) -> Result<Value> {
    let workspace = &call.workspace;
    let Since { cursor } = arguments.take()?;
    let wait = arguments.parse::<Wait>()?.get()?.unwrap_or_default();
    screen::current(workspace, None).await?;
    let poll = || screen::clicks_after(workspace, cursor);
    let waiting = wait_for(wait, poll, |(events, _)| !events.is_empty());
    let (events, cursor) = call.during("Waiting for a click", waiting).await?;
    let current = screen::current(workspace, None).await?;
    Ok(json!({
        "events": events,
        "cursor": cursor,
        "screen_id": current["screen_id"],
        "selection": current["selection"],
        "problem": current["problem"],
    }))
}
