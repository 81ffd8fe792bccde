//! The `docker` backend: one container of any Linux image, with the link on its standard streams.

mod container;
mod engine;
mod image;
mod login;
mod plan;
mod volumes;

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use bollard::errors::Error as ApiError;
use bollard::models::ImageInspect;
use napbox_base::path_text;
use napbox_config::{BackendKind, DockerStorage};
use napbox_sandbox::backend::layout::{PREPARED_DIR, WORKDIR, free_path};
use napbox_sandbox::backend::{
    Allowance, Backend, Enforcement, Gateway, Gateways, Properties, RemoteFiles, Spec, Started, View,
};
use napbox_shared::task;

use container::Created;
use engine::{Endpoint, Engine, Facts};
use plan::Plan;

#[rustfmt::skip]
const SPECIAL_SETTINGS: &[&str] = &[
    "project", "mounts", "writable", "read_only", "hide", "allow_hosts", "image", "memory", "cpus", "pids", "user",
    "labels", "pool.size", "temporary",
];
const HOST_PATH_SETTINGS: [&str; 4] = ["project", "mounts", "writable", "read_only"];
const UNLABELLED: &str = "SELinux does not confine it, so that it can use this host's folders without relabelling \
    them. With `storage = \"volume\"` and no folder of the host, it does.";

pub struct Docker;

#[async_trait]
impl Backend for Docker {
    fn kind(&self) -> BackendKind {
        BackendKind::Docker
    }

    fn special_settings(&self) -> &'static [&'static str] {
        SPECIAL_SETTINGS
    }

    fn runs_an_image(&self) -> bool {
        true
    }

    fn check(&self, spec: &Spec) -> Result<()> {
        Endpoint::find(spec)?.check()
    }

    fn check_settings(&self, spec: &Spec) -> Result<()> {
        let Some(setting) = host_path_setting(spec) else { return Ok(()) };
        match Endpoint::find(spec) {
            Ok(endpoint) if endpoint.socket().is_none() => bail!(
                "the Docker engine at {} is reached over the network, so it cannot be given `{setting}`; remove that",
                endpoint.address
            ),
            _ => Ok(()),
        }
    }

    async fn ping(&self, spec: &Spec) -> Result<()> {
        let engine = Endpoint::find(spec)?.connect(spec)?;
        engine.api.ping().await.map(drop).map_err(engine.failure("answer"))
    }

    fn workdir(&self, spec: &Spec) -> Option<String> {
        Some(free_path(&View::without_system(spec).ok()?, WORKDIR).display().to_string())
    }

    fn enforcement(&self, spec: &Spec) -> Enforcement {
        let mut enforcement = Enforcement::from(Properties { unix_sockets: true, ..Properties::of_namespaces(spec) });
        if let Ok(endpoint) = Endpoint::find(spec)
            && let Some(facts) = endpoint.known_facts().filter(|facts| facts.has_selinux)
        {
            let wants_volumes = spec.options.container.docker.storage == Some(DockerStorage::Volume);
            if host_path_setting(spec).is_some() || !wants_volumes && can_bind(spec, &endpoint, &facts) {
                enforcement.add_gap("selinux", UNLABELLED);
            }
        }
        enforcement
    }

    fn allowance(&self, spec: &Spec) -> Allowance {
        plan::allowance(spec, Endpoint::find(spec).ok().and_then(|endpoint| endpoint.known_facts()).as_ref())
    }

    async fn start(&self, spec: &Spec) -> Result<Started> {
        let endpoint = Endpoint::find(spec)?;
        let engine = endpoint.connect(spec)?;
        let gateways = Gateways::of(spec)?;
        let (facts, image, ()) =
            tokio::join!(engine.facts(), image::find_or_pull(&engine, spec), container::sweep(&engine));
        let facts = facts?;
        let image = image?;
        refuse_mismatch(spec, &endpoint, &facts)?;
        let gateway = choose_gateway(&gateways, &endpoint, &facts, &image)?;

        let named = spec.options.container.docker.storage;
        let can_bind = can_bind(spec, &endpoint, &facts);
        ensure!(
            can_bind || named != Some(DockerStorage::Bind),
            "`storage = \"bind\"` needs an engine on this machine and a `user` whose files are yours; use \"volume\""
        );
        // Files that are in a volume stay there.
        let mut storage = if can_bind && spec.identity.storage.is_none() {
            named.unwrap_or(DockerStorage::Bind)
        } else {
            DockerStorage::Volume
        };
        loop {
            let stored = match storage {
                DockerStorage::Volume => Some(volumes::find_or_create(&engine, spec).await?),
                DockerStorage::Bind => None,
            };
            let own_spec = spec.clone();
            let facts = facts.clone();
            let image = image.clone();
            let own_gateway = gateway.clone();
            let mut plan =
                task::spawn_blocking(move || plan::plan(&own_spec, &facts, &image, &own_gateway, storage)).await??;
            match Created::new(&engine, std::mem::take(&mut plan.body)).await {
                Ok(created) => return launch(&engine, spec, created, plan, stored.zip(Some(gateway))).await,
                // As when napbox itself is in a container, and was given the engine's socket.
                Err(error) if cannot_see_path(&error) && stored.is_none() && named.is_none() => {
                    storage = DockerStorage::Volume
                }
                Err(error) if cannot_see_path(&error) => bail!(
                    "{}. The engine cannot see this host's files, so it can have no `project`, `mounts`, `read_only` \
                     or `storage = \"bind\"`",
                    engine.failure("create the container")(error)
                ),
                Err(error) => return Err(engine.failure("create the container")(error)),
            }
        }
    }

    async fn destroy(&self, spec: &Spec) -> Result<()> {
        let engine = Endpoint::find(spec)?.connect(spec)?;
        container::sweep(&engine).await;
        volumes::remove(&engine, &spec.identity).await
    }
}

