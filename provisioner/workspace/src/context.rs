//! Who a call is for, and what it may do.

use napbox_base::Progress;
use serde::{Deserialize, Serialize};

#[derive(Clone)]
pub struct CallContext {
    pub rights: Rights,
    pub owner: Owner,
    pub wake: WakePolicy,
    /// Whether it must leave the workspace as it is, so that not even a skill is delivered for it.
    pub only_reads: bool,
    pub reader: Reader,
    pub progress: Progress,
    /// Whether it is an MCP client, which may cut the instructions and each tool's description near 2 KB.
    pub cuts_texts: bool,
}

/// On whose behalf a workspace is changed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rights {
    /// The library, the command line and the server's own token.
    Operator,
    /// The `manage` tools and a workspace's token, which reach nothing outside the sandbox.
    Agent,
}

/// Which owner's data a caller sees, for data that outlives a workspace. Stored in the companion's records.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Owner {
    /// The operator's data. For a CLI command or a stdio session, whose only client is the operator.
    #[serde(rename = "operators")]
    Operator,
    /// The data of the workspace's owner or, without an owner, of the workspace itself.
    #[default]
    #[serde(rename = "owners")]
    Tenant,
}

#[derive(Clone, Copy, PartialEq)]
pub enum WakePolicy {
    AsNeeded,
    /// For an observer, which does not wake the sandbox, keep it awake or count as a use.
    Never,
}

/// Who reads a call's result.
#[derive(Clone, Copy, PartialEq)]
pub enum Reader {
    Model,
    /// A plan's step, which must not consume the one-time notices that are meant for the model.
    Background,
}

impl CallContext {
    pub fn new(rights: Rights, owner: Owner) -> Self {
        Self {
            rights,
            owner,
            wake: WakePolicy::AsNeeded,
            only_reads: false,
            reader: Reader::Model,
            progress: Progress::default(),
            cuts_texts: true,
        }
    }

    pub fn only_reading(self) -> Self {
        Self { only_reads: true, ..self.without_waking() }
    }

    pub fn without_waking(self) -> Self {
        Self { wake: WakePolicy::Never, ..self }
    }
}
