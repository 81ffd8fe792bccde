//! A command in a task of its own, so that a reset or a token's end stops it even while its client does not read.

use napbox_base::Error;
use napbox_shared::task;
use napbox_workspace::{Command, ExecEvent, Exit};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::rest::route::{Answer, Call};
use crate::{Caller, lapse};

/// Dropping it kills the command.
pub struct Running {
    pub events: mpsc::Receiver<ExecEvent>,
    task: AbortOnDropHandle<Answer<Exit>>,
}

impl Running {
    pub fn start(call: &Call, command: Command, stdin: Vec<u8>) -> Self {
        let workspace = call.workspace();
        let lapse = lapse::of(call.caller.clone().unwrap_or(Caller::Operator), call.app.provisioner.clone());
        let (sender, events) = mpsc::channel(1);
        let running = async move {
            let text = str::from_utf8(&stdin).unwrap_or_default();
            tokio::select! {
                exit = workspace.exec_with_events(command, &stdin[..], text, sender) => Ok(exit?),
                refusal = lapse => Err(refusal),
            }
        };
        Self { events, task: AbortOnDropHandle::new(task::spawn(running)) }
    }

    /// For when its events have ended.
    pub async fn exit(self) -> Answer<Exit> {
        self.task.await.map_err(|error| Error::from(anyhow::Error::from(error)))?
    }
}
