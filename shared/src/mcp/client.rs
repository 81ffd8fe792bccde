//! What a server needs to know about whoever is calling.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{LEGACY_VERSION, MODERN_VERSION};

/// A kind of client: the revision it speaks and what it can do. Servers offer different tools to different kinds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Client {
    version: Arc<str>,
    capabilities: Arc<Value>,
}

impl Client {
    /// A client that declared `capabilities`. Those that are not relayed are removed.
    pub fn new(version: &str, mut capabilities: Map<String, Value>) -> Self {
        capabilities.remove("tasks");
        if let Some(Value::Object(extensions)) = capabilities.get_mut("extensions") {
            extensions.remove("io.modelcontextprotocol/tasks");
        }
        let mut capabilities = Value::Object(capabilities);
        capabilities.sort_all_objects();
        Self { version: version.into(), capabilities: Arc::new(capabilities) }
    }

    /// A client that can answer nothing, such as a script.
    pub fn bare() -> Self {
        Self::new(LEGACY_VERSION, Map::new())
    }

    pub fn version(&self) -> &str {
        &self.version
    }

    /// Whether its revision has no handshake.
    pub fn is_modern(&self) -> bool {
        // Revisions are dates, so they sort as text.
        *self.version >= *MODERN_VERSION
    }

    /// Its capabilities, with sorted keys so that equal ones print alike.
    pub fn capabilities(&self) -> &Value {
        &self.capabilities
    }

    /// Whether it declared the capability that a server's request needs.
    pub fn can_answer(&self, method: &str) -> bool {
        match method.split_once('/') {
            Some((feature @ ("sampling" | "elicitation" | "roots"), _)) => self.capabilities.get(feature).is_some(),
            // Only the handshake era has room for requests of an extension's own.
            _ => !self.is_modern(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Logs {
    /// None: a modern request that named no level.
    #[default]
    Off,
    /// Whatever the server sends: a handshake client that set no level.
    Unfiltered,
    /// This level and above.
    From(LogLevel),
}

impl Logs {
    /// Whether a message is wanted. One with an unknown level is, unless none are.
    pub fn admits(self, level: Option<LogLevel>) -> bool {
        match self {
            Self::Off => false,
            Self::Unfiltered => true,
            Self::From(least) => level.is_none_or(|level| level >= least),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Debug,
    Info,
    Notice,
    Warning,
    Error,
    Critical,
    Alert,
    Emergency,
}
