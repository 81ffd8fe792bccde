//! The instructions that a client puts in the model's prompt. Building them does not wake the sandbox.

use napbox_config::Network;
use napbox_shared::mcp::Client;

use crate::{CallContext, Site, Workspace};

const MAX_NAMED_HOSTS: usize = 10;
const SKILLS_HEADING: &str =
    "## Skills\nWhen a task fits one of these, first open it with the `skill` tool and follow its instructions.\n";

pub async fn write(workspace: &Workspace, context: &CallContext, client: &Client) -> String {
    let waiting = workspace.config().waiting_notice();
    let introduction = [introduction(&workspace.site).await].into_iter().chain(waiting).collect::<Vec<_>>().join("\n");
    let servers = workspace.servers.router.instructions(client).await;
    let catalogue = workspace.skills.catalogue(context).await.in_instructions;
    let skills = if catalogue.is_empty() { catalogue } else { format!("{SKILLS_HEADING}{}", catalogue.trim_end()) };
    let sections = [introduction, skills, servers].into_iter().filter(|section| !section.is_empty());
    // Context files come last, so that a client that truncates keeps the skills. Listing the
    // skills has already synced any mirror.
    sections.chain(super::context_files::sections(workspace).await).collect::<Vec<_>>().join("\n\n")
}

async fn introduction(site: &Site) -> String {
    let config = site.config();
    let workdir = site.workdir().await.unwrap_or_else(|| ".".into());
    if let Some(template) = &config.workspace.instructions {
        let backend = site.placement().await.map_or("auto", |placement| placement.backend.kind().name());
        return template.replace("{backend}", backend).replace("{workdir}", &workdir);
    }
    let kept = if site.keeps_files().await { "are kept" } else { "last only until the sandbox goes to sleep" };
    let mut text = format!("You have a Linux sandbox for commands and files. Files in {workdir} {kept}.");
    if let Some(project) = &config.sandbox.project {
        text += &format!(" Commands and relative paths start in the user's project, {}.", project.display());
    }
    for folder in &config.sandbox.writable {
        text += &format!(" You can change {} too.", folder.display());
    }
    for mount in &config.sandbox.mounts {
        let access = if mount.writable { "" } else { ", read-only" };
        text += &format!(" {workdir}/{} is a folder of the user's{access}.", mount.name);
    }
    let hosts = config.sandbox.allow_hosts.entries();
    if !hosts.is_empty() {
        let more = if hosts.len() > MAX_NAMED_HOSTS { " and a few more" } else { "" };
        let named = hosts[..hosts.len().min(MAX_NAMED_HOSTS)].join(", ");
        text += &format!(" Through $HTTPS_PROXY it reaches only {named}{more}.");
    } else if config.sandbox.network == Network::None {
        text += " It has no network.";
    }
    text
}
