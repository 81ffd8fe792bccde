//! What the history's operations give.

use napbox_history::{Kind, Reverted};
use schemars::JsonSchema;
use serde::Serialize;

use crate::checkpoints::describe;

/// The workspace's files at one moment.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Checkpoint {
    /// Its id. With `before-` in front it means the files as they were before its changes.
    pub id: String,
    /// What made it.
    pub kind: CheckpointKind,
    /// When it was made.
    #[schemars(extend("format" = "date-time"))]
    pub created_at: String,
    /// The tool of the call, or `undo` or `restore`.
    pub tool: Option<String>,
    /// The start of the call's command or path, with known secrets masked.
    pub subject: Option<String>,
    /// The label of a named one.
    pub label: Option<String>,
    /// What it changed, in one line.
    pub summary: String,
    /// What it has no copy of, and why.
    pub lacks: Vec<String>,
}

/// What made a [`Checkpoint`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum CheckpointKind {
    /// A call that changed files.
    Call,
    /// Changes between calls, by a process in the sandbox or by the user.
    Background,
    /// A request for one. It is complete, and is never dropped for room.
    Named,
    /// The fork that made this workspace.
    Fork,
}

/// One page of checkpoints.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct CheckpointList {
    /// Newest first.
    pub checkpoints: Vec<Checkpoint>,
    /// If there are older ones, the cursor that asks for them.
    #[serde(rename = "next_cursor")]
    pub next: Option<String>,
}

/// What one checkpoint changed.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Diff {
    /// Its id.
    pub checkpoint: String,
    /// The changes in one line.
    pub summary: String,
    /// Each path, in order.
    pub changes: Vec<FileChange>,
    /// A unified diff. It has the inside of `.git` only if that path was asked for.
    pub diff: String,
    /// Whether `changes` or `diff` was cut short. Ask for one path to see the rest.
    pub truncated: bool,
}

/// One path in a [`Diff`].
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct FileChange {
    /// As the model's tools take it.
    pub path: String,
    /// `created`, `modified` or `deleted`.
    pub change: &'static str,
    /// False if the history lacks its content before or after.
    pub kept: bool,
}

/// What an undo or a restore did.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Reversal {
    /// Its own checkpoint, by which it can be undone. There is none if no file changed.
    pub checkpoint: Option<String>,
    /// The first of the paths that it changed.
    pub changed: Vec<String>,
    /// Paths that an undo left as they are, since they have changed since the call.
    pub conflicts: Vec<String>,
    /// Paths that it left as they are, since the history has no copy, and why.
    pub lacks: Vec<String>,
    /// Protected files that stay as they are until the operator approves.
    pub held: Vec<String>,
    /// All of this in words.
    pub message: String,
}

impl Checkpoint {
    fn line(&self) -> String {
        let Self { id, created_at, tool, subject, label, summary, .. } = self;
        let what = match self.kind {
            CheckpointKind::Call => {
                format!("{} {:?}", tool.as_deref().unwrap_or_default(), subject.as_deref().unwrap_or_default())
            }
            CheckpointKind::Background => "between calls".into(),
            CheckpointKind::Named => format!("named {:?}", label.as_deref().unwrap_or_default()),
            CheckpointKind::Fork => format!("fork of {}", subject.as_deref().unwrap_or_default()),
        };
        format!("{id}  {created_at}  {what}{}{summary}", if summary.is_empty() { "" } else { ": " })
    }
}

impl CheckpointList {
    /// A line for each, and what the newest lacks.
    #[doc(hidden)]
    pub fn text(&self, path: Option<&str>) -> String {
        let Some(newest) = self.checkpoints.first() else {
            return match path {
                Some(path) => format!("No call has changed {path:.200?}, from the project or else the workdir."),
                None => "No call has changed a file.".into(),
            };
        };
        let mut lines: Vec<_> = self.checkpoints.iter().map(Checkpoint::line).collect();
        lines.extend(
            (!newest.lacks.is_empty())
                .then(|| format!("Checkpoint {} has no copy of: {}.", newest.id, newest.lacks.join(", "))),
        );
        lines.join("\n")
    }
}

impl From<Kind> for CheckpointKind {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Call => Self::Call,
            Kind::Background => Self::Background,
            Kind::Named => Self::Named,
            Kind::Base => Self::Fork,
        }
    }
}

impl From<Reverted> for Reversal {
    fn from(reverted: Reverted) -> Self {
        let message = describe(&reverted);
        let Reverted { recorded, conflicts, lacks, held, .. } = reverted;
        let (checkpoint, changed) = recorded.map(|it| (it.number.to_string(), it.summary.paths)).unzip();
        Self { checkpoint, changed: changed.unwrap_or_default(), conflicts, lacks, held, message }
    }
}
