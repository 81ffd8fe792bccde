//! The start of the model's instructions: where it works, and what waits for the operator.

use napbox_config::Network;

use crate::Site;

const MAX_NAMED_HOSTS: usize = 10;

pub async fn write(site: &Site) -> String {
    [describe_sandbox(site).await].into_iter().chain(site.config().waiting_notice()).collect::<Vec<_>>().join("\n")
}

async fn describe_sandbox(site: &Site) -> String {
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
    for credential in config.sandbox.credentials.iter().take(MAX_NAMED_HOSTS) {
        let (name, hosts) = (&credential.placeholder.name, credential.hosts.entries().join(", "));
        text += &format!(" ${name} is a placeholder: use it as the key in HTTPS headers or queries to {hosts}.");
    }
    let mut hosts = config.sandbox.allow_hosts.entries();
    if config.sandbox.network == Network::None {
        hosts.extend(config.sandbox.credentials.iter().flat_map(|credential| credential.hosts.entries()));
    }
    if !hosts.is_empty() {
        let more = if hosts.len() > MAX_NAMED_HOSTS { " and a few more" } else { "" };
        let named = hosts[..hosts.len().min(MAX_NAMED_HOSTS)].join(", ");
        text += &format!(" Through $HTTPS_PROXY it reaches only {named}{more}.");
    } else if config.sandbox.network == Network::None {
        let can_ask = site.placement().await.is_ok_and(|placement| placement.backend.has_loopback(&site.spec()));
        text += " It has no network.";
        text += if can_ask { " The user can approve a host that a command has tried." } else { "" };
    }
    text
}
