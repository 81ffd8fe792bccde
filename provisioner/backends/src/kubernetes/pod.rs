//! One pod, with the lease and the policy that end with it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures::FutureExt;
use futures::future::{BoxFuture, Fuse};
use k8s_openapi::api::core::v1::Pod as PodResource;
use kube::api::{Api, AttachParams, AttachedProcess};
use napbox_sandbox::backend::identity::label_of;
use napbox_sandbox::backend::layout::GATEWAY;
use napbox_sandbox::backend::{Gateway, Identity, Instance, Spec, new_sandbox_id};
use napbox_shared::Tail;
use napbox_shared::link::ByteStream;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::cluster::{Backoff, CLAIMS, Cluster, LEASES, PODS, POLICIES, is_being_deleted, owned_by};
use super::objects::{CONTAINER, INIT_CONTAINER, WORKSPACE_ANNOTATION};
use super::readiness::{PodWait, exit_reason};
use super::{claims, lease};
use crate::cleanup::Cleanup;
use crate::owner;

const BUFFER_BYTES: usize = 256 << 10;
/// For the kubelet to report why a container exited unexpectedly.
const REPORT_TIMEOUT: Duration = Duration::from_secs(3);

/// Dropping it deletes the pod in the background.
pub struct Pod {
    pub cluster: Cluster,
    pub name: String,
    labels: owner::Labels,
    is_in_cluster: bool,
    /// The lease's name and uid, once it is held.
    lease: Arc<Mutex<Option<(String, String)>>>,
    pub removal: Cleanup,
}

pub struct Running {
    pod: Pod,
    object: Value,
    claim: Option<String>,
    gateway: AttachedProcess,
    exit: Fuse<BoxFuture<'static, ()>>,
    stderr: Tail,
}

impl Pod {
    /// Chooses the name, and makes nothing yet.
    pub fn new(cluster: &Cluster, spec: &Spec) -> Self {
        let name = format!("napbox-{}", new_sandbox_id());
        let lease = Arc::new(Mutex::new(None::<(String, String)>));
        let remover = cluster.clone();
        let pod = name.clone();
        let held = lease.clone();
        let remove = async move {
            remover.delete_pod(&pod).await?;
            // The cluster would delete these eventually. Without permission for policies, there is none to delete.
            remover.delete(POLICIES, &pod, None).await.ok();
            let Some((name, uid)) = held.lock().take() else { return Ok(()) };
            remover.delete(LEASES, &name, Some(&uid)).await
        };
        let removal = timeout(spec.options.timeout, remove).map(|outcome| {
            if let Ok(Err(error)) = outcome {
                tracing::debug!("left to the next sweep: {error:#}");
            }
        });
        let (labels, is_in_cluster) = (owner::sandbox_labels(spec), spec.options.container.is_in_cluster);
        Self { cluster: cluster.clone(), name, labels, is_in_cluster, lease, removal: Cleanup::new(removal) }
    }

    /// A sandbox without a workspace needs none.
    pub async fn take_lease(&self, identity: &Identity) -> Result<()> {
        if let Some(workspace) = &identity.workspace {
            let uid = lease::take(&self.cluster, workspace, &self.name, &self.labels, self.is_in_cluster).await?;
            *self.lease.lock() = Some((lease::name_for(workspace), uid));
        }
        Ok(())
    }

    pub fn run(
        self,
        object: Value,
        claim: Option<String>,
        mut gateway: AttachedProcess,
    ) -> Result<(Box<dyn ByteStream>, Running)> {
        let streams = gateway.stdout().zip(gateway.stdin()).zip(gateway.stderr()).zip(gateway.take_status());
        let (((stdout, stdin), stderr), status) = streams.context("the cluster gave no streams")?;
        let exit = status.map(drop).boxed().fuse();
        let running = Running { pod: self, object, claim, gateway, exit, stderr: Tail::follow(stderr) };
        Ok((Box::new(tokio::io::join(stdout, stdin)), running))
    }
}

