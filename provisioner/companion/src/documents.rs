//! The companion's records in a workspace, one transaction at a time.

use anyhow::Result;
use napbox_store::Documents;
use napbox_workspace::Workspace;

pub trait Work<T>: FnOnce(&Documents<'_>) -> Result<T> + Send + 'static {}

impl<T, F: FnOnce(&Documents<'_>) -> Result<T> + Send + 'static> Work<T> for F {}

pub async fn read<T: Send + 'static>(workspace: &Workspace, work: impl Work<T>) -> Result<T> {
    workspace.store().read_documents(work).await
}

pub async fn change<T: Send + 'static>(workspace: &Workspace, work: impl Work<T>) -> Result<T> {
    workspace.store().change_documents(work).await
}
