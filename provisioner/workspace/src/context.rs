//! Who a call is for, and what it may do.

use napbox_base::Progress;
use serde::{Deserialize, Serialize};

#[derive(Clone)]
pub struct CallContext {
    pub rights: Rights,
    pub owner: Owner,
    pub wake: WakePolicy,
    pub reader: Reader,
    pub progress: Progress,
}

/// On whose behalf a workspace is changed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rights {
    /// The library, the command line and the server's own token.
    Operator,
    /// The `manage` tools and a workspace's token, which reach nothing outside the sandbox.
    Agent,
}

/// Whose things a caller gets, of those that outlive a workspace. The companion's records store it.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Owner {
    /// For a command or a stdio conversation, whose one client is the operator.
    #[serde(rename = "operators")]
    Operator,
    /// Those of the workspace's owner, or else its own.
    #[default]
    #[serde(rename = "owners")]
    Tenant,
}

#[derive(Clone, Copy, PartialEq)]
pub enum WakePolicy {
    AsNeeded,
    /// For a caller that only watches: it neither wakes the sandbox, keeps it awake nor counts as a use.
    Never,
}

/// Who reads a call's result.
#[derive(Clone, Copy, PartialEq)]
pub enum Reader {
    Model,
    /// A plan's step, which must not use up the notices that the model gets only once.
    Background,
}

impl CallContext {
    pub fn new(rights: Rights, owner: Owner) -> Self {
        Self { rights, owner, wake: WakePolicy::AsNeeded, reader: Reader::Model, progress: Progress::default() }
    }

    pub fn without_waking(self) -> Self {
        Self { wake: WakePolicy::Never, ..self }
    }
}
