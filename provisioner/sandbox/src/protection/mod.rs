//! Ties a [`Guard`] to one sandbox: tells it when the sandbox is active, and starts a keeper in case napbox dies.

mod keeper;
pub mod notice;
mod policy;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use napbox_base::blocking;
use napbox_protect::{Alarm, Guard, Held};
use napbox_shared::link::{Link, Reply};
use napbox_shared::protocol::Request;
use parking_lot::Mutex;
use tokio::sync::Notify;

use self::keeper::GuardKeeper;
pub use self::policy::policy_of;
use crate::backend::{Backend, Spec};

/// Lets the check at the end of a call run first, so that it need not wait for the background one.
const BACKGROUND_DELAY: Duration = Duration::from_millis(5);

pub struct Protection {
    pub guard: Arc<Guard>,
    keeper: Mutex<Option<GuardKeeper>>,
    operations: Mutex<Operations>,
    all_ended: Notify,
}

/// Counts the operations that can start a program or change a file.
#[derive(Clone, Copy, Default, PartialEq)]
struct Operations {
    begun: u64,
    open: usize,
}

pub struct Operation(Arc<Protection>);

/// If this is dropped before [`Protection::finish`], the sandbox may still run, so the keeper does the last check.
pub struct Handover(pub Arc<Protection>);

impl Drop for Handover {
    fn drop(&mut self) {
        if let Some(keeper) = self.0.keeper.lock().take() {
            std::thread::Builder::new().spawn(|| keeper.wait()).ok();
        }
        self.0.guard.release();
    }
}

impl Protection {
    /// This blocks.
    pub fn start(
        spec: &Spec,
        backend: &dyn Backend,
        workspace: &str,
        on_alarm: impl Fn(Alarm) + Send + 'static,
    ) -> Result<Arc<Self>> {
        let mut policy = policy_of(spec, workspace);
        if !backend.has_mounts() {
            policy.shown = policy.roots.clone();
        }
        // A pooled sandbox has its mounts already.
        let guard = Guard::start(policy, &spec.state_dir, backend.has_mounts() && !spec.options.is_pooled, on_alarm)?;
        let keeper = Mutex::new(GuardKeeper::start(&spec.state_dir, &guard)?);
        Ok(Arc::new(Self { guard, keeper, operations: Mutex::default(), all_ended: Notify::new() }))
    }

    /// Tells the keeper which process to watch for the sandbox's end.
    pub fn note_first_process(&self, pid: u32) {
        self.keeper.lock().iter_mut().for_each(|keeper| keeper.follow(pid));
    }

    /// To be held from before a request is sent until its channel closes.
    pub async fn begin(self: &Arc<Self>) -> Result<Operation> {
        {
            let mut operations = self.operations.lock();
            operations.begun += 1;
            operations.open += 1;
        }
        let operation = Operation(self.clone());
        blocking(move || operation.0.guard.begin_work().map(|()| operation)).await
    }

    /// Checks the protected files. If nothing runs in the sandbox, what changes from now on is the user's.
    pub async fn settle(self: &Arc<Self>, link: &Link) -> Result<()> {
        let before = *self.operations.lock();
        let is_idle = before.open == 0 && self.guard.is_active() && is_idle(link, false).await;
        let this = self.clone();
        blocking(move || this.guard.settle(|| is_idle && *this.operations.lock() == before)).await
    }

    /// Settles whenever the last process has ended, until the link closes.
    pub async fn settle_when_idle(self: Arc<Self>, link: Link) {
        let settling = async {
            loop {
                self.all_ended.notified().await;
                tokio::time::sleep(BACKGROUND_DELAY).await;
                while self.operations.lock().open == 0 && self.guard.is_active() && is_idle(&link, true).await {
                    if self.settle(&link).await.is_err() {
                        break;
                    }
                }
            }
        };
        tokio::select! {
            () = link.closed() => {}
            () = settling => {}
        }
    }

    pub async fn take_held(self: &Arc<Self>) -> Vec<Held> {
        let this = self.clone();
        blocking(move || Ok(this.guard.take_held())).await.unwrap_or_default()
    }

    /// For when the sandbox's processes are gone. This blocks.
    pub fn finish(&self) {
        self.guard.finish();
        self.keeper.lock().take().into_iter().for_each(GuardKeeper::wait);
    }
}

impl Drop for Operation {
    fn drop(&mut self) {
        let mut operations = self.0.operations.lock();
        operations.open -= 1;
        if operations.open == 0 {
            self.0.all_ended.notify_one();
        }
    }
}

async fn is_idle(link: &Link, waits: bool) -> bool {
    let asking = async { link.open(&Request::IsIdle(waits)).await?.receive::<Reply<bool>>().await };
    matches!(asking.await, Ok(Ok(true)))
}
