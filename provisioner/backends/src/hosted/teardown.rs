//! Pauses or deletes a vendor's sandbox, however its start or its use ends.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Weak};

use anyhow::Context;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::time::timeout;

use super::lifecycle;
use super::vendor::Vendor;

/// What to do with the vendor's sandbox, depending on how far the start got.
#[derive(Default)]
pub enum Teardown {
    #[default]
    Nothing,
    /// It holds no files yet. Its id may never have arrived.
    Delete(Option<String>),
    Suspend(String),
}

/// A dropped start cleans up in the background, and the next start with the same key must wait for that.
pub async fn lock_key(key: &str) -> OwnedMutexGuard<()> {
    type Lock = Weak<tokio::sync::Mutex<()>>;
    static LOCKS: LazyLock<Mutex<HashMap<String, Lock>>> = LazyLock::new(Mutex::default);
    let lock = {
        let mut locks = LOCKS.lock();
        locks.retain(|_, lock| lock.strong_count() > 0);
        let lock = locks.get(key).and_then(Weak::upgrade).unwrap_or_default();
        locks.insert(key.into(), Arc::downgrade(&lock));
        lock
    };
    lock.lock_owned().await
}

pub async fn tear_down(vendor: Arc<dyn Vendor>, action: Arc<Mutex<Teardown>>, _lock: OwnedMutexGuard<()>) {
    let action = std::mem::take(&mut *action.lock());
    let work = async {
        match action {
            Teardown::Nothing => Ok(()),
            Teardown::Delete(id) => {
                if let Some(id) = &id {
                    lifecycle::delete(&*vendor, id).await?;
                }
                lifecycle::delete_new(&*vendor, id.as_deref()).await
            }
            Teardown::Suspend(id) => lifecycle::suspend(&*vendor, &id).await,
        }
    };
    if let Err(error) = timeout(vendor.params().options.timeout, work).await.context("it took too long").flatten() {
        tracing::warn!("a sandbox at {} may run until its lifetime ends: {error:#}", vendor.params().kind.name());
    }
}
