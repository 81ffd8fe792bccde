//! What a server needs to know about whoever is calling.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{LEGACY_VERSION, MODERN_VERSION, tasks};

/// A kind of client: the revision it speaks and what it can do. Servers offer different tools to different kinds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Client {
    version: Arc<str>,
    capabilities: Arc<Value>,
}

impl Client {
    /// A client that declared `capabilities`. The other era's tasks are not among them.
    pub fn new(version: &str, mut capabilities: Map<String, Value>) -> Self {
        remove_tasks(&mut capabilities, version < MODERN_VERSION);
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

    /// The revision that a server with a handshake is offered for it.
    pub fn handshake_version(&self) -> &str {
        if self.is_modern() { LEGACY_VERSION } else { &self.version }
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

    /// What a server of the modern or the handshake era is told of them. Tasks do not cross between the eras.
    pub fn capabilities_in(&self, modern: bool) -> Arc<Value> {
        if modern == self.is_modern() { self.capabilities.clone() } else { self.without_tasks().capabilities }
    }

    pub fn declares_tasks(&self) -> bool {
        let declared = &self.capabilities;
        if self.is_modern() { declared["extensions"].get(tasks::EXTENSION) } else { declared.get("tasks") }.is_some()
    }

    pub fn without_tasks(&self) -> Self {
        let Some(mut capabilities) = self.capabilities.as_object().filter(|_| self.declares_tasks()).cloned() else {
            return self.clone();
        };
        remove_tasks(&mut capabilities, self.is_modern());
        Self::new(&self.version, capabilities)
    }

    /// The client that a server sees which speaks only the other era.
    pub fn in_other_era(&self) -> Self {
        let version = if self.is_modern() { LEGACY_VERSION } else { MODERN_VERSION };
        Self { version: version.into(), ..self.without_tasks() }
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

/// Removes the modern era's declaration of tasks, or the handshake era's.
fn remove_tasks(capabilities: &mut Map<String, Value>, modern: bool) {
    if !modern {
        capabilities.remove("tasks");
    } else if let Some(Value::Object(extensions)) = capabilities.get_mut("extensions") {
        extensions.remove(tasks::EXTENSION);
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
