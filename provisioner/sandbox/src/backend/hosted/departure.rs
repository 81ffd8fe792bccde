//! Leaves a vendor's sandbox paused or deleted, however a stay in it ends.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Weak};

use anyhow::Context;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::time::timeout;

use super::presence;
use super::vendor::Vendor;

/// What is owed to the vendor's sandbox when the stay ends, however far it got.
#[derive(Default)]
pub enum Duty {
    #[default]
    Nothing,
    /// It holds no files yet. Its id may never have arrived.
    Delete(Option<String>),
    Suspend(String),
}

/// A start that was dropped cleans up in the background, and the next under its key must not meet that.
pub async fn take_turn(key: &str) -> OwnedMutexGuard<()> {
    type Turn = Weak<tokio::sync::Mutex<()>>;
    static TURNS: LazyLock<Mutex<HashMap<String, Turn>>> = LazyLock::new(Mutex::default);
    let turn = {
        let mut turns = TURNS.lock();
        turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = turns.get(key).and_then(Weak::upgrade).unwrap_or_default();
        turns.insert(key.into(), Arc::downgrade(&turn));
        turn
    };
    turn.lock_owned().await
}

pub async fn depart(vendor: Arc<dyn Vendor>, duty: Arc<Mutex<Duty>>, _turn: OwnedMutexGuard<()>) {
    let duty = std::mem::take(&mut *duty.lock());
    let work = async {
        match duty {
            Duty::Nothing => Ok(()),
            Duty::Delete(id) => presence::delete_all(&*vendor, id).await,
            Duty::Suspend(id) => presence::suspend(&*vendor, &id).await,
        }
    };
    if let Err(error) = timeout(vendor.terms().options.timeout, work).await.context("it took too long").flatten() {
        tracing::warn!("a sandbox at {} may run until its lifetime ends: {error:#}", vendor.terms().kind.name());
    }
}
