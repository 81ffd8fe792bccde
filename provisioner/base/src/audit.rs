//! The audit log: one line of JSON for each call, wake, sleep and decision of the proxy.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use napbox_shared::WorkspaceId;
use serde_json::{Value, json};

const FORMAT: u32 = 1;

/// Ensures that a full disk is reported once, not for every line.
static IS_FAILING: AtomicBool = AtomicBool::new(false);

/// Writes one workspace's audit records. Does nothing if no log is configured.
#[derive(Clone)]
pub struct Audit(Option<(PathBuf, String)>);

impl Audit {
    pub fn new(log: Option<&Path>, workspace: &WorkspaceId) -> Self {
        Self(log.map(|path| (path.into(), workspace.to_string())))
    }

    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    /// The write is unbuffered, so the line survives a kill. `details` must hold no secret.
    pub fn record(&self, event: &str, subject: &str, outcome: &str, details: Value) {
        let Some((path, workspace)) = &self.0 else { return };
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        let mut line = json!({
            "format": FORMAT, "time": time, "workspace": workspace, "event": event, "subject": subject,
            "outcome": outcome,
        });
        for (name, value) in details.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            line[name] = value.clone();
        }
        // Opened for each line, so that the file can be rotated. One write keeps several processes' lines whole.
        let written = open_audit_log(path).and_then(|mut file| file.write_all(format!("{line}\n").as_bytes()));
        let was_failing = IS_FAILING.swap(written.is_err(), Ordering::Relaxed);
        if let (Err(error), false) = (written, was_failing) {
            tracing::error!("cannot write the audit log {}: {error}; lines are lost until it can", path.display());
        }
    }
}

pub fn open_audit_log(path: &Path) -> io::Result<File> {
    // A FIFO that nobody reads must not stop the server.
    File::options().append(true).create(true).mode(0o600).custom_flags(libc::O_NONBLOCK).open(path)
}