fn host_path_setting(spec: &Spec) -> Option<&'static str> {
    spec.options.special_settings().find(|setting| HOST_PATH_SETTINGS.contains(setting))
}

fn can_bind(spec: &Spec, endpoint: &Endpoint, facts: &Facts) -> bool {
    endpoint.socket().is_some() && plan::writes_as_host_user(spec, facts)
}

fn refuse_mismatch(spec: &Spec, endpoint: &Endpoint, facts: &Facts) -> Result<()> {
    let address = &endpoint.address;
    for setting in spec.options.special_settings() {
        ensure!(
            !facts.lacks.contains(&setting),
            "the Docker engine at {address} cannot enforce `{setting}`; give it that cgroup controller, or remove the setting"
        );
    }
    Ok(())
}

fn choose_gateway<'a>(
    gateways: &'a Gateways,
    endpoint: &Endpoint,
    facts: &Facts,
    image: &ImageInspect,
) -> Result<&'a Gateway> {
    let native = gateways.for_processor(&format!("the Docker engine at {}", endpoint.address), &facts.architecture);
    // An engine that can run the image at all, if only by emulation, can run a gateway of the same kind.
    native.or_else(|error| image.architecture.as_ref().and_then(|processor| gateways.find(processor)).ok_or(error))
}

/// With volumes, `in_volumes` has their [`RemoteFiles::storage`] and the gateway to copy into the container.
async fn launch(
    engine: &Engine,
    spec: &Spec,
    created: Created,
    plan: Plan,
    in_volumes: Option<(String, &Gateway)>,
) -> Result<Started> {
    let Plan { settings, workdir, home, user, .. } = plan;
    let sandbox_id = created.name.clone();
    let options = &spec.options.container;
    let mut remote = None;
    if let Some((storage, gateway)) = in_volumes {
        let folders = [&*workdir, &home].into_iter().chain(spec.prepared.as_ref().map(|_| PREPARED_DIR.as_ref()));
        if let Err(error) = volumes::populate(engine, &sandbox_id, gateway, folders.collect(), &user).await {
            created.removal.run().await;
            return Err(error);
        }
        remote = Some(RemoteFiles {
            storage,
            are_older: false,
            workdir: path_text(&workdir)?.into(),
            prepared_dir: PREPARED_DIR.into(),
        });
    }
    let (stream, instance) = created.start(Docker.allowance(spec).memory.is_some()).await?;
    Ok(Started { sandbox_id, stream, settings, instance, lease: remote.as_ref().map(|_| options.lease), remote })
}

fn cannot_see_path(error: &ApiError) -> bool {
    matches!(error, ApiError::DockerResponseServerError { message, .. } if message.contains("bind source path does not exist"))
}
