//! Merges servers into one catalogue, and takes each request to the server that it is for.

mod catalogue;
mod forward;
mod member;
mod membership;
mod naming;
mod requests;
mod tasks;
mod view;

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;

use super::upstream::{Audiences, Ending, Server, ServerState};
use super::{Call, CallError, Client, LogLevel, Logs, RawObject, ServerDefinition, method};
use crate::ServerName;
pub use catalogue::{Catalogue, CatalogueStore, Item, Kind, Stored, Turn};
pub use forward::no_completions;
use member::Member;
pub use membership::{NewServer, Retired};
pub use naming::legal as legal_name;
pub use requests::list_result;
use view::Sources;
pub use view::{Names, Route};

/// How long a handshake waits for the instructions of servers that are reachable without waking a sandbox.
const INTRODUCTION_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct RouterOptions {
    /// The longest name of a tool or prompt. Clients add a prefix of their own, and some stop at 60 in all.
    pub max_name_length: usize,
    /// How long a list request waits for servers. Some clients give up after five seconds.
    pub discovery_timeout: Duration,
    /// Names that no server's tool may take.
    pub reserved_tools: Arc<[&'static str]>,
}

impl Default for RouterOptions {
    fn default() -> Self {
        Self { max_name_length: 40, discovery_timeout: Duration::from_secs(4), reserved_tools: Arc::default() }
    }
}

/// Any number of servers behind one set of names. It starts none until one is needed.
#[derive(Default)]
pub struct Router {
    options: RouterOptions,
    members: Mutex<Vec<Arc<Member>>>,
    retired: Mutex<Vec<Weak<Server>>>,
    audiences: Arc<Audiences>,
    /// The table that the last tool call used.
    tool_names: Mutex<Option<Arc<Names>>>,
}

pub struct ServerStatus {
    /// Its state, which is also `Failed` when it runs but could not list its tools.
    pub state: ServerState,
    /// How many tools it offers, if that is known.
    pub tools: Option<usize>,
}

impl Router {
    pub fn new(options: RouterOptions) -> Self {
        Self { options, ..Self::default() }
    }

    pub fn server(&self, name: &ServerName) -> Option<Arc<Server>> {
        self.member(name).map(|member| member.server.clone())
    }

    pub fn servers(&self) -> Vec<Arc<Server>> {
        self.members.lock().iter().map(|member| member.server.clone()).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.members.lock().is_empty()
    }

    /// The clients that receive messages which belong to no call.
    pub fn audiences(&self) -> &Audiences {
        &self.audiences
    }

    /// Tells the clients that any list may have changed.
    pub async fn announce_new_lists(&self) {
        for feature in ["tools", "prompts", "resources"] {
            self.audiences.announce_new_list(feature).await;
        }
    }

    /// One merged list. Servers are asked in parallel, and one that is late or broken is left out.
    pub async fn list(&self, client: &Client, kind: Kind) -> Vec<RawObject> {
        self.settle(client, kind).await;
        match kind {
            Kind::Tools | Kind::Prompts => {
                let names = self.build_names(&self.sources(client).await, kind);
                names.iter().map(|(name, route)| route.listed_as(name)).collect()
            }
            Kind::Resources | Kind::Templates => view::merge_by_uri(&self.sources(client).await, kind),
        }
    }

    /// Brings one list of every server up to date, as far as the deadline allows.
    pub async fn settle(&self, client: &Client, kind: Kind) {
        let members = self.members();
        join_all(members.iter().map(|member| member.settle(client, kind, self.options.discovery_timeout))).await;
    }

    /// The names of the tools that are known now. Contacts no server.
    pub async fn tool_names(&self, client: &Client) -> Arc<Names> {
        let sources = self.sources(client).await;
        let mut cached = self.tool_names.lock();
        cached.take_if(|names| !names.is_built_from(&sources));
        cached.get_or_insert_with(|| Arc::new(self.build_names(&sources, Kind::Tools))).clone()
    }

    /// Asks the server `name` for its catalogue now, starting it if need be.
    pub async fn discover(&self, name: &ServerName, client: &Client) -> Result<Arc<Catalogue>, CallError> {
        let member = self.member(name).ok_or_else(|| CallError::Failed(format!("there is no MCP server `{name}`")))?;
        member.discover(client).await.map_err(|error| member.name_error(error))
    }

    /// Returns the catalogue of the server `name`. Starts the server only if its catalogue is not known yet.
    pub async fn catalogue(&self, name: &ServerName, client: &Client) -> Result<Arc<Catalogue>, CallError> {
        if let Some(member) = self.member(name)
            && member.known(client).await.is_some()
        {
            member.settle(client, Kind::Tools, self.options.discovery_timeout).await;
            return Ok(member.known(client).await.unwrap_or_default());
        }
        self.discover(name, client).await
    }

    /// Whether a server is known to list resources with the scheme of `uri`.
    pub async fn lists_scheme_of(&self, client: &Client, uri: &str) -> bool {
        let mut catalogues = self.sources(client).await.into_iter().filter_map(|(_, catalogue)| catalogue);
        catalogues.any(|catalogue| view::lists_scheme_of(&catalogue, uri))
    }

    /// The servers' instructions, each under its name. Wakes nothing.
    pub async fn instructions(&self, client: &Client) -> String {
        let unknown = self.sources(client).await.into_iter().filter(|(_, catalogue)| catalogue.is_none());
        let askable: Vec<_> =
            unknown.map(|(member, _)| member).filter(|member| !member.server.connector().would_wake()).collect();
        let asking =
            join_all(askable.iter().map(|member| member.settle(client, Kind::Tools, self.options.discovery_timeout)));
        tokio::time::timeout(INTRODUCTION_TIMEOUT, asking).await.ok();

        let sections = self.sources(client).await.into_iter().filter_map(|(member, catalogue)| {
            let text = catalogue?.instructions.clone().filter(|text| !text.trim().is_empty())?;
            let ServerDefinition { name, prefix, .. } = member.server.definition();
            let tools = if prefix.is_empty() { String::new() } else { format!(" (tools {}__*)", legal_name(prefix)) };
            Some(format!("## MCP server {name}{tools}\n{text}"))
        });
        sections.collect::<Vec<_>>().join("\n\n")
    }

    /// Passes a client's notification to the servers that are running for it.
    pub fn notify_running(&self, client: &Client, method: &str, params: &RawObject) {
        for connection in self.members().iter().filter_map(|member| member.server.running(client)) {
            connection.notify(method, params.clone());
        }
    }

    /// Sets the log level of the running servers. The others get it with their first call.
    pub async fn set_log_level(&self, client: &Client, level: LogLevel) {
        let call = Call { logs: Logs::From(level), ..Call::new(method::SET_LOG_LEVEL, RawObject::default(), client) };
        let running: Vec<_> = self.members().iter().filter_map(|member| member.server.running(client)).collect();
        join_all(running.iter().map(|connection| connection.call(call.clone()))).await;
    }

    pub async fn status(&self, name: &ServerName) -> Option<ServerStatus> {
        let member = self.member(name)?;
        let (catalogue, state) = member.latest().await;
        let state = match state {
            ServerState::Failed(ending) => {
                let conceal = |text: String| member.server.definition().conceal(text);
                ServerState::Failed(Ending { cause: conceal(ending.cause), stderr: conceal(ending.stderr), ..ending })
            }
            other => other,
        };
        let is_offered = |tool: &&Item| naming::is_offered(member.server.definition(), &tool.key);
        let tools = catalogue.map(|catalogue| catalogue.list(Kind::Tools).iter().filter(is_offered).count());
        Some(ServerStatus { state, tools })
    }

    fn members(&self) -> Vec<Arc<Member>> {
        self.members.lock().clone()
    }

    fn member(&self, name: &ServerName) -> Option<Arc<Member>> {
        self.members.lock().iter().find(|member| member.name() == name).cloned()
    }

    async fn sources(&self, client: &Client) -> Sources {
        join_all(self.members().into_iter().map(async |member| (member.clone(), member.known(client).await))).await
    }

    fn build_names(&self, sources: &Sources, kind: Kind) -> Names {
        let reserved: &[&str] = if kind == Kind::Tools { &self.options.reserved_tools } else { &[] };
        Names::new(sources, kind, self.options.max_name_length, reserved)
    }
}
