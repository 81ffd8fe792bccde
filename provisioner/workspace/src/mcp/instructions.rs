//! The instructions that a client puts in the model's prompt. Building them does not wake the sandbox.

use std::time::Instant;

use napbox_shared::mcp::Client;

use crate::{CallContext, Workspace, introduction};

const SKILLS_HEADING: &str =
    "## Skills\nWhen a task fits one of these, first open it with the `skill` tool and follow its instructions.\n";

pub async fn write(workspace: &Workspace, context: &CallContext, client: &Client, asked: Instant) -> String {
    let introduction = introduction::write(&workspace.site).await;
    let servers = workspace.servers.router.instructions(client).await;
    let catalogue = workspace.skills.catalogue(context, asked).await.in_instructions;
    let skills = if catalogue.is_empty() { catalogue } else { format!("{SKILLS_HEADING}{}", catalogue.trim_end()) };
    let sections = [introduction, skills, servers].into_iter().filter(|section| !section.is_empty());
    // Context files come last, so that a client that truncates keeps the skills. Listing the
    // skills has already synced any mirror.
    sections.chain(super::context_files::sections(workspace).await).collect::<Vec<_>>().join("\n\n")
}
