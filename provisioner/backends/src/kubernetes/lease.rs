//! Gives each workspace one owner at a time, among all who use the namespace.
//!
//! A Lease names the owner's pod, and holds for as long as that lives. It needs no renewal, since the pod ends by
//! itself when its owner falls silent.

use std::time::Duration;

use anyhow::Result;
use napbox_base::ErrorKind;
use napbox_sandbox::backend::identity::label_of;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::cluster::{Backoff, Cluster, LEASES, PODS, is_being_deleted, name_of, text_at, uid_of};
use super::objects::CONTAINER;
use crate::owner::{self, Labels};

const POD_ANNOTATION: &str = "napbox.pod";
/// How long to wait for the pod of an owner that has just died to exit.
const EXIT_TIMEOUT: Duration = Duration::from_secs(3);

pub fn name_for(workspace: &str) -> String {
    format!("napbox-{}", label_of(workspace))
}

/// Acquires it for `pod`, which need not exist yet, and returns its uid. An earlier owner's pod is gone by then.
///
/// It `waits` where that owner is known to have lost the workspace, so that its pod is about to end.
pub async fn take(cluster: &Cluster, workspace: &str, pod: &str, labels: &Labels, waits: bool) -> Result<String> {
    let name = name_for(workspace);
    let wanted = json!({
        "metadata": { "name": name, "labels": labels, "annotations": { POD_ANNOTATION: pod } },
        "spec": { "holderIdentity": owner::description() },
    });
    let began = Instant::now();
    let mut backoff = Backoff::default();
    loop {
        if let Some(created) = cluster.create(LEASES, &wanted).await? {
            return Ok(uid_of(&created).into());
        }
        let Some(held) = cluster.get(LEASES, &name).await? else { continue };
        // The client repeats a create that has timed out, which may have worked.
        if pod_of(&held) == pod {
            return Ok(uid_of(&held).into());
        }
        if release_if_abandoned(cluster, &held).await? {
            continue;
        }
        if !waits && began.elapsed() > EXIT_TIMEOUT {
            let holder = text_at(&held, "/spec/holderIdentity");
            let pod = pod_of(&held);
            let refusal = format!(
                "the workspace `{workspace}` is held by napbox's {holder}, in the pod {pod}; use it through that \
                 napbox, or close it there"
            );
            return Err(ErrorKind::Conflict.error(refusal).into());
        }
        backoff.pause().await;
    }
}

/// Removes the pods and leases that napbox made and whose owner is gone.
pub async fn sweep(cluster: &Cluster) -> Result<()> {
    for pod in cluster.list(PODS, "label", owner::OWNER).await? {
        if is_leftover(&pod) {
            tracing::info!(pod = name_of(&pod), "removing a leftover");
            cluster.delete(PODS, name_of(&pod), Some(uid_of(&pod))).await?;
        }
    }
    // A lease with an owner reference is deleted with its pod.
    for lease in cluster.list(LEASES, "label", owner::OWNER).await? {
        if lease["metadata"]["ownerReferences"].is_null() && is_abandoned(&lease, false) {
            release_if_abandoned(cluster, &lease).await?;
        }
    }
    Ok(())
}

async fn release_if_abandoned(cluster: &Cluster, lease: &Value) -> Result<bool> {
    let is_free = match cluster.get(PODS, pod_of(lease)).await? {
        Some(pod) => is_leftover(&pod) || is_being_deleted(&pod),
        // Its owner ties it to the pod as soon as that is made.
        None => !lease["metadata"]["ownerReferences"].is_null() || is_abandoned(lease, false),
    };
    if is_free {
        cluster.delete_pod(pod_of(lease)).await?;
        cluster.delete(LEASES, name_of(lease), Some(uid_of(lease))).await?;
    }
    Ok(is_free)
}

fn pod_of(lease: &Value) -> &str {
    lease["metadata"]["annotations"][POD_ANNOTATION].as_str().unwrap_or_else(|| name_of(lease))
}

fn is_leftover(pod: &Value) -> bool {
    let phase = text_at(pod, "/status/phase");
    // A sidecar that the cluster has added keeps the pod running.
    let mut containers = pod["status"]["containerStatuses"].as_array().into_iter().flatten();
    let has_ended = containers.any(|it| it["name"] == CONTAINER && it["state"]["terminated"].is_object());
    has_ended || matches!(phase, "Succeeded" | "Failed") || is_abandoned(pod, phase != "Pending")
}

fn is_abandoned(object: &Value, has_started: bool) -> bool {
    owner::is_abandoned(|name| object["metadata"]["labels"][name].as_str(), has_started)
}
