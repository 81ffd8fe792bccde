//! The store's async handles, which send each query to a worker thread.

pub mod events;
mod health;

use std::any::Any;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::future::{BoxFuture, OptionFuture};
use napbox_base::WorkspaceFolders;
use napbox_shared::WorkspaceId;
use parking_lot::Mutex;
use rusqlite::{Connection, Row, Transaction};

use crate::cache::Cache;
use crate::database::Database;
use crate::worker::Worker;
use crate::{Invalidates, Revision};

/// For a change that may be lost in a power failure, or that the caller syncs itself.
pub(crate) const UNSYNCED: bool = false;

/// Queries and their answers are boxed, so that what carries them is compiled once and not for each.
type Answer = Box<dyn Any + Send>;
type Query = Box<dyn FnOnce(&Connection) -> rusqlite::Result<Answer> + Send>;
type Change = Box<dyn FnOnce(&mut Transaction<'_>) -> rusqlite::Result<Answer> + Send>;

/// The records of all workspaces. Clones are cheap.
#[derive(Clone)]
pub struct Store(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    state_dir: PathBuf,
    pub database: Arc<Database>,
    /// This process's `delete_after`, which is recorded with each use of a workspace.
    pub delete_after_ms: Option<i64>,
    /// How many workspaces may be created before a recount, and the `data_version` at the last count.
    pub room_for_workspaces: Mutex<(usize, i64)>,
    pub tokens: Cache,
    events: Mutex<events::Batch>,
    reader: Worker,
    writer: Worker,
    syncer: Worker,
}

/// One workspace's records. Reads are cached until any process changes the records.
pub struct WorkspaceStore {
    pub(crate) store: Store,
    pub(crate) id: WorkspaceId,
    pub(crate) cache: Cache,
}

impl Store {
    pub fn new(state_dir: PathBuf, delete_after: Option<Duration>) -> Self {
        Self(Arc::new(Shared {
            database: Database::new(state_dir.clone()),
            state_dir,
            delete_after_ms: delete_after.map(|age| age.as_millis().try_into().unwrap_or(i64::MAX)),
            room_for_workspaces: Mutex::default(),
            tokens: Cache::default(),
            events: Mutex::default(),
            reader: Worker::new("store-reader"),
            writer: Worker::new("store-writer"),
            syncer: Worker::new("store-syncer"),
        }))
    }

    pub fn of(&self, id: &WorkspaceId) -> WorkspaceStore {
        WorkspaceStore { store: self.clone(), id: id.clone(), cache: Cache::default() }
    }

    /// Fsyncs every commit so far.
    pub async fn sync(&self) -> Result<()> {
        self.0.sync().await
    }

    /// Like [`sync`](Self::sync), and also erases the secrets that those commits deleted.
    pub async fn sync_and_erase_secrets(&self) -> Result<()> {
        self.on_writer(|shared| shared.database.erase_secrets_if_open()).await?;
        self.sync().await
    }

    /// Fails if the state directory was deleted or replaced since this process first used its database.
    pub fn check_present(&self) -> Result<()> {
        self.0.database.check_present()
    }

    /// Opens the database if it exists, which erases any deleted secrets that an earlier process could not.
    pub async fn open_if_present(&self) -> Result<()> {
        self.read(|_| Ok(())).await
    }

    /// Differs after each commit by any process. Once the database is open, this sends no query.
    pub async fn commit_mark(&self) -> Option<impl PartialEq + Send + use<>> {
        if self.0.database.commit_mark().is_none() {
            self.open_if_present().await.ok();
        }
        self.0.database.commit_mark()
    }

    /// Called at process exit: stores the pending events and shortens the WAL.
    pub async fn close(&self) {
        self.on_writer(Shared::close).await.ok();
    }

    pub(crate) async fn on_writer<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Shared) -> T + Send + 'static,
    ) -> Result<T> {
        // Keeps the store alive: if `job` dropped the last handle, `Drop` would need the connection that it holds.
        let store = self.clone();
        self.0.writer.run(move || Ok(job(&store.0))).await
    }

    /// Runs a query, or returns the default if the database does not exist yet.
    pub(crate) async fn read<T: Default + Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        if self.0.database.is_absent() {
            return Ok(T::default());
        }
        self.read_boxed(Box::new(|database| Ok(Box::new(query(database)?)))).await.map(unbox)
    }

    fn read_boxed(&self, query: Query) -> BoxFuture<'static, Result<Answer>> {
        let store = self.clone();
        Box::pin(self.0.reader.run(move || store.0.database.read(query)))
    }

    /// `None` until the database is open. Fails, as a query would, if the database was deleted.
    pub(crate) fn revision_of(&self, scope: &str) -> Result<Option<Revision>> {
        self.check_present().map(|()| self.0.database.revision_of(scope))
    }

    /// Runs `change` in one transaction, and fsyncs it if `is_durable`.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        invalidates: Invalidates,
        is_durable: bool,
        change: impl FnOnce(&mut Transaction<'_>) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let change: Change = Box::new(|transaction| Ok(Box::new(change(transaction)?)));
        self.write_boxed(invalidates, is_durable, change).await.map(unbox)
    }

    fn write_boxed(&self, invalidates: Invalidates, is_durable: bool, change: Change) -> BoxFuture<'_, Result<Answer>> {
        // The writer queues the sync itself, so that a cancelled caller cannot skip it.
        let writing = self.on_writer(move |shared| {
            let (outcome, has_changed) = shared.database.write(&invalidates, change)?;
            anyhow::Ok((outcome, (has_changed && is_durable).then(|| shared.sync())))
        });
        Box::pin(async {
            let (outcome, syncing) = writing.await??;
            OptionFuture::from(syncing).await.transpose().map(|_| outcome)
        })
    }
}

