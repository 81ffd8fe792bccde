//! The workdir and the home as volumes, for an engine that cannot use this host's folders.

use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result};
use bollard::models::VolumeCreateRequest;
use bollard::query_parameters::{DownloadFromContainerOptions, RemoveVolumeOptions, UploadToContainerOptions};
use futures::{StreamExt, TryStreamExt};
use napbox_sandbox::backend::layout::GATEWAY;
use napbox_sandbox::backend::{Gateway, Identity, Spec};
use napbox_shared::random_token;
use tar::{Archive, Builder, EntryType, Header};

use super::engine::{Engine, is_missing};
use crate::owner;

/// A random label that tells a recreated volume from the original.
const GENERATION: &str = "napbox.generation";
const MAX_PASSWD_PIECES: usize = 256;

pub fn names(identity: &Identity) -> [String; 2] {
    ["workdir", "home"].map(|part| format!("napbox-{}-{part}", identity.key))
}

/// The engine makes it with the container. It holds only a copy, so its loss is no loss of files.
pub fn name_of_prepared(identity: &Identity) -> String {
    format!("napbox-{}-prepared", identity.key)
}

/// Returns their [`Identity::storage`].
pub async fn find_or_create(engine: &Engine, spec: &Spec) -> Result<String> {
    let mut generations = Vec::new();
    for name in names(&spec.identity) {
        let volume = match engine.api.inspect_volume(&name).await {
            Err(error) if is_missing(&error) => {
                spec.identity.refuse_other_location(&engine.address)?;
                let labels = owner::storage_labels(spec).into_iter().chain([(GENERATION.into(), random_token())]);
                let request =
                    VolumeCreateRequest { name: Some(name), labels: Some(labels.collect()), ..Default::default() };
                engine.api.create_volume(request).await
            }
            found => found,
        };
        generations.extend(volume.map_err(engine.failure("make a volume"))?.labels.remove(GENERATION));
    }
    Ok(Identity::storage_at(&engine.address, &generations.concat()))
}

pub async fn remove(engine: &Engine, identity: &Identity) -> Result<()> {
    let prepared = name_of_prepared(identity);
    for name in [&prepared].into_iter().chain(&names(identity)) {
        match engine.api.remove_volume(name, None::<RemoveVolumeOptions>).await {
            Err(error) if is_missing(&error) && *name == prepared => {}
            Err(error) if is_missing(&error) => identity.refuse_other_location(&engine.address)?,
            removed => removed.map_err(engine.failure(format!("remove the volume {name}")))?,
        }
    }
    Ok(())
}

/// Copies the gateway into a container that has not started, and makes `user` the owner of `folders`.
pub async fn populate(
    engine: &Engine,
    container: &str,
    gateway: &Gateway,
    folders: Vec<&Path>,
    user: &str,
) -> Result<()> {
    let (owner, group) = ids_of(engine, container, user).await?;
    let mut tar = Builder::new(Vec::new());
    let header = |kind, mode, size| {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(size);
        header.set_uid(owner);
        header.set_gid(group);
        header
    };
    for folder in folders {
        tar.append_data(&mut header(EntryType::Directory, 0o700, 0), folder.strip_prefix("/")?, io::empty())?;
    }
    let mut program = header(EntryType::Regular, 0o555, gateway.content.len() as u64);
    tar.append_data(&mut program, &GATEWAY[1..], &gateway.content[..])?;
    let options = UploadToContainerOptions { path: "/".into(), ..Default::default() };
    let uploading =
        engine.api.upload_to_container(container, Some(options), bollard::body_full(tar.into_inner()?.into()));
    uploading.await.map_err(engine.failure("take the gateway"))
}

/// The engine can look a name up only when it starts the container. A group's name is taken as the user's own group.
async fn ids_of(engine: &Engine, container: &str, user: &str) -> Result<(u64, u64)> {
    let (name, group) = user.split_once(':').unwrap_or((user, ""));
    if name.is_empty() || name.parse::<u64>().is_ok() {
        return Ok((name.parse().unwrap_or(0), group.parse().unwrap_or(0)));
    }
    let options = DownloadFromContainerOptions { path: "/etc/passwd".into() };
    let pieces = engine.api.download_from_container(container, Some(options)).take(MAX_PASSWD_PIECES);
    let tar = pieces.try_collect::<Vec<_>>().await.unwrap_or_default().concat();
    let mut users = String::new();
    if let Some(Ok(mut entry)) = Archive::new(&tar[..]).entries()?.next() {
        entry.read_to_string(&mut users).ok();
    }
    let ids = |line: &str| match line.split(':').collect::<Vec<_>>()[..] {
        [known, _, id, own_group, ..] if known == name => id.parse().ok().zip(group.parse().or(own_group.parse()).ok()),
        _ => None,
    };
    users
        .lines()
        .find_map(ids)
        .with_context(|| format!("napbox finds no user {name:?} in the image; give `user` as a number"))
}
