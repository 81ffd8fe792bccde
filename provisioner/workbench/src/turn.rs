//! Shares the posture's `max_running` fences among owners. The turns are file locks, so they hold across processes.
//!
//! As with any [budget](napbox_base::admission), an owner gets half, and the last eighth is for those who have none.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use anyhow::Result;
use napbox_base::locks::{self, Lock, Mode};
use napbox_workspace::Owner;
use parking_lot::Mutex;

use crate::Workbench;
use crate::refusal::refuse;
use crate::workbench::RECORDS_FOLDER;

/// For each owner, in one process.
const MAX_WAITING: usize = 64;

type Queue = tokio::sync::Mutex<()>;

/// By the owner's records. Only the head of a queue polls the locks.
static QUEUES: Mutex<BTreeMap<PathBuf, Weak<Queue>>> = Mutex::new(BTreeMap::new());

/// The right to have one fence.
pub struct Turn {
    _of_the_owner: Lock,
    _of_all: Lock,
}

impl Turn {
    pub async fn wait(workbench: &Workbench) -> Result<Self> {
        let queue = join_queue(workbench)?;
        let _head = queue.lock().await;
        loop {
            match Self::try_take(workbench)? {
                Some(turn) => return Ok(turn),
                None => tokio::time::sleep(5 * locks::RETRY).await,
            }
        }
    }

    fn try_take(workbench: &Workbench) -> Result<Option<Self>> {
        let all = workbench.posture().max_running;
        let is_operator = workbench.kind == Owner::Operator;
        let share = if is_operator { all } else { all.div_ceil(2) };
        let Some((nth, _of_the_owner)) = first_free(&workbench.records, share)? else { return Ok(None) };
        let within_reach = if nth == 0 || is_operator { all } else { all - all.div_ceil(8) };
        let found = first_free(&workbench.config().state_dir.join(RECORDS_FOLDER), within_reach)?;
        Ok(found.map(|(_, _of_all)| Self { _of_the_owner, _of_all }))
    }
}

fn join_queue(workbench: &Workbench) -> Result<Arc<Queue>> {
    let mut queues = QUEUES.lock();
    queues.retain(|_, queue| queue.strong_count() > 0);
    let known = queues.entry(workbench.records.clone()).or_default();
    if known.strong_count() >= MAX_WAITING {
        refuse!(Busy, "{MAX_WAITING} calls of {} wait for a turn already; try again later", workbench.owner);
    }
    let queue = known.upgrade().unwrap_or_default();
    *known = Arc::downgrade(&queue);
    Ok(queue)
}

fn first_free(folder: &Path, count: usize) -> Result<Option<(usize, Lock)>> {
    for number in 0..count {
        if let Some(lock) = Lock::try_take(folder, &format!("turn-{number}.lock"), Mode::Exclusive)? {
            return Ok(Some((number, lock)));
        }
    }
    Ok(None)
}
