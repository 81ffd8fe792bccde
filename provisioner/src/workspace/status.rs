//! A workspace's status. Reading it wakes nothing and creates nothing.

use serde_json::{Value, json};

use super::Workspace;
use crate::backend::Enforcement;

impl Workspace {
    pub(crate) async fn status(&self) -> Value {
        let (backend, enforcement, problem) = match self.placement() {
            Ok(placement) => (Some(placement.backend.kind().name()), placement.backend.enforcement(&self.spec()), None),
            Err(error) => (None, Enforcement::default(), Some(format!("{error:#}"))),
        };
        let sandbox = self.0.sandbox.snapshot();
        let mut status = json!({
            "id": self.id(),
            "state": sandbox.state,
            "backend": backend,
            "sandbox_id": sandbox.sandbox_id,
            "workdir": self.workdir(),
            "wakes": sandbox.wakes,
            "last_wake_reason": sandbox.last_wake_reason,
            "materialized_skills": self.delivered_skills().await,
            "servers": self.server_reports(),
            "enforced": enforcement.enforced,
            "not_enforced": enforcement.not_enforced,
        });
        if let Some(problem) = problem {
            status["problem"] = problem.into();
        }
        status
    }
}
