//! The handle on a running sandbox.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use napbox_shared::link::{Channel, Incoming, Link, Reply};
use napbox_shared::protocol::{Request, Shell};
use napbox_shared::task;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinHandle;

use super::write_ban::WriteBan;
use super::{Callbacks, Connections, Refusals, openings};
use crate::backend::TerminalSender;
use crate::protection::Protection;

/// Fewer than the link's channels, so that what would end such an operation, as `job kill` does, always finds one.
const MAX_LASTING_OPERATIONS: usize = 224;

/// One sandbox, from its start to its end. After that every operation fails with a closed link.
pub struct Awake {
    sandbox_id: String,
    pub(super) link: Link,
    lasting: Arc<Semaphore>,
    callbacks: Mutex<Option<Callbacks>>,
    connections: Mutex<Option<Connections>>,
    pub refusals: Refusals,
    pub write_ban: WriteBan,
    /// The task that offers tools to scripts, until its result has been taken.
    pub offer_of_tools: tokio::sync::Mutex<Option<JoinHandle<Result<()>>>>,
    /// Grows as whole files and folders cross the link.
    pub transfers: Arc<AtomicU64>,
    pub changes: Arc<ChangeCounts>,
    protection: Option<Arc<Protection>>,
    terminals: Option<TerminalSender>,
}

/// Counts the requests that can start a program or change a file.
#[derive(Default)]
pub struct ChangeCounts {
    begun: AtomicU64,
    ended: AtomicU64,
    beginning: Notify,
}

impl ChangeCounts {
    /// How many have begun, and how many have ended.
    pub fn counts(&self) -> (u64, u64) {
        (self.begun.load(Ordering::SeqCst), self.ended.load(Ordering::SeqCst))
    }

    /// Returns once one has begun since this last returned. For one waiter.
    pub async fn next(&self) {
        self.beginning.notified().await;
    }

    fn begin(self: &Arc<Self>) -> impl Send + Sync + use<> {
        self.begun.fetch_add(1, Ordering::SeqCst);
        self.beginning.notify_one();
        scopeguard::guard(self.clone(), |counts| _ = counts.ended.fetch_add(1, Ordering::SeqCst))
    }
}

impl Awake {
    pub(super) fn new(
        sandbox_id: String,
        (link, incoming): (Link, Incoming),
        protection: Option<Arc<Protection>>,
        terminals: Option<TerminalSender>,
    ) -> Self {
        if let Some(protection) = protection.clone() {
            task::spawn(protection.settle_when_idle(link.clone()));
        }
        let (callbacks, connections) = openings::sort(incoming);
        Self {
            sandbox_id,
            link,
            lasting: Arc::new(Semaphore::new(MAX_LASTING_OPERATIONS)),
            callbacks: Mutex::new(Some(callbacks)),
            connections: Mutex::new(Some(connections)),
            refusals: Refusals::default(),
            write_ban: WriteBan::default(),
            offer_of_tools: Default::default(),
            transfers: Arc::default(),
            changes: Arc::default(),
            protection,
            terminals,
        }
    }

    /// Differs for each start.
    pub fn sandbox_id(&self) -> &str {
        &self.sandbox_id
    }

    /// Whether this sandbox was put to sleep or lost.
    pub fn is_gone(&self) -> bool {
        self.link.is_closed()
    }

    pub fn has_callbacks(&self) -> bool {
        self.callbacks.lock().is_some()
    }

    /// Only the first caller gets them.
    pub fn take_callbacks(&self) -> Option<Callbacks> {
        self.callbacks.lock().take()
    }

    /// Only the first caller gets them.
    pub fn take_connections(&self) -> Option<Connections> {
        self.connections.lock().take()
    }

    /// Begins an operation that streams its replies. Dropping the channel cancels it.
    pub async fn open(&self, request: &Request) -> Result<Channel> {
        let restricted = self.write_ban.apply_to(request)?;
        let request = restricted.as_ref().unwrap_or(request);
        let place = if request.can_last() { Some(self.lasting.clone().acquire_owned().await?) } else { None };
        let operation = match self.protection.as_ref().filter(|_| request.can_change_files()) {
            Some(protection) => Some(protection.begin().await?),
            None => None,
        };
        if let (Request::Shell(Shell { tty: true, .. }), Some(terminals)) = (request, &self.terminals) {
            terminals.send_one().context("cannot open a terminal")?;
        }
        let counted = request.can_change_files().then(|| self.changes.begin());
        let mut channel = self.link.open(request).await?;
        channel.hold((operation, counted, place));
        Ok(channel)
    }

    /// Checks the protected files now.
    pub async fn settle(&self) -> Result<()> {
        match &self.protection {
            Some(protection) => protection.settle(&self.link).await,
            None => Ok(()),
        }
    }

    /// Carries out an operation that has one reply.
    pub async fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        Ok(self.open(request).await?.receive_counted::<Reply<T>>().await??)
    }
}
