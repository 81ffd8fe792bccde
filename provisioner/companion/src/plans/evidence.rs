//! A step, and what may set its status: a run of its own command, or the agent's claim where there is no such run.

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::Action;

#[derive(Clone, Serialize, Deserialize)]
pub struct Step {
    pub id: u32,
    pub title: String,
    pub status: Status,
    pub run: Option<Action>,
    /// The run that set its status. `None` if the status is only the agent's claim.
    pub evidence: Option<u32>,
    /// What that run ran, for a step without a `run`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ran: Option<Action>,
    /// What the agent says against that run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<Status>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Pending,
    InProgress,
    Completed,
    Failed,
    Stopped,
    /// Its process or its sandbox ended first, so its outcome is unknown.
    Interrupted,
}

impl Status {
    /// One that the agent may claim.
    pub fn claimed(name: &str) -> Result<Self> {
        Ok(match name {
            "pending" => Self::Pending,
            "in_progress" => Self::InProgress,
            "completed" => Self::Completed,
            "failed" => Self::Failed,
            _ => {
                bail!("`status` cannot be {name:.80?}: expected one of `pending`, `in_progress`, `completed`, `failed`")
            }
        })
    }
}

impl Step {
    pub fn new(id: u32, title: String, run: Option<Action>) -> Self {
        Self { id, title, status: Status::Pending, run, evidence: None, ran: None, claim: None }
    }

    pub fn command(&self) -> Option<&Action> {
        self.run.as_ref().or(self.ran.as_ref())
    }

    pub fn has_failed_a_run(&self) -> bool {
        self.status == Status::Failed && self.evidence.is_some()
    }

    /// A step without a `run` takes any command, but is then held to it until it passes.
    pub fn is_judged_by(&self, action: &Action) -> bool {
        let takes_any = self.run.is_none() && self.status == Status::Completed;
        takes_any || self.command().is_none_or(|own| own == action)
    }

    /// Takes the `status` that a run of `action` has shown.
    pub fn judge(&mut self, run_id: u32, action: &Action, status: Status) {
        (self.status, self.evidence, self.claim) = (status, Some(run_id), None);
        self.ran = self.run.is_none().then(|| action.clone());
    }

    pub fn mark(&mut self, status: Status) {
        match self.evidence {
            Some(_) => self.claim = (status != self.status).then_some(status),
            None => self.status = status,
        }
    }

    /// Makes it a step that has not been run.
    pub fn reopen(&mut self) {
        (self.status, self.evidence, self.ran, self.claim) = (Status::Pending, None, None, None);
    }
}
