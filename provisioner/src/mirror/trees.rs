//! Whole files and folders, to and from a sandbox whose disk the host cannot see.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use napbox_shared::protocol::trees::{Old, TOP, TreeRequest};
use napbox_shared::protocol::{Reply, Request};
use napbox_shared::tree::{Limits, Packer, open_parent};

use super::stall::Counted;
use crate::archive::unpack_trees;
use crate::sandbox::Awake;
use crate::store::Scratch;

/// A copy of a sandbox's tree, which goes when this does. Its links may lead anywhere.
pub struct Fetched(Scratch);

impl Fetched {
    /// Nothing is there if the sandbox had nothing.
    pub fn path(&self) -> PathBuf {
        self.0.path().join(TOP)
    }

    pub fn scratch(&self) -> &Scratch {
        &self.0
    }
}

impl Awake {
    /// Copies `source` on this host to `path`.
    pub async fn send_tree(&self, source: PathBuf, path: String, old: Old) -> Result<()> {
        let mut channel = self.open(&Request::Tree(TreeRequest::Unpack { path, old })).await?;
        let transfers = self.transfers.clone();
        let sending = channel.send_bulk(move |output| {
            let output = Counted(output, transfers);
            let (mut packer, (parent, name)) = (Packer::new(output, Limits::OF_A_WORKSPACE), open_parent(&source)?);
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
            let scratch = Scratch::new(&state_dir)?;
            unpack_trees(&mut Counted(input, transfers), scratch.path(), limits).map(|()| Fetched(scratch))
        });
        receiving.await.map_err(anyhow::Error::from).flatten().with_context(|| format!("cannot read {path}"))
    }

    /// Says whether there was anything.
    pub async fn remove_tree(&self, path: String) -> Result<bool> {
        self.ask(&Request::Tree(TreeRequest::Remove(path))).await
    }
}
