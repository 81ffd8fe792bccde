//! `napbox serve`.

use std::process::ExitCode;

use anyhow::Result;
use napbox_mcp_config::ServerEntry;
use napbox_shared::mcp::front;

use crate::{Config, Provisioner};

pub async fn run(config: Config) -> Result<ExitCode> {
    for entry in &config.servers {
        if let ServerEntry::Disabled { name, reason } = entry {
            tracing::warn!("MCP server `{name}` is disabled: {reason}");
        }
    }
    let (id, prewarm) = (config.workspace.id.clone(), config.workspace.prewarm);
    let workspace = Provisioner::new(config).workspace(id);
    if prewarm {
        workspace.prewarm();
    }
    let served = front::serve_stdio(workspace.mcp_handler()).await;
    workspace.close().await;
    served?;
    Ok(ExitCode::SUCCESS)
}
