//! `napbox-gateway --mcp-config FILE`: one stdio MCP server in front of many, with no host and no sandbox.

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use napbox_mcp_config::{Discovery, ServerEntry};
use napbox_shared::mcp::Client;
use napbox_shared::mcp::front::{self, Handler, Parking, Welcome};
use napbox_shared::mcp::router::{NewServer, Router};
use napbox_shared::mcp::upstream::inherited_environment;
use napbox_shared::protocol::Settings;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::{Supervised, connector};
use crate::process;

struct Multiplexer {
    router: Router,
    parking: Parking,
}

#[async_trait]
impl Handler for Multiplexer {
    fn router(&self) -> &Router {
        &self.router
    }

    fn parking(&self) -> &Parking {
        &self.parking
    }

    async fn welcome(&self, client: &Client) -> Welcome {
        let instructions = self.router.instructions(client).await;
        Welcome { name: "napbox-gateway", instructions, capabilities: front::relayed_capabilities() }
    }
}

/// Serves the servers of `files` on the standard streams. A later file wins a clash of names.
pub async fn serve(files: &[&Path]) -> Result<ExitCode> {
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).without_time().with_target(false);
    let warnings = Targets::new().with_target("napbox", LevelFilter::WARN);
    tracing_subscriber::registry().with(lines.log_internal_errors(false)).with(warnings).init();

    let start_dir = std::env::current_dir().context("the current directory is gone")?.display().to_string();
    let settings = Settings { start_dir, env: inherited_environment(), ..Settings::default() };
    let parent = std::process::id().to_string();
    let keeper = ["/proc/self/exe", "keep", "--parent", &parent, "--"].map(Into::into).into();
    let launcher = Arc::new(Supervised { settings, keeper });
    let router = Router::default();
    for file in files {
        for entry in napbox_mcp_config::load(file)? {
            match entry {
                ServerEntry::Usable(server) => {
                    let connector = connector(&server.definition, &launcher);
                    let deferred = server.discovery == Discovery::Deferred;
                    router.insert(NewServer { definition: server.definition, connector, deferred, store: None });
                }
                ServerEntry::Disabled { name, reason } => tracing::warn!("MCP server `{name}` is disabled: {reason}"),
            }
        }
    }

    process::start_reaper().context("cannot supervise processes")?;
    let multiplexer = Arc::new(Multiplexer { router, parking: Parking::default() });
    front::serve_stdio(multiplexer.clone()).await?;
    multiplexer.router.stop().await;
    process::kill_descendants();
    Ok(ExitCode::SUCCESS)
}
