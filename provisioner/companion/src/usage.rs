//! Usage by owner, from the records alone. Measuring afresh would be a change, for which the page would ask again.

use std::collections::BTreeMap;

use anyhow::Result;
use napbox_store::{Store, UsageQuery};
use serde::Serialize;
use serde_json::{Value, json};

const MAX_OWNERS: usize = 500;

#[derive(Default, Serialize)]
struct Sum {
    workspaces: u32,
    wakes: i64,
    awake_ms: f64,
    cpu_ms: f64,
    bytes: i64,
}

/// The owners that were awake the longest come first. The total includes those that are left out.
pub async fn by_owner(store: &Store, since_ms: i64) -> Result<Value> {
    let mut query = UsageQuery { workspace: None, owner: None, since_ms, until_ms: i64::MAX, after: String::new() };
    let (mut owners, mut total) = (BTreeMap::<Option<String>, Sum>::new(), Sum::default());
    loop {
        let mut sums = store.usage(query.clone()).await?;
        let Some(last) = sums.last() else { break };
        query.after = last.workspace.clone();
        sums.retain(|used| used.wakes > 0 || used.awake_ms > 0.0 || used.bytes > 0);
        // A workspace has a sum for each owner that it has had.
        total.workspaces += sums.chunk_by(|one, next| one.workspace == next.workspace).count() as u32;
        for used in sums {
            let own = owners.entry(used.owner).or_default();
            own.workspaces += 1;
            for sum in [own, &mut total] {
                sum.wakes += used.wakes;
                sum.awake_ms += used.awake_ms;
                sum.cpu_ms += used.cpu_ms;
                sum.bytes = sum.bytes.saturating_add(used.bytes);
            }
        }
    }
    let mut owners = Vec::from_iter(owners);
    owners.sort_by(|(_, one), (_, other)| other.awake_ms.total_cmp(&one.awake_ms));
    let left_out = owners.split_off(owners.len().min(MAX_OWNERS)).len();
    Ok(json!({ "owners": owners, "left_out": left_out, "total": total }))
}