fn unbox<T: 'static>(answer: Answer) -> T {
    *answer.downcast().expect("the query returns a `T`")
}

impl Shared {
    fn sync(&self) -> impl Future<Output = Result<()>> + use<> {
        let database = self.database.clone();
        self.syncer.run(move || database.sync())
    }

    fn close(&self) {
        self.store_events();
        self.database.shorten_wal();
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.close();
    }
}

/// Each query closure receives the workspace's id.
impl WorkspaceStore {
    pub fn id(&self) -> &WorkspaceId {
        &self.id
    }

    pub fn folders(&self) -> WorkspaceFolders {
        WorkspaceFolders::of(&self.store.0.state_dir, &self.id)
    }

    /// A file or folder in the workspace's own.
    pub fn path_of(&self, name: &str) -> PathBuf {
        WorkspaceFolders::entry_of(&self.store.0.state_dir, &self.id, name)
    }

    pub(crate) async fn read<T: Default + Send + 'static>(
        &self,
        query: impl FnOnce(&Connection, &str) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let id = self.id.clone();
        self.store.read(move |database| query(database, id.as_str())).await
    }

    /// Like [`read`](Self::read), but returns the result cached under `key` if it is still valid.
    ///
    /// A cached one does not show that the database is still there. Each use begins with `record`, which checks that.
    pub(crate) async fn read_cached<T: Clone + Default + Send + 'static>(
        &self,
        key: (&'static str, &str),
        query: impl FnOnce(&Connection, &str) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let Some(revision) = self.store.0.database.revision_of(self.id.as_str()) else { return self.read(query).await };
        if let Some(answer) = self.cache.get(revision, key) {
            return Ok(answer);
        }
        self.read(query).await.inspect(|answer| self.cache.put(revision, key, answer.clone()))
    }

    /// The rows of `select`, whose one parameter is the workspace's id, through the cache.
    pub(crate) async fn cached_rows<T: 'static, C: FromIterator<T> + Clone + Default + Send + 'static>(
        &self,
        select: &'static str,
        read: fn(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<C> {
        let query =
            move |database: &Connection, id: &str| database.prepare_cached(select)?.query_map([id], read)?.collect();
        self.read_cached((select, ""), query).await
    }

    /// Runs `change` in one transaction, and fsyncs it.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Connection, &str) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        self.write_as(true, change).await
    }

    pub(crate) async fn write_as<T: Send + 'static>(
        &self,
        is_durable: bool,
        change: impl FnOnce(&Connection, &str) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let id = self.id.to_string();
        self.store.write(Invalidates::Scope(id.clone()), is_durable, move |database| change(database, &id)).await
    }
}
