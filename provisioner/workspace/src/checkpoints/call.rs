//! One call's part in the history: a look before it, a look after it, and what its result says of that.

use std::fmt;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use anyhow::Result;
use napbox_base::Progress;
use napbox_history::{Call, Recorded};
use napbox_shared::task;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use tokio::runtime::Handle;
use tokio::sync::{OnceCell, OwnedMutexGuard};
use tokio::time::timeout;

use super::{Checkpoints, MAX_WAIT, Session};
use crate::Entry;

/// If it is dropped unfinished, as when its call is cancelled, the checkpoint is made in the background.
pub struct CallRecord {
    checkpoints: Arc<Checkpoints>,
    call: Arc<Call>,
    /// The error says why the call cannot be undone.
    begun: OnceCell<Result<(), String>>,
    /// Set from before the recorder hears of the call until it is told of its end.
    session: Mutex<Option<Arc<Session>>>,
    turn: Mutex<Option<OwnedMutexGuard<()>>>,
}

pub enum FileChanges {
    None,
    Recorded(Recorded),
    /// With the cause, unless history is off.
    Unknown(Option<String>),
}

impl Checkpoints {
    /// `subject` is asked for only if the call changes something.
    pub fn record(
        self: &Arc<Self>,
        entry: Entry,
        tool: &str,
        subject: impl Fn() -> String + Send + Sync + 'static,
    ) -> Arc<CallRecord> {
        let on_recorded = Box::new(move |recorded: &Recorded| entry.note_changes(recorded));
        let call = Arc::new(Call { tool: tool.into(), subject: Box::new(subject), on_recorded: Some(on_recorded) });
        let (begun, session, turn) = Default::default();
        Arc::new(CallRecord { checkpoints: self.clone(), call, begun, session, turn })
    }

    /// Has `record` begun by the next [`begin_expected`](Self::begin_expected).
    pub fn expect(&self, record: &Arc<CallRecord>) {
        let mut expected = self.expected.lock();
        expected.retain(|other| other.strong_count() > 0);
        expected.push(Arc::downgrade(record));
    }

    pub async fn begin_expected(&self) {
        let expected: Vec<_> = self.expected.lock().iter().filter_map(Weak::upgrade).collect();
        for record in expected {
            record.begin(&Progress::default()).await;
        }
    }
}

impl CallRecord {
    /// Call this once the sandbox is awake and has its skills.
    pub async fn begin(&self, progress: &Progress) {
        let Some(session) = self.checkpoints.session().filter(|_| self.checkpoints.site.config().history.is_enabled)
        else {
            return;
        };
        let beginning = async {
            *self.session.lock() = Some(session.clone());
            let mut recorder = session.recorder.clone().lock_owned().await;
            let call = self.call.clone();
            if recorder.is_quiet() {
                recorder.begin_call(call);
                return Ok(());
            }
            session.run_with(recorder, |recorder| recorder.catch_up().map(|()| recorder.begin_call(call))).await
        };
        let waiting = async {
            match wait(&session, progress, beginning).await {
                Some(begun) => begun.map_err(|error| format!("{error:#}")),
                None => Err("the copy of the files as they were before it is still being made".into()),
            }
        };
        self.begun.get_or_init(|| waiting).await;
    }

    /// For a short call that changes one file, and no more.
    pub async fn begin_alone(&self, progress: &Progress) {
        let turn = self.checkpoints.file_tools.clone().lock_owned().await;
        *self.turn.lock() = Some(turn);
        self.begin(progress).await;
    }

    /// Call this once the protected files have been checked, so that what was put back does not count.
    pub async fn finish(&self, progress: &Progress) -> FileChanges {
        let session = match self.begun.get() {
            Some(Ok(())) => self.session.lock().take(),
            Some(Err(cause)) => return FileChanges::Unknown(Some(format!("this call cannot be undone: {cause}"))),
            None => None,
        };
        let Some(session) = session else { return FileChanges::Unknown(None) };
        let quiet = session.recorder.try_lock().ok().filter(|recorder| recorder.has_no_changes());
        let ended = match quiet.map(|mut recorder| recorder.end_call(&self.call, true)) {
            Some(ended) => Some(ended),
            None => {
                let ending = task::spawn(end(session.clone(), self.call.clone()));
                wait(&session, progress, async { ending.await? }).await
            }
        };
        FileChanges::Unknown(Some(match ended {
            Some(Ok(recorded)) => return recorded.map_or(FileChanges::None, FileChanges::Recorded),
            Some(Err(cause)) => format!("this call has no checkpoint, and cannot be undone: {cause:#}"),
            None => "this call's files are still being copied; the history will list its checkpoint then".into(),
        }))
    }
}

impl Drop for CallRecord {
    fn drop(&mut self) {
        let (Some(session), Ok(runtime)) = (self.session.get_mut().take(), Handle::try_current()) else { return };
        let call = self.call.clone();
        if matches!(self.begun.get(), Some(Ok(()))) {
            runtime.spawn(end(session, call));
        } else {
            runtime.spawn(async move { session.recorder.lock().await.abandon_call(&call) });
        }
    }
}

async fn end(session: Arc<Session>, call: Arc<Call>) -> Result<Option<Recorded>> {
    session.run(move |recorder| recorder.end_call(&call, false)).await
}

/// `None` if it takes too long.
async fn wait<T>(session: &Session, progress: &Progress, work: impl Future<Output = T>) -> Option<T> {
    let before = session.files_seen.load(Ordering::Relaxed);
    let activity = fmt::from_fn(|formatter| match session.files_seen.load(Ordering::Relaxed) - before {
        0 => write!(formatter, "Copying files, so that calls can be undone"),
        count => write!(formatter, "Copying files, so that calls can be undone: {count} so far"),
    });
    progress.during(activity, timeout(MAX_WAIT, work)).await.ok()
}

impl FileChanges {
    /// For the result's text.
    pub fn line(&self) -> Option<String> {
        match self {
            Self::Recorded(Recorded { number, summary }) => Some(format!("[checkpoint {number}: {}]", summary.line)),
            Self::Unknown(cause) => cause.as_ref().map(|cause| format!("[{cause}]")),
            Self::None => None,
        }
    }

    pub fn add_to(&self, structured: &mut Map<String, Value>) {
        let (checkpoint, changed) = match self {
            Self::Recorded(Recorded { number, summary }) => (json!(number.to_string()), json!(summary.paths)),
            Self::None => (Value::Null, json!([])),
            Self::Unknown(_) => (Value::Null, Value::Null),
        };
        structured.extend([("checkpoint".into(), checkpoint), ("changed".into(), changed)]);
        structured.extend(self.line().map(|line| ("changes".into(), line.into())));
    }

    pub fn add_to_schema(mut schema: Value) -> Value {
        let properties = &mut schema["properties"];
        properties["checkpoint"] = json!({ "type": ["string", "null"] });
        properties["changed"] = json!({ "type": ["array", "null"], "items": { "type": "string" } });
        properties["changes"] = json!({ "type": "string" });
        schema
    }
}
