//! Changes a workspace's stored settings, including its servers, and applies the result.

use std::sync::Arc;

use napbox_base::{Error, block_on};
use napbox_mcp_config::ServerEntry;
use napbox_store::SettingsRecord;
use serde_json::Value;

use super::Servers;
use crate::CallContext;
use crate::server_set::changes::{self, Addition, prefix_of_added};

impl Servers {
    /// `entry` is one member of an `mcpServers` object.
    pub async fn add(self: &Arc<Self>, context: &CallContext, name: &str, entry: &Value) -> Result<(), Error> {
        let addition = Addition::read(context.rights, name, entry)?;
        let prefix = prefix_of_added(&addition.server.definition.name);
        let fingerprint = addition.server.fingerprint.clone();
        let _operation = self.lifecycle.operation(context.wake).await?;
        self.change_settings(|configured, record| addition.apply(configured, record)).await?;
        Ok(self.site.store().forget_catalogues_under(prefix, Some(fingerprint)).await?)
    }

    /// Also stops the server's processes. Returns whether the server existed.
    pub async fn remove(self: &Arc<Self>, context: &CallContext, name: &str) -> Result<bool, Error> {
        let name = changes::parse_name(name)?;
        let prefix = prefix_of_added(&name);
        let (rights, failed_name) = (context.rights, name.to_string());
        let _operation = self.lifecycle.operation(context.wake).await?;
        let was_there =
            self.change_settings(move |configured, record| changes::remove(rights, name, configured, record)).await?;
        self.site.store().forget_catalogues_under(prefix, None).await?;
        self.forget_failure(failed_name).await;
        Ok(was_there)
    }

    /// Stores a change and applies it. If the caller is cancelled in between, the next request applies it.
    pub(crate) async fn change_settings<T: Send + 'static>(
        self: &Arc<Self>,
        edit: impl FnOnce(&[ServerEntry], &mut SettingsRecord) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let site = self.site.clone();
        // One blocking task, so that a deleted secret is erased even if the caller is cancelled.
        let storing = self.site.blocking(move || {
            let config = site.host.config.get();
            let outcome = block_on(site.store().edit_settings(move |record| edit(&config.servers, record)))?;
            block_on(site.host.store.sync_and_erase_secrets()).map(|()| outcome)
        });
        let outcome = storing.await?;
        self.apply_stored_settings().await?;
        Ok(outcome)
    }
}
