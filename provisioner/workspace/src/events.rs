//! Notes a workspace's calls, wakes and sleeps, for the timeline and the audit log.

use napbox_base::{Audit, first_chars, now_us};
use napbox_shared::names::random_token;
use napbox_store::{Event, Store};
use serde_json::{Value, json};

use crate::site::Site;

/// A tool's name is the client's to choose.
const MAX_SUBJECT_CHARS: usize = 128;

#[derive(Clone, Copy, PartialEq)]
pub enum EventKind {
    Call,
    Wake,
    Sleep,
    Reset,
}

impl EventKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Call => "call",
            Self::Wake => "wake",
            Self::Sleep => "sleep",
            Self::Reset => "reset",
        }
    }
}

/// Something that has begun. It is recorded when it is dropped, as `unfinished` unless it was finished.
pub struct EventGuard {
    store: Store,
    kind: EventKind,
    workspace: String,
    subject: String,
    began_us: i64,
    outcome: &'static str,
    audit: Audit,
    /// Ties the two lines of a call in the audit log together.
    audit_id: Option<String>,
}

impl EventGuard {
    /// `subject` is a tool's name or a reason. It is stored and shown, so it must hold no argument.
    pub fn begin(site: &Site, kind: EventKind, subject: &str) -> Self {
        Self {
            store: site.host.store.clone(),
            kind,
            workspace: site.id().to_string(),
            subject: first_chars(subject, MAX_SUBJECT_CHARS),
            began_us: now_us(),
            outcome: "unfinished",
            audit: site.audit(),
            audit_id: None,
        }
    }

    /// The audit log has a call before it runs, so that a crash cannot hide it.
    pub fn audit_start(&mut self, masked_arguments: Option<Value>) {
        self.audit_id = Some(random_token()[..16].into());
        self.audit.record(
            "call",
            &self.subject,
            "begun",
            json!({ "id": self.audit_id, "arguments": masked_arguments }),
        );
    }

    pub fn finish(mut self, has_succeeded: bool) {
        self.outcome = if has_succeeded { "ok" } else { "failed" };
    }
}

impl Drop for EventGuard {
    fn drop(&mut self) {
        if self.audit.is_on() {
            let details = json!({ "id": self.audit_id, "ms": (now_us() - self.began_us).max(0) / 1000 });
            self.audit.record(self.kind.name(), &self.subject, self.outcome, details);
        }
        let event = Event {
            workspace: std::mem::take(&mut self.workspace),
            kind: self.kind.name().into(),
            subject: std::mem::take(&mut self.subject),
            outcome: self.outcome.into(),
            began_us: self.began_us,
            took_us: (now_us() - self.began_us).max(0),
        };
        self.store.note_event(event, self.kind != EventKind::Call);
    }
}
