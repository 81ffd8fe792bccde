//! Notes a workspace's calls, wakes and sleeps. They reach the store in batches, so that no call waits for the disk.

use std::time::Duration;

use napbox_shared::names::random_token;
use parking_lot::Mutex;
use serde_json::json;

use super::Workspace;
use crate::Provisioner;
use crate::audit::{Audit, Masker};
use crate::clock::now_us;
use crate::store::Event;
use crate::text::first_chars;

const BATCH_DELAY: Duration = Duration::from_millis(200);
/// Calls past this many in one batch go unrecorded.
const MAX_BATCH: usize = 4096;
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
    provisioner: Provisioner,
    kind: EventKind,
    workspace: String,
    subject: String,
    began_us: i64,
    outcome: &'static str,
    audit: Audit,
    /// Ties the two lines of a call in the audit log together.
    audit_id: Option<String>,
}

/// The events of one process that are not stored yet.
#[derive(Default)]
pub struct EventBatch {
    events: Mutex<Vec<Event>>,
    /// So that a shutdown waits for a batch that is being written.
    writing: Mutex<()>,
}

impl Workspace {
    /// `subject` is a tool's name or a reason. It is stored and shown, so it must hold no argument.
    pub(crate) fn begin_event(&self, kind: EventKind, subject: &str) -> EventGuard {
        EventGuard {
            provisioner: self.provisioner().clone(),
            kind,
            workspace: self.id().to_string(),
            subject: first_chars(subject, MAX_SUBJECT_CHARS),
            began_us: now_us(),
            outcome: "unfinished",
            audit: self.audit(),
            audit_id: None,
        }
    }

    /// The audit log has the call before it runs, so that a crash cannot hide it.
    pub(crate) fn begin_call(&self, tool: &str, arguments: &str) -> EventGuard {
        let mut call = self.begin_event(EventKind::Call, tool);
        if call.audit.is_on() {
            // Without knowing the secrets, nothing of the arguments can be shown.
            let arguments = Masker::of(self).ok().map(|masker| masker.arguments(arguments));
            call.audit_id = Some(random_token()[..16].into());
            call.audit.record("call", &call.subject, "begun", json!({ "id": call.audit_id, "arguments": arguments }));
        }
        call
    }
}

impl EventGuard {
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
        let mut events = self.provisioner.event_batch().events.lock();
        if events.len() >= MAX_BATCH && self.kind == EventKind::Call {
            return;
        }
        events.push(Event {
            workspace: std::mem::take(&mut self.workspace),
            kind: self.kind.name().into(),
            subject: std::mem::take(&mut self.subject),
            outcome: self.outcome.into(),
            began_us: self.began_us,
            took_us: (now_us() - self.began_us).max(0),
        });
        let is_first = events.len() == 1;
        drop(events);
        if is_first {
            StoreOnDrop(self.provisioner.clone()).drop_soon();
        }
    }
}

/// A runtime that ends drops its tasks, so the last batch is stored even then.
struct StoreOnDrop(Provisioner);

impl StoreOnDrop {
    fn drop_soon(self) {
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        runtime.spawn(async move {
            tokio::time::sleep(BATCH_DELAY).await;
            tokio::task::spawn_blocking(move || drop(self));
        });
    }
}

impl Drop for StoreOnDrop {
    fn drop(&mut self) {
        self.0.store_events();
    }
}

impl Provisioner {
    /// This blocks.
    pub(crate) fn store_events(&self) {
        let batch = self.event_batch();
        let _writing = batch.writing.lock();
        let events = std::mem::take(&mut *batch.events.lock());
        if let Err(error) = self.store().add_events(&events) {
            tracing::warn!("cannot record what happened: {error:#}");
        }
    }
}
