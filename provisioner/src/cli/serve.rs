//! `napbox serve`.

use std::process::ExitCode;

use anyhow::Result;
use napbox_mcp_config::ServerEntry;
use napbox_shared::mcp::front;

use super::{USAGE_ERROR, report, serve_http};
use crate::http::Server;
use crate::{Config, Provisioner, companion};

pub async fn run(config: Config, arguments: serve_http::Arguments) -> Result<ExitCode> {
    let server = match arguments.check(&config) {
        Ok(Some((address, access))) => Some(Server::bind(address, access).await?),
        Ok(None) => None,
        Err(error) => return Ok(report(&error, USAGE_ERROR.into())),
    };
    for entry in &config.servers {
        if let ServerEntry::Disabled { name, reason } = entry {
            tracing::warn!("MCP server `{name}` is disabled: {reason}");
        }
    }
    let (id, prewarm) = (config.workspace.id.clone(), config.workspace.prewarm);
    let has_companion = companion::is_on(&config);
    let provisioner = if server.is_some() { Provisioner::new(config) } else { Provisioner::for_one_client(config) };
    let workspace = provisioner.workspace(id);
    let _previews = arguments.previews.open(&workspace).await?;
    tokio::spawn(provisioner.clone().prune_regularly());
    provisioner.fill_pool();
    if has_companion {
        // A stdio server's settings, such as its project, are for its own workspace alone.
        let own = server.is_none().then(|| workspace.id().clone());
        if own.is_some() {
            companion::enrol(&workspace)?;
            tokio::spawn(companion::attendant::attend(workspace.clone()));
        }
        tokio::spawn(companion::plans::keep_schedules(provisioner.clone(), own));
    }
    if prewarm {
        workspace.prewarm();
    }
    let served = match server {
        Some(server) => serve_http::run(server, &workspace).await,
        None => front::serve_stdio(workspace.mcp_handler()).await.map_err(Into::into),
    };
    provisioner.shutdown().await;
    served?;
    Ok(ExitCode::SUCCESS)
}
