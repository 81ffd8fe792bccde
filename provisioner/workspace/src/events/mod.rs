//! Records a workspace's calls, wakes and sleeps, for the timeline and the audit log.

mod draft;
mod excerpt;
mod jobs;

use std::ops::Deref;
use std::sync::Arc;

use napbox_base::{Audit, first_chars, now_us};
use napbox_history::Recorded;
use napbox_shared::mcp::{CallError, Outcome};
use napbox_shared::protocol::Stream;
use napbox_shared::random_token;
use napbox_store::{Event, EventSource, RUNNING, Store};
use parking_lot::Mutex;
use serde_json::json;

use crate::Site;
use crate::masking::{Masker, Secrets};
use draft::{Arguments, Draft};
use excerpt::Excerpt;
pub use jobs::JobRows;

/// The client chooses the tool name, so its length must be bounded.
const MAX_SUBJECT_CHARS: usize = 128;

#[derive(Clone, Copy, PartialEq)]
pub enum EventKind {
    Call,
    Wake,
    Sleep,
    Loss,
    Reset,
    /// A checkpoint that is no call's: an undo, a restore, or changes between calls.
    Change,
}

impl EventKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Call => "call",
            Self::Wake => "wake",
            Self::Sleep => "sleep",
            Self::Loss => "loss",
            Self::Reset => "reset",
            Self::Change => "change",
        }
    }
}

/// An event's row in the timeline. It can be added to after its end, as a cancelled call's checkpoint is.
#[derive(Clone)]
pub struct Entry {
    store: Store,
    kind: EventKind,
    shared: Arc<SharedDraft>,
}

struct SharedDraft {
    workspace: String,
    began_us: i64,
    draft: Mutex<Draft>,
}

/// An event in progress. It ends on drop, as `unfinished` unless `finish` was called.
pub struct EventGuard {
    entry: Entry,
    outcome: &'static str,
    audit: Audit,
    /// Ties the two lines of a call in the audit log together.
    audit_id: Option<String>,
}

impl EventGuard {
    /// `subject` is a tool's name or a reason. It is not masked, so it must hold no argument.
    pub fn begin(site: &Site, kind: EventKind, subject: &str) -> Self {
        let event = Event {
            kind: kind.name().into(),
            subject: first_chars(subject, MAX_SUBJECT_CHARS),
            outcome: RUNNING.into(),
            ..Event::default()
        };
        let draft = Mutex::new(Draft { event, ..Draft::default() });
        let shared = Arc::new(SharedDraft { workspace: site.id().to_string(), began_us: unique_time(), draft });
        let entry = Entry { store: site.host.store.clone(), kind, shared };
        if kind == EventKind::Wake {
            entry.store();
        }
        Self { entry, outcome: "unfinished", audit: site.audit(), audit_id: None }
    }

    /// The audit log has the call before it runs, so that a crash cannot hide it. Without the `secrets` nothing can
    /// be masked, and so no argument and no output is kept.
    pub(crate) fn begin_call(site: &Site, tool: &str, arguments: &str, secrets: Option<Secrets>) -> Self {
        let mut call = Self::begin(site, EventKind::Call, tool);
        if call.audit.is_on() {
            call.audit_id = Some(random_token()[..16].into());
            let arguments = secrets.as_ref().map(|secrets| Masker::new(secrets).arguments(arguments));
            let details = json!({ "id": call.audit_id, "arguments": arguments });
            call.audit.record("call", &first_chars(tool, MAX_SUBJECT_CHARS), "begun", details);
        }
        if let Some(secrets) = secrets.filter(|_| site.config().history.keeps_arguments) {
            let arguments = Arguments::take(arguments, &secrets);
            let draft = &mut *call.shared.draft.lock();
            (draft.arguments, draft.secrets) = (Some(arguments), Some(secrets));
        }
        call.store();
        call
    }

    /// It has failed all the same if an error or a bad exit was noted.
    pub fn finish(mut self, has_succeeded: bool) {
        self.outcome = if has_succeeded && !self.shared.draft.lock().has_failed() { "ok" } else { "failed" };
    }

    pub(crate) fn finish_with(self, outcome: &Outcome) {
        match outcome {
            Ok(result) => {
                let draft = &mut *self.shared.draft.lock();
                draft.is_error = result.get("isError") == Some(true);
                if draft.output.is_empty() && draft.secrets.is_some() {
                    draft.output = Excerpt::of_result(result);
                }
            }
            Err(CallError::Rpc(error)) => self.note_error(&error.message),
            Err(error) => self.note_error(&error.to_string()),
        }
        self.finish(true);
    }

