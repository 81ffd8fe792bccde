//! Whole files and folders, to and from a sandbox whose disk the host cannot see.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use napbox_base::Staging;
use napbox_base::archive::unpack_trees;
use napbox_shared::link::Reply;
use napbox_shared::protocol::Request;
use napbox_shared::protocol::trees::{Old, TOP, TreeRequest};
use napbox_shared::tree::{Limits, Packer, open_parent};

use super::Awake;

/// A copy of a sandbox's tree, which is deleted on drop. Its links may point anywhere.
pub struct Fetched(Staging);

impl Fetched {
    /// Nothing is there if the sandbox had nothing.
    pub fn path(&self) -> PathBuf {
        self.0.path().join(TOP)
    }

    pub fn staging(&self) -> &Staging {
        &self.0
    }

    pub fn into_staging(self) -> Staging {
        self.0
    }
}

impl Awake {
    pub async fn send_tree(&self, source: PathBuf, path: String, old: Old) -> Result<()> {
        let mut channel = self.open(&Request::Tree(TreeRequest::Unpack { path, old })).await?;
        let transfers = self.transfers.clone();
        let sending = channel.send_bulk(move |output| {
            let output = Counted(output, transfers);
            let mut packer = Packer::new(output, Limits::OF_A_WORKSPACE);
            let (parent, name) = open_parent(&source)?;
            packer.add_tree(&parent, name, TOP.as_ref(), &[])?;
            packer.finish().map(drop)
        });
        // A gateway that refuses stops reading, and has said why.
        sending.await.ok();
        Ok(channel.receive::<Reply<()>>().await??)
    }

    pub async fn fetch_tree(
        &self,
        path: &str,
        except: Vec<String>,
        limits: Limits,
        state_dir: &Path,
    ) -> Result<Fetched> {
        let mut channel = self.open(&Request::Tree(TreeRequest::Pack { path: path.into(), except, limits })).await?;
        let state_dir = state_dir.to_owned();
        let transfers = self.transfers.clone();
        let receiving = channel.receive_bulk(move |input| {
            let staging = Staging::new(&state_dir)?;
            unpack_trees(&mut Counted(input, transfers), staging.path(), limits).map(|()| Fetched(staging))
        });
        receiving.await.map_err(anyhow::Error::from).flatten().with_context(|| format!("cannot read {path}"))
    }

    /// Returns whether the path existed.
    pub async fn remove_tree(&self, path: String) -> Result<bool> {
        self.ask(&Request::Tree(TreeRequest::Remove(path))).await
    }
}

/// A stream that counts each read and write.
struct Counted<S>(S, Arc<AtomicU64>);

impl<S: Read> Read for Counted<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1.fetch_add(1, Ordering::Relaxed);
        self.0.read(buffer)
    }
}

impl<S: Write> Write for Counted<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.fetch_add(1, Ordering::Relaxed);
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
