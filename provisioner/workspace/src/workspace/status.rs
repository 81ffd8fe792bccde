//! A workspace's status. Reading it wakes nothing and creates nothing.

use std::collections::BTreeMap;

use napbox_sandbox::WorkspaceState;
use napbox_sandbox::backend::{Enforcement, Limit};
use schemars::JsonSchema;
use serde::Serialize;

use super::Workspace;

/// A workspace as this process sees it.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct WorkspaceStatus {
    /// Its id.
    pub id: String,
    /// Whether it has a sandbox.
    pub state: WorkspaceState,
    /// Where its sandbox runs, or would.
    pub backend: Option<String>,
    /// The id of the sandbox that is awake, which differs for each start.
    pub sandbox_id: Option<String>,
    /// The workdir as commands see it, if that is known.
    pub workdir: Option<String>,
    /// The project, if there is one. Commands start there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    /// The starts that this process made for it.
    pub wakes: u64,
    /// What asked for the last of them.
    pub last_wake_reason: Option<String>,
    /// The skills that were copied into the workdir.
    pub materialized_skills: Vec<String>,
    /// Its MCP servers.
    pub servers: Vec<serde_json::Value>,
    /// Its limits, by the names of their settings: `memory`, `pids`, `temporary` and `disk`.
    pub limits: BTreeMap<String, Limit>,
    /// Which kinds of isolation hold.
    pub enforced: BTreeMap<String, bool>,
    /// What the sandbox can do for want of those that do not.
    pub not_enforced: Vec<String>,
    /// What in its configuration is off until the operator approves it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting: Option<String>,
    /// What of an edit of the configuration does not hold yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending: Option<String>,
    /// Why its history is slow or missing, if it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history: Option<String>,
    /// Why it cannot wake, where that can be foreseen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

impl Workspace {
    pub async fn status(&self) -> WorkspaceStatus {
        let config = self.site.host.config.refresh().await;
        let allowance = self.lifecycle.allowance().await;
        let limits = allowance.iter().flat_map(|it| it.limits()).map(|(name, limit)| (name.into(), limit)).collect();
        let placement = self.site.placement().await.and_then(|placement| Ok((placement.backend, allowance?)));
        let (backend, mut enforcement, problem) = match placement {
            Ok((backend, allowance)) => {
                (Some(backend.kind().name()), backend.enforcement(&self.site.spec()).with(&allowance), None)
            }
            Err(error) => (None, Enforcement::default(), Some(format!("{error:#}"))),
        };
        self.lifecycle.protected.add_folder_gaps(&mut enforcement);
        let sandbox = self.lifecycle.sandbox.snapshot();
        WorkspaceStatus {
            id: self.site.id().to_string(),
            state: sandbox.state,
            backend: backend.map(Into::into),
            sandbox_id: sandbox.sandbox_id,
            workdir: self.site.workdir().await,
            project: self.site.config().sandbox.project.as_ref().map(|project| project.display().to_string()),
            wakes: sandbox.wakes,
            last_wake_reason: sandbox.last_wake_reason,
            materialized_skills: self.lifecycle.deliveries.delivered().await,
            servers: self.servers.reports().await.iter().map(|report| serde_json::json!(report)).collect(),
            limits,
            enforced: enforcement.enforced.into_iter().map(|(name, holds)| (name.into(), holds)).collect(),
            not_enforced: enforcement.not_enforced,
            waiting: config.waiting_notice(),
            pending: self.site.pending_config(),
            history: self.lifecycle.checkpoints.trouble(),
            problem,
        }
    }
}
