//! The companion's records in a workspace, one transaction at a time.

use anyhow::Result;
use napbox_store::Documents;
use napbox_workspace::Workspace;

pub trait Work<T>: FnOnce(&Documents<'_>) -> Result<T> + Send + 'static {}

impl<T, F: FnOnce(&Documents<'_>) -> Result<T> + Send + 'static> Work<T> for F {}

pub async fn read<T: Send + 'static>(workspace: &Workspace, work: impl Work<T>) -> Result<T> {
    // The dashboard shows a stdio server that has only talked, and must not give it a record.
    if workspace.site.is_served_on_stdio() && workspace.store().record().await?.is_none() {
        return Documents::read_none(work);
    }
    workspace.store().read_documents(work).await
}

pub async fn change<T: Send + 'static>(workspace: &Workspace, work: impl Work<T>) -> Result<T> {
    workspace.store().change_documents(work).await
}
