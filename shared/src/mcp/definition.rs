//! How to reach one MCP server and what to show of it.
//!
//! Any value here may be a secret, so none of these types implements `Debug`.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::ServerName;

/// Masking a shorter value would garble a message, and reveal the value.
const MIN_CONCEALED_BYTES: usize = 4;

/// One server, with every variable filled in.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ServerDefinition {
    pub name: ServerName,
    /// Its tools and prompts appear as `<prefix>__<name>`, or unchanged if this is empty. The router makes it legal.
    pub prefix: String,
    pub transport: Transport,
    pub tools: ToolFilter,
    /// How long it may take to start and complete the handshake.
    pub startup_timeout: Duration,
    /// How long a call may go without progress; `None` leaves that to the client.
    pub call_timeout: Option<Duration>,
    /// The workspace's secrets that were filled in above, by name.
    pub secrets: BTreeMap<String, String>,
}

impl ServerDefinition {
    /// Long enough for `npx` or `uvx` to download a server.
    pub const DEFAULT_STARTUP_TIMEOUT: Duration = Duration::from_secs(120);

    /// `message` with each secret's name in place of its value, which a failing server may well print.
    pub fn conceal(&self, message: impl ToString) -> String {
        let mut secrets: Vec<_> = self.secrets.iter().filter(|(_, value)| value.len() >= MIN_CONCEALED_BYTES).collect();
        // One may be part of another.
        secrets.sort_by_key(|(_, value)| std::cmp::Reverse(value.len()));
        let hide =
            |text: String, (name, value): (&String, &String)| text.replace(value, &format!("${{secret:{name}}}"));
        secrets.into_iter().fold(message.to_string(), hide)
    }

    pub fn launch(&self) -> Option<&Launch> {
        match &self.transport {
            Transport::Stdio(launch) => Some(launch),
            Transport::Http { launch, .. } => launch.as_ref(),
        }
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Transport {
    /// A process that speaks on its standard streams.
    Stdio(Launch),
    Http {
        endpoint: HttpEndpoint,
        /// The process that will listen there, if it is ours to start.
        launch: Option<Launch>,
    },
}

/// A process to start. No shell is involved.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    /// The program: a path, or a name to look up on `PATH`.
    pub command: String,
    pub args: Vec<String>,
    /// Variables on top of the launcher's own short list.
    pub env: BTreeMap<String, String>,
    pub cwd: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct HttpEndpoint {
    pub url: String,
    pub headers: BTreeMap<String, String>,
    pub protocol: HttpProtocol,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HttpProtocol {
    /// Streamable HTTP, falling back on HTTP+SSE if the server refuses it.
    Streamable,
    /// The two-endpoint HTTP+SSE of 2024-11-05.
    Sse,
}

/// Chooses tools by the server's own names for them. `*` stands for any run of characters.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolFilter {
    /// Only these; `None` is all.
    pub enabled: Option<Vec<String>>,
    /// Never these.
    pub disabled: Vec<String>,
}
