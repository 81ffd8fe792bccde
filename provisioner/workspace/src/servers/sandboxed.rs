//! Connects to a server in the sandbox: wakes the sandbox, delivers the mentioned skills, and opens the relay.

use std::sync::{Arc, Weak};

use anyhow::{Context, Result};
use async_trait::async_trait;
use napbox_base::{Progress, with_progress};
use napbox_shared::json;
use napbox_shared::mcp::upstream::{Connector, Ending, Wire};
use napbox_shared::mcp::{Call, Client, ServerDefinition, relay};
use napbox_shared::protocol::Request;

use super::Servers;
use crate::Hints;

pub struct Sandboxed {
    /// Weak to avoid a cycle: the router in `Servers` owns this connector.
    servers: Weak<Servers>,
    definition: Arc<ServerDefinition>,
    /// If set, starting the server touches the workspace.
    differs_from_config: bool,
}

impl Sandboxed {
    pub fn new(servers: &Arc<Servers>, definition: &Arc<ServerDefinition>, differs_from_config: bool) -> Self {
        Self { servers: Arc::downgrade(servers), definition: definition.clone(), differs_from_config }
    }

    fn servers(&self) -> anyhow::Result<Arc<Servers>> {
        self.servers.upgrade().context("the workspace was closed")
    }

    async fn open(&self, client: &Client) -> anyhow::Result<Wire> {
        let servers = self.servers()?;
        let reason = format!("discovery of {}", self.definition.name);
        let mentions = mentions_of(&self.definition);
        let server_set = servers.current();
        let awake = match server_set.operators(&self.definition).and(server_set.additions.clone()) {
            _ if !self.differs_from_config => servers.lifecycle.wake_to_discover(&reason, &mentions).await?,
            Some(additions) => servers.lifecycle.wake_for_additions(&reason, &mentions, additions).await?,
            None => servers.wake_for(&reason, &mentions, &Progress::default()).await?,
        };
        let request = servers.prepare_use(&self.definition, client.clone()).await?;
        let channel = awake.open(&Request::UseServer(request.into())).await?;
        let hints = Hints::of(&servers.lifecycle).await;
        let definition = self.definition.clone();
        let placeholder_hint = servers.placeholder_hint(&definition.name);
        Ok(relay::wire_over(channel, move |ending| with_hints(ending, &hints, &definition, placeholder_hint.clone())))
    }
}

#[async_trait]
impl Connector for Sandboxed {
    async fn connect(&self, client: &Client) -> Result<Wire, Ending> {
        self.open(client).await.map_err(to_ending)
    }

    async fn prepare(&self, call: &Call) -> Result<(), Ending> {
        let mut paths = String::new();
        // Most calls name no skill, and need not be walked to tell.
        let values = call.params.iter().map(|(_, value)| value.get()).filter(|value| value.contains("skills"));
        let strings = values.flat_map(json::strings).filter(|text| text.contains("skills") || text.contains(".."));
        strings.filter_map(json::text).for_each(|text| paths.extend([&text, "\n"]));
        let mentions = [paths.as_str()];
        let subject = call.params.get::<String>("name").unwrap_or_else(|| call.method.clone());
        let reason = format!("{subject} of {}", self.definition.name);
        let servers = self.servers().map_err(to_ending)?;
        // Progress values must increase, so napbox's own reports would offset the server's. Send them only if slow.
        let audience = servers.lifecycle.cause_of_slow_wake().await.and(call.audience.as_deref());
        let waking = |progress| async move { servers.wake_for(&reason, &mentions, &progress).await };
        with_progress(audience, waking).await.map(drop).map_err(to_ending)
    }

    async fn begin(&self, _: &Call) {
        if let Ok(servers) = self.servers() {
            servers.lifecycle.checkpoints.begin_expected().await;
        }
    }

    fn is_relayed(&self) -> bool {
        true
    }

    fn would_wake(&self) -> bool {
        self.servers().is_ok_and(|servers| servers.lifecycle.sandbox.awake().is_none())
    }
}

fn to_ending(error: anyhow::Error) -> Ending {
    Ending::because(format!("{error:#}"))
}

/// The strings in a server's launch settings that may mention a skill.
pub fn mentions_of(definition: &ServerDefinition) -> Vec<&str> {
    let launch = definition.launch().into_iter();
    let texts = launch.flat_map(|launch| {
        [&launch.command].into_iter().chain(&launch.args).chain(&launch.cwd).chain(launch.env.values())
    });
    texts.map(String::as_str).collect()
}

/// Adds the backend's name, and hints at settings that would help, to a server's failure.
fn with_hints(
    mut ending: Ending,
    hints: &Hints,
    definition: &ServerDefinition,
    placeholder_hint: Option<String>,
) -> Ending {
    if ending.intended {
        return ending;
    }
    if let Some(launch) = definition.launch().filter(|_| ending.is_missing) {
        let backend = hints.placement.as_ref().map_or("", |placement| placement.backend.kind().name());
        let hint = hints.for_missing_program(&launch.command).unwrap_or_else(|| {
            "Install it there with `extra_pip` or `setup` or, if it is on the host, name its folder and its \
             interpreter's in `read_only`, or the project that holds it with `--project`."
                .into()
        });
        ending.cause = format!("{} in the {backend} sandbox. {hint}", ending.cause);
    }
    let script = hints.for_relative_script(definition, &ending.stderr);
    let guessed = script.into_iter().chain(hints.for_failure(&[&ending.stderr]));
    for hint in
        hints.take_proxy_refusals().into_iter().chain(guessed).chain(placeholder_hint.filter(|_| !ending.is_missing))
    {
        ending.cause = format!("{}. {hint}", ending.cause.trim_end_matches('.'));
    }
    ending
}
