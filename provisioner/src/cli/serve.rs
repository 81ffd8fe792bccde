//! `napbox serve`.

use std::process::ExitCode;

use anyhow::Result;
use napbox_mcp_config::ServerEntry;
use napbox_shared::mcp::front;

use super::output::usage_error;
use super::preview::Previews;
use super::serve_http;
use crate::http::{Access, Address, Server};
use crate::{Config, Provisioner, companion};

#[derive(clap::Args)]
#[command(after_help = examples![
    "napbox serve --config napbox.toml",
    "napbox serve --project . --skills ./skills --mcp-config .mcp.json",
    "napbox serve --image node:22 --allow-host registry.example.com",
    "napbox serve --http 8080",
])]
pub struct Arguments {
    /// Serve Streamable HTTP at /mcp, on PORT of this machine alone or on HOST:PORT [default: stdio]
    #[arg(long, value_name = "ADDR")]
    http: Option<Address>,
    /// Ask for no bearer token (NAPBOX_TOKEN); only on loopback, and for a sandbox without a network
    #[arg(long, requires = "http")]
    no_auth: bool,
    #[command(flatten)]
    previews: Previews,
}

impl Arguments {
    pub fn is_http(&self) -> bool {
        self.http.is_some()
    }

    /// Where to listen and for whom; `None` is stdio.
    fn check(&self, config: &Config) -> Result<Option<(Address, Access)>> {
        let Some(address) = self.http.clone() else { return Ok(None) };
        let access = if self.no_auth { Access::without_token(&address, config)? } else { Access::by_token()? };
        Ok(Some((address, access)))
    }
}

pub async fn run(config: Config, arguments: Arguments) -> Result<ExitCode> {
    let server = match arguments.check(&config) {
        Ok(Some((address, access))) => Some(Server::bind(address, access).await?),
        Ok(None) => None,
        Err(error) => return Ok(usage_error(&error)),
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
        Some(server) => {
            // A request that needs the database will say what is wrong with it.
            provisioner.store().open_if_present().ok();
            serve_http::run(server, &workspace).await
        }
        None => front::serve_stdio(workspace.mcp_handler()).await.map_err(Into::into),
    };
    provisioner.shutdown().await;
    served?;
    Ok(ExitCode::SUCCESS)
}
