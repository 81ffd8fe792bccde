//! Adds and removes a workspace's skills.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use anyhow::{Context, Result, bail};
use napbox_base::archive::read_blocking;
use napbox_base::{Error, Staging, blocking, cores, create_private_dir};
use napbox_sandbox::Fetched;
use napbox_shared::task;
use napbox_shared::task::spawn_blocking;
use napbox_skills::{ADDED_FOLDER, Access, AddedSkill, Incoming, View, searched_root};
use tokio::io::AsyncRead;

use super::Skills;
use crate::{Deliveries, Site, WakePolicy, mirror};

impl Skills {
    /// Adds a copy of the skills at `source` on this host.
    pub async fn add(&self, source: &Path) -> Result<Vec<AddedSkill>, Error> {
        let source = source.to_owned();
        let host = self.site.host.clone();
        let preparing = blocking(move || {
            Incoming::from_path(&source, &host.config.skill_sources, &host.config.get().state_dir)
                .with_context(|| format!("cannot add {}", source.display()))
        });
        self.add_incoming(preparing.await?).await
    }

    pub async fn add_archive(&self, archive: impl AsyncRead) -> Result<Vec<AddedSkill>, Error> {
        let state_dir = self.site.config().state_dir.clone();
        // No lock is held while receiving, so a slow sender blocks nothing.
        let preparing = read_blocking(archive, move |input| Incoming::from_archive(input, None, &state_dir));
        self.add_incoming(preparing.await.context("cannot add the archive")?).await
    }

    /// The same for an archive that has been received whole.
    pub async fn add_archive_file(&self, archive: File) -> Result<Vec<AddedSkill>, Error> {
        let state_dir = self.site.config().state_dir.clone();
        let unpack = move || Incoming::from_archive(&mut BufReader::new(archive), None, &state_dir);
        let preparing = cores::compute(self.site.tenant().await, unpack);
        self.add_incoming(preparing.await.context("cannot add the archive")?).await
    }

    /// Returns whether the skill existed.
    pub async fn remove(&self, name: &str) -> Result<bool, Error> {
        let name = name.to_owned();
        self.change(move |site, deliveries| {
            // Check first, so that removing a missing skill creates no files.
            if deliveries.view(Access::Read)?.find_to_remove(&name)?.is_none() {
                return Ok((false, false));
            }
            let staging = Staging::new(&site.config().state_dir)?;
            apply(site, deliveries, |skills| skills.remove(&name, &staging)).map(|removed| (removed, removed))
        })
        .await
    }

    /// Adds skills for an agent, from a folder or an archive in its own sandbox.
    pub(crate) async fn add_from_sandbox(&self, path: &str) -> Result<Vec<AddedSkill>, Error> {
        self.lifecycle.refresh_mirror(WakePolicy::AsNeeded).await?;
        self.lifecycle.deliveries.deliver(&[path]).await?;
        self.add_incoming(self.fetch(path).await.with_context(|| format!("cannot add {path}"))?).await
    }

    async fn fetch(&self, path: &str) -> Result<Incoming> {
        let located = self.files.layout().await.locate_for_tool(searched_root(path.as_ref()));
        let located = located.context("it is not in the workdir, a mount or the project; copy it to the workdir")?;
        let mut fetched = None;
        if self.files.is_only_in_sandbox(&located).await
            && !self.files.is_on_host_once_laid_out(WakePolicy::AsNeeded).await?
        {
            let mirror = self.files.wake_for_files(WakePolicy::AsNeeded).await?;
            fetched =
                Some(self.files.fetch_remote(&mirror, &mirror.in_sandbox(&located.name()), mirror::LIMITS).await?);
        }
        let reading = self.files.on_host(move |site, files| {
            let file = match fetched.as_ref().map(Fetched::path) {
                None => files.open_either(&located)?,
                Some(copy) if copy.symlink_metadata().is_ok_and(|found| !found.is_symlink()) => File::open(copy)?,
                Some(_) => bail!("there is no such file or folder"),
            };
            Incoming::from_file(file, &located.path, &site.config().state_dir)
        });
        reading.await
    }

    /// Adds a skill that is only this `SKILL.md`.
    pub(crate) async fn add_text(&self, manifest: String) -> Result<Vec<AddedSkill>> {
        let state_dir = self.site.config().state_dir.clone();
        let incoming = spawn_blocking(move || Incoming::from_text(&manifest, &state_dir)).await?;
        Ok(self.add_incoming(incoming.context("cannot add this SKILL.md")?).await?)
    }

    async fn add_incoming(&self, incoming: Incoming) -> Result<Vec<AddedSkill>, Error> {
        self.change(move |site, deliveries| {
            let added = apply(site, deliveries, |skills| skills.add(&incoming))?;
            Ok((added.iter().any(|skill| skill.changed), added))
        })
        .await
    }

    /// `change` may block, and returns whether it changed anything along with its result. Once started, it finishes and
    /// is announced even if the caller is cancelled.
    async fn change<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Site, &Deliveries) -> Result<(bool, T)> + Send + 'static,
    ) -> Result<T, Error> {
        let operation = self.lifecycle.operation(WakePolicy::AsNeeded).await?;
        self.lifecycle.refresh_mirror(WakePolicy::AsNeeded).await?;
        let lifecycle = self.lifecycle.clone();
        let router = self.router.clone();
        let changing = task::spawn(async move {
            let remote = lifecycle.remote.clone();
            let (changed, outcome) = blocking(move || change(&lifecycle.site, &lifecycle.deliveries)).await?;
            remote.pass_on_changes().await;
            drop(operation);
            if changed {
                // Skills are prompts and resources, and the `skill` tool's description lists them.
                router.announce_new_lists().await;
            }
            anyhow::Ok(outcome)
        });
        Ok(changing.await.map_err(anyhow::Error::from)??)
    }
}

fn apply<T>(site: &Site, deliveries: &Deliveries, change: impl FnOnce(&View<'_>) -> Result<T>) -> Result<T> {
    create_private_dir(&site.folders().root.join(ADDED_FOLDER))?;
    let outcome = change(&deliveries.view(Access::Change)?)?;
    // The change is kept even if this fails, and the next operation retries.
    if let Err(error) = deliveries.view(Access::Read).and_then(|skills| skills.replace_superseded()) {
        tracing::warn!("{error:#}");
    }
    Ok(outcome)
}