    /// For a wake or a sandbox, whose `cause` may quote the output of a setup.
    pub(crate) async fn fail(self, site: &Site, cause: &str) {
        let secrets = Secrets::of(site, None).await;
        self.shared.draft.lock().secrets = secrets;
        self.note_error(cause);
        self.finish(false);
    }
}

impl Deref for EventGuard {
    type Target = Entry;

    fn deref(&self) -> &Entry {
        &self.entry
    }
}

impl Drop for EventGuard {
    fn drop(&mut self) {
        let mut draft = self.shared.draft.lock();
        let event = &mut draft.event;
        (event.outcome, event.took_us) = (self.outcome.into(), self.shared.age_us());
        let line = (self.audit.is_on() && self.kind != EventKind::Change).then(|| {
            let details = json!({ "id": self.audit_id, "ms": event.took_us / 1000, "exit_code": event.exit_code });
            (event.subject.clone(), details)
        });
        drop(draft);
        if let Some((subject, details)) = line {
            self.audit.record(self.kind.name(), &subject, self.outcome, details);
        }
        self.store();
        // Until this is stored, a reader takes the sandbox for one that ended unrecorded.
        if matches!(self.kind, EventKind::Sleep | EventKind::Loss) {
            drop(self.entry.store.flush_events());
        }
    }
}

impl Entry {
    pub fn note_output(&self, bytes: &[u8]) {
        self.shared.draft.lock().output.push(bytes);
    }

    /// It is shown until there is a result, and so for good if the call is cut short.
    pub(crate) fn note_output_so_far(&self, text: &str) {
        let mut excerpt = Excerpt::default();
        excerpt.push(text.as_bytes());
        self.shared.draft.lock().output_so_far = excerpt;
    }

    /// A command's standard error, or the like. If the command fails, the last line of this is shown as the reason.
    pub fn note_complaint(&self, bytes: &[u8]) {
        self.shared.draft.lock().complaint.push(bytes);
    }

    pub fn note_stream(&self, stream: Stream, bytes: &[u8]) {
        self.note_output(bytes);
        if matches!(stream, Stream::Stderr) {
            self.note_complaint(bytes);
        }
    }

    pub fn note_error(&self, message: &str) {
        let draft = &mut *self.shared.draft.lock();
        draft.is_error = true;
        draft.output.push_line(message);
    }

    pub fn note_exit(&self, code: Option<i64>) {
        self.shared.draft.lock().event.exit_code = code;
    }

    /// For a failure that has no exit code, such as a timeout. Like a remark, `how` must hold no argument.
    pub fn note_bad_end(&self, how: &str) {
        self.remark(how);
        self.shared.draft.lock().has_ended_badly = true;
    }

    /// It is not masked, so it must hold no argument.
    pub fn remark(&self, remark: &str) {
        self.shared.draft.lock().event.remark = first_chars(remark, MAX_SUBJECT_CHARS);
    }

    /// The remark of a call whose row would otherwise say only that all went well.
    pub(crate) fn remark_if_plain(&self, remark: &'static str) {
        self.shared.draft.lock().plain_remark = remark;
    }

    pub(crate) fn note_changes(&self, recorded: &Recorded) {
        self.shared.draft.lock().add_changes(recorded);
        self.store();
    }

    /// `None` if this call's arguments are not to be kept.
    pub(crate) fn masker(&self) -> Option<Masker> {
        let secrets = self.shared.draft.lock().secrets.clone();
        secrets.as_ref().map(Masker::new)
    }

    fn store(&self) {
        let SharedDraft { workspace, began_us, .. } = &*self.shared;
        self.store.note_event(workspace, *began_us, self.shared.clone(), self.kind != EventKind::Call);
    }
}

impl SharedDraft {
    fn age_us(&self) -> i64 {
        (now_us() - self.began_us).max(0)
    }
}

impl EventSource for SharedDraft {
    fn event(&self) -> Event {
        let draft = self.draft.lock().clone();
        let event = draft.into_event();
        let took_us = if event.outcome == RUNNING { self.age_us() } else { event.took_us };
        Event { workspace: self.workspace.clone(), began_us: self.began_us, took_us, ..event }
    }
}

/// Now, or just after the last event's time. A clock that was set back is followed.
fn unique_time() -> i64 {
    static LAST: Mutex<i64> = Mutex::new(0);
    let mut last = LAST.lock();
    let now = now_us();
    *last = if (now..now + 1_000_000).contains(&*last) { *last + 1 } else { now };
    *last
}
