//! The `kubernetes` backend: a pod while it is awake, and a claim that outlasts it.

mod claims;
mod cluster;
mod kubeconfig;
mod lease;
mod objects;
mod pod;
mod readiness;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use kube::api::AttachedProcess;
use napbox_config::{BackendKind, Network};
use napbox_sandbox::backend::layout::{HOME, PREPARED_DIR, WORKDIR};
use napbox_sandbox::backend::{
    Backend, Enforcement, Identity, Properties, RemoteFiles, SandboxPaths, Spec, Started, View, environment,
};
use serde_json::{Value, json};

use crate::cleanup::Cleanup;
use cluster::{CLAIMS, Cluster, PODS, POLICIES, name_of, owned_by, uid_of};
use pod::Pod;
use readiness::PodWait;

pub struct Kubernetes;

#[async_trait]
impl Backend for Kubernetes {
    fn kind(&self) -> BackendKind {
        BackendKind::Kubernetes
    }

    fn special_settings(&self) -> &'static [&'static str] {
        &["allow_hosts", "image", "memory", "cpus", "user", "labels", "pool.size"]
    }

    fn runs_an_image(&self) -> bool {
        true
    }

    fn keeps_files(&self, spec: &Spec) -> bool {
        spec.options.container.kubernetes.storage.is_some()
    }

    fn check(&self, spec: &Spec) -> Result<()> {
        let has_default = || std::env::home_dir().is_some_and(|home| home.join(".kube/config").exists());
        let is_named = ["KUBECONFIG", "KUBERNETES_SERVICE_HOST"].iter().any(|name| std::env::var_os(name).is_some());
        ensure!(
            spec.options.container.kubernetes.kubeconfig.is_some() || is_named || has_default(),
            "no cluster is configured; set KUBECONFIG, or `kubeconfig` under [sandbox.kubernetes]"
        );
        Ok(())
    }

    async fn ping(&self, spec: &Spec) -> Result<()> {
        // That there is no such pod shows that the cluster answers, and that napbox may ask.
        Cluster::connect(spec).await?.get(cluster::PODS, "napbox-ping").await.map(drop)
    }

    fn workdir(&self, _: &Spec) -> Option<String> {
        Some(WORKDIR.into())
    }

    fn enforcement(&self, spec: &Spec) -> Enforcement {
        let caveat = match spec.options.network {
            Network::None => {
                "Its NetworkPolicy allows no traffic, but enforcing that is up to the cluster, and another policy that \
                 selects its pod can allow some. Its own node may stay reachable."
            }
            Network::Open => "It can reach the network, and the cluster's pods and services.",
        };
        let own = Properties::of_namespaces(spec);
        let limits = spec.options.container.kubernetes.resources.get("limits");
        let is_limited = |resource| limits.is_some_and(|limits| limits.get(resource).is_some());
        let memory = own.memory || is_limited("memory");
        let cpu = own.cpu || is_limited("cpu");
        Properties { network: false, network_caveat: Some(caveat), unix_sockets: true, memory, cpu, ..own }.into()
    }

    async fn start(&self, spec: &Spec) -> Result<Started> {
        let paths = SandboxPaths::in_own_root(WORKDIR.as_ref(), HOME.as_ref(), "/tmp");
        let settings = environment::settings_for_image(spec, &View::without_system(spec)?, &paths)?;
        let cluster = Cluster::connect(spec).await?;
        let pod = Pod::new(&cluster, spec);
        let mut unused_claim = None;
        let making = async {
            pod.take_lease(&spec.identity).await?;
            make(&cluster, spec, &pod.name, &mut unused_claim).await
        };
        let (made, swept) = tokio::join!(making, lease::sweep(&cluster));
        swept.inspect_err(|error| tracing::debug!("cannot sweep: {error:#}")).ok();
        let (object, claim, gateway) = match made {
            Ok(made) => made,
            Err(error) => {
                pod.removal.run().await;
                futures::future::OptionFuture::from(unused_claim.map(Cleanup::run)).await;
                return Err(error);
            }
        };
        unused_claim.into_iter().for_each(Cleanup::cancel);
        let storage = Identity::storage_at(&cluster.location, uid_of(claim.as_ref().unwrap_or(&object)));
        let sandbox_id = pod.name.clone();
        let (stream, instance) = pod.run(object, claim.map(|claim| name_of(&claim).into()), gateway)?;
        Ok(Started {
            sandbox_id,
            stream,
            settings,
            instance: Box::new(instance),
            remote: Some(RemoteFiles {
                storage,
                are_older: false,
                workdir: WORKDIR.into(),
                prepared_dir: PREPARED_DIR.into(),
            }),
            lease: Some(spec.options.container.lease),
        })
    }

    async fn destroy(&self, spec: &Spec) -> Result<()> {
        let cluster = Cluster::connect(spec).await?;
        let own_claims = async || {
            let all = claims::of(&cluster, &spec.identity).await?;
            anyhow::Ok(all.into_iter().filter(|claim| claims::is_own(claim, &spec.identity)).collect::<Vec<_>>())
        };
        lease::sweep(&cluster).await?;
        if own_claims().await?.is_empty() {
            return Ok(());
        }
        let holder = Pod::new(&cluster, spec);
        let deleting = async {
            holder.take_lease(&spec.identity).await?;
            for claim in own_claims().await? {
                cluster.delete(CLAIMS, name_of(&claim), Some(uid_of(&claim))).await?;
            }
            Ok(())
        };
        let outcome = deleting.await;
        holder.removal.run().await;
        outcome
    }
}

/// Returns the pod, its claim and the running gateway. `unused_claim` is set to remove a new claim, since one that
/// cannot be bound would still be used after the setting was fixed.
async fn make(
    cluster: &Cluster,
    spec: &Spec,
    name: &str,
    unused_claim: &mut Option<Cleanup>,
) -> Result<(Value, Option<Value>, AttachedProcess)> {
    let deadline = readiness::deadline(spec.options.timeout);
    let gateway = objects::choose_gateway(spec)?;
    let found = claims::find_or_create(cluster, spec).await?;
    if let Some((claim, true)) = &found {
        let cluster = cluster.clone();
        let name = name_of(claim).to_owned();
        *unused_claim = Some(Cleanup::new(async move { drop(cluster.delete(CLAIMS, &name, None).await) }));
    }
    let claim = found.map(|(claim, _)| claim);
    let claim_name = claim.as_ref().map(name_of);
    let pod = objects::pod(spec, name, claim_name, &gateway)?;
    let pod = cluster.create_unique(PODS, &pod).await?;
    match (&spec.identity.workspace, claim_name) {
        (Some(workspace), _) => pod::bind_lease(cluster, workspace, &pod).await?,
        (None, Some(claim)) => {
            cluster.patch(CLAIMS, claim, &json!({ "metadata": { "ownerReferences": owned_by(&pod) } })).await?
        }
        (None, None) => {}
    }
    // Before the gateway is handed over, and so before anything of the image runs.
    if spec.options.network == Network::None {
        cluster.create(POLICIES, &objects::no_network(&pod)).await?;
    }
    let gateway =
        pod::start_gateway(&PodWait { cluster, spec, pod: name, claim: claim_name, deadline }, &gateway).await?;
    Ok((pod, claim, gateway))
}
