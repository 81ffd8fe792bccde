//! Tells the gateway which tools a script in the sandbox may call. Servers on the host are never among them.

use std::sync::{Arc, Weak};

use anyhow::{Result, ensure};
use futures::StreamExt;
use futures::future::OptionFuture;
use napbox_base::Progress;
use napbox_mcp_config::Location;
use napbox_sandbox::{Awake, Callbacks};
use napbox_shared::link::{Channel, Failure, LinkError};
use napbox_shared::mcp::router::{Kind, Route};
use napbox_shared::mcp::{Client, RawObject};
use napbox_shared::protocol::{Callback, FoundTool, Request};
use napbox_shared::task;

use super::Servers;
use super::sandboxed::mentions_of;

/// The sandbox is untrusted, so the host limits its concurrent callbacks.
const MAX_CONCURRENT_CALLBACKS: usize = 8;

impl Servers {
    /// Wakes the sandbox if needed, delivers the skills in `mentions`, and makes the tools available to scripts.
    pub async fn wake_for(
        self: &Arc<Self>,
        reason: &str,
        mentions: &[&str],
        progress: &Progress,
    ) -> Result<Arc<Awake>> {
        let awake = self.lifecycle.wake_for(reason, mentions, progress).await?;
        self.offer_tools_to_scripts(&awake).await.map(|()| awake)
    }

    /// Enables `napbox-gateway call`, once per sandbox, if any server runs in the sandbox.
    async fn offer_tools_to_scripts(self: &Arc<Self>, awake: &Arc<Awake>) -> Result<()> {
        let mut offer = awake.offer_of_tools.lock().await;
        if awake.has_callbacks()
            && self.refresh().await.usable().any(|server| server.location == Location::Sandbox)
            && let Some(incoming) = awake.take_callbacks()
        {
            task::spawn(answer_callbacks(Arc::downgrade(self), incoming));
            // Spawned, because the offer is made only once and must survive a cancelled caller.
            let offering = awake.clone();
            *offer = Some(task::spawn(async move { offering.ask(&Request::OfferTools).await }));
        }
        let outcome = OptionFuture::from(offer.as_mut()).await;
        *offer = None;
        outcome.map_or(Ok(()), |outcome| outcome?)
    }

    async fn answer_callback(self: &Arc<Self>, callback: Callback, mut channel: Channel) -> Result<(), LinkError> {
        let client = self.last_client.lock().clone().unwrap_or_else(Client::bare);
        self.refresh().await;
        match callback {
            Callback::ListTools => channel.send(&Ok::<_, Failure>(self.tools_for_scripts(&client).await)).await,
            Callback::FindTool(name) => {
                let found = self.find_for_script(&name, client).await;
                channel.send(&found.map_err(Failure::because)).await
            }
        }
    }

    async fn tools_for_scripts(&self, client: &Client) -> Vec<RawObject> {
        let router = &self.router;
        router.settle(client, Kind::Tools).await;
        let names = router.tool_names(client).await;
        names.iter().filter(|(_, route)| self.is_in_sandbox(route)).map(|(name, route)| route.listed_as(name)).collect()
    }

    async fn find_for_script(&self, name: &str, client: Client) -> Result<FoundTool> {
        let route = self.router.find(&client, Kind::Tools, name).await.map_err(|error| match error {
            napbox_shared::mcp::CallError::Rpc(_) => {
                anyhow::anyhow!("there is no tool `{name}`; `napbox-gateway tools` lists them")
            }
            failure => failure.into(),
        })?;
        ensure!(
            self.is_in_sandbox(&route),
            "`{name}` runs on the host, and a script can call only the sandbox's own tools"
        );
        self.lifecycle.deliveries.deliver(&mentions_of(route.server())).await?;
        // A script cannot poll, and a modern server decides by itself to answer with a task.
        let client = if client.is_modern() { client.without_tasks() } else { client };
        Ok(FoundTool {
            server: self.prepare_use(route.server(), client).await?,
            name: route.item().key.clone(),
            schema: route.item().entry.raw("inputSchema").map(ToOwned::to_owned),
        })
    }

    pub(crate) fn is_in_sandbox(&self, route: &Route) -> bool {
        // Compare the whole definition, since the name may have belonged to a host server a moment ago.
        self.current()
            .usable()
            .any(|server| server.location == Location::Sandbox && *server.definition == *route.server())
    }
}

async fn answer_callbacks(servers: Weak<Servers>, mut incoming: Callbacks) {
    let answer = async |(callback, channel)| {
        if let Some(servers) = servers.upgrade() {
            servers.answer_callback(callback, channel).await.ok();
        }
    };
    let channels = futures::stream::poll_fn(|context| incoming.poll_recv(context));
    channels.for_each_concurrent(MAX_CONCURRENT_CALLBACKS, answer).await;
}
