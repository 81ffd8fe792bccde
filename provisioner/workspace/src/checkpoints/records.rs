//! What a checkpoint keeps besides files. This is a stored format.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use napbox_store::{Delivery, ServerChange, SettingsRecord, SkillChanges, WorkspaceStore};
use serde::{Deserialize, Serialize};

use crate::server_set::entry_without_secrets;

/// Like an export, it has no secrets and no entry of a server on the host.
#[derive(Serialize, Deserialize)]
pub struct Records {
    pub owner: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub env: BTreeMap<String, String>,
    pub servers: Vec<ServerChange>,
    pub skill_changes: SkillChanges,
    pub skill_deliveries: BTreeMap<String, Delivery>,
    /// The digest of the setup that the files have had.
    pub setup: Option<String>,
}

impl Records {
    pub async fn of(store: &WorkspaceStore) -> Result<Self> {
        let SettingsRecord { owner, labels, env, mut servers, .. } = Arc::unwrap_or_clone(store.settings().await?);
        servers.retain(|change| !change.is_on_host() || change.entry.is_none());
        servers.iter_mut().for_each(|change| change.entry = entry_without_secrets(change));
        let (skill_changes, skill_deliveries) = (store.skill_changes().await?, store.deliveries().await?);
        let setup = store.record().await?.and_then(|record| record.setup);
        Ok(Self { owner, labels, env, servers, skill_changes, skill_deliveries, setup })
    }

    /// For restored files: a skill that was delivered since must not count as deleted, nor a later setup as done.
    pub async fn restore_file_records(self, store: &WorkspaceStore) -> Result<()> {
        let present = store.deliveries().await?;
        for folder in present.keys().filter(|folder| !self.skill_deliveries.contains_key(*folder)) {
            store.forget_delivery(folder).await?;
        }
        for (folder, delivery) in
            self.skill_deliveries.into_iter().filter(|(folder, it)| present.get(folder) != Some(it))
        {
            store.record_delivery(&folder, delivery).await?;
        }
        if store.record().await?.is_some_and(|record| record.setup != self.setup) {
            store.record_setup(self.setup).await?;
        }
        Ok(())
    }
}
