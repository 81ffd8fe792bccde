//! Records a workspace's calls, wakes and sleeps, for the timeline and the audit log.

use napbox_base::{Audit, first_chars, now_us};
use napbox_shared::random_token;
use napbox_store::{Event, Store};
use serde_json::{Value, json};

use crate::Site;

/// The client chooses the tool name, so its length must be bounded.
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

/// An event in progress. It is recorded on drop, as `unfinished` unless `finish` was called.
pub struct EventGuard {
    store: Store,
    event: Event,
    audit: Audit,
    /// Ties the two lines of a call in the audit log together.
    audit_id: Option<String>,
}

impl EventGuard {
    /// `subject` is a tool's name or a reason. It is stored and shown, so it must hold no argument.
    pub fn begin(site: &Site, kind: EventKind, subject: &str) -> Self {
        let event = Event {
            workspace: site.id().to_string(),
            kind: kind.name().into(),
            subject: first_chars(subject, MAX_SUBJECT_CHARS),
            outcome: "unfinished".into(),
            began_us: now_us(),
            took_us: 0,
        };
        Self { store: site.host.store.clone(), event, audit: site.audit(), audit_id: None }
    }

    /// Logs the call before it runs, so that a crash cannot hide it.
    pub fn audit_start(&mut self, masked_arguments: Option<Value>) {
        self.audit_id = Some(random_token()[..16].into());
        let details = json!({ "id": self.audit_id, "arguments": masked_arguments });
        self.audit.record("call", &self.event.subject, "begun", details);
    }

    pub fn finish(mut self, has_succeeded: bool) {
        self.event.outcome = if has_succeeded { "ok" } else { "failed" }.into();
    }
}

impl Drop for EventGuard {
    fn drop(&mut self) {
        let event = Event { took_us: (now_us() - self.event.began_us).max(0), ..std::mem::take(&mut self.event) };
        if self.audit.is_on() {
            let details = json!({ "id": self.audit_id, "ms": event.took_us / 1000 });
            self.audit.record(&event.kind, &event.subject, &event.outcome, details);
        }
        let is_essential = event.kind != EventKind::Call.name();
        self.store.note_event(event, is_essential);
    }
}