/// Makes the cluster delete the lease of `workspace` with `pod`.
pub async fn bind_lease(cluster: &Cluster, workspace: &str, pod: &Value) -> Result<()> {
    let change = json!({ "metadata": { "ownerReferences": owned_by(pod) } });
    cluster.patch(LEASES, &lease::name_for(workspace), &change).await
}

/// Hands the gateway to the init container, and starts it in the sandbox's.
pub async fn start_gateway(waiting: &PodWait<'_>, gateway: &Gateway) -> Result<AttachedProcess> {
    let PodWait { cluster, spec, pod, .. } = waiting;
    let pods = Api::<PodResource>::namespaced(cluster.client.clone(), &cluster.namespace);
    let streams = |container: &str| {
        let streams = AttachParams::default().container(container).stdin(true);
        streams.max_stdin_buf_size(BUFFER_BYTES).max_stdout_buf_size(BUFFER_BYTES)
    };
    waiting.until_running(INIT_CONTAINER).await?;
    let attached = pods.attach(pod, &streams(INIT_CONTAINER)).await;
    let mut receiver = attached.map_err(|error| cluster.failure("attach to a pod (pods/attach)", error))?;
    let mut input = receiver.stdin().context("the cluster gave no stream")?;
    let sending = async {
        input.write_all(&gateway.content).await.ok();
        // Only the pod's state says whether it arrived.
        std::future::pending().await
    };
    tokio::select! {
        running = waiting.until_running(CONTAINER) => running?,
        () = sending => {}
    }
    // The first process's own streams would be copied to the pod's log.
    let lease = spec.options.container.lease.as_secs().to_string();
    let started = pods.exec(pod, [GATEWAY, "link", "--lease", &lease, "--hold"], &streams(CONTAINER)).await;
    started.map_err(|error| cluster.failure("run the gateway (pods/exec)", error))
}

#[async_trait]
impl Instance for Running {
    async fn ended(&mut self) {
        (&mut self.exit).await;
    }

    async fn assign(&mut self, workspace: &str) -> Result<bool> {
        let cluster = self.pod.cluster.clone();
        let identity = Identity::new(Some(workspace.into()));
        if !claims::of(&cluster, &identity).await?.is_empty() {
            return Ok(false);
        }
        self.pod.take_lease(&identity).await?;
        // Another owner may have come and gone meanwhile.
        anyhow::ensure!(
            claims::of(&cluster, &identity).await?.is_empty(),
            "another napbox has just made its files; call again"
        );
        bind_lease(&cluster, workspace, &self.object).await?;
        let marks = json!({ "metadata": {
            "labels": { owner::WORKSPACE: label_of(workspace) },
            "annotations": { WORKSPACE_ANNOTATION: workspace },
            "ownerReferences": null,
        }});
        if let Some(claim) = &self.claim {
            cluster.patch(CLAIMS, claim, &marks).await?;
        }
        cluster.patch(PODS, &self.pod.name, &marks).await.map(|()| true)
    }

    async fn stop(self: Box<Self>) -> String {
        let Self { pod: Pod { cluster, name, removal, .. }, gateway, exit, stderr, .. } = *self;
        let is_unexpected = futures::future::FusedFuture::is_terminated(&exit) || exit.now_or_never().is_some();
        drop(gateway);
        let ending =
            timeout(if is_unexpected { REPORT_TIMEOUT } else { Duration::ZERO }, wait_for_exit(&cluster, &name)).await;
        removal.run().await;
        let ending = ending.ok().flatten().unwrap_or_else(|| "stopped answering".into());
        match stderr.finish(Duration::ZERO).await.trim() {
            "" => format!("its pod {name} {ending}"),
            stderr => format!("its pod {name} {ending} and said {stderr:?}"),
        }
    }
}

async fn wait_for_exit(cluster: &Cluster, name: &str) -> Option<String> {
    let mut backoff = Backoff::default();
    loop {
        let Some(pod) = cluster.get(PODS, name).await.ok()?.filter(|pod| !is_being_deleted(pod)) else {
            return Some("was deleted".into());
        };
        if let Some(ending) = exit_reason(&pod) {
            return Some(ending);
        }
        backoff.pause().await;
    }
}
