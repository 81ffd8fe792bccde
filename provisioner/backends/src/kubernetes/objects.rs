//! The pod, the claim and the network policy that a spec asks for.

use anyhow::{Result, bail};
use napbox_sandbox::backend::layout::{GATEWAY, GATEWAY_DIR, HOME, HOSTNAME, PREPARED_DIR, WORKDIR};
use napbox_sandbox::backend::{Gateway, Gateways, Spec};
use serde_json::{Value, json};

use super::cluster::{name_of, owned_by};
use crate::owner;

pub const INIT_CONTAINER: &str = "receive-gateway";
pub const CONTAINER: &str = "sandbox";
/// For people, since labels have only a digest of the id.
pub const WORKSPACE_ANNOTATION: &str = "napbox.workspace-id";
const POD_LABEL: &str = "napbox.pod";
const ARCHITECTURE: &str = "kubernetes.io/arch";
const DEFAULT_USER: u32 = 1000;

/// The gateway for the processor that `node_selector` asks for, or else for this machine's.
pub fn choose_gateway(spec: &Spec) -> Result<Gateway> {
    let gateways = Gateways::of(spec)?;
    match spec.options.container.kubernetes.node_selector.get(ARCHITECTURE) {
        Some(asked) => gateways.for_processor("the node that `node_selector` asks for", asked).cloned(),
        None => Ok(gateways.preferred().clone()),
    }
}

/// It passes the "restricted" Pod Security level. Without a `claim` its files end with it.
pub fn pod(spec: &Spec, name: &str, claim: Option<&str>, gateway: &Gateway) -> Result<Value> {
    let options = &spec.options.container;
    let config = &spec.options.container.kubernetes;
    let (user, group) = match (&options.user, options.numeric_user()) {
        (None, _) => (DEFAULT_USER, None),
        (_, Some(numbers)) => numbers,
        (Some(user), None) => bail!("`user` is {user:?}, and a cluster takes only numbers; write it as \"1000:1000\""),
    };
    let group = group.unwrap_or(user);
    let mut node_selector = config.node_selector.clone();
    node_selector.insert("kubernetes.io/os".into(), "linux".into());
    node_selector.insert(ARCHITECTURE.into(), gateway.architecture()?.into());
    let mut resources = Value::Object(config.resources.clone());
    let limits =
        [("memory", options.memory.map(|bytes| bytes.to_string())), ("cpu", options.cpus.map(|cpus| cpus.to_string()))];
    for (resource, limit) in limits.into_iter().filter(|(_, limit)| limit.is_some()) {
        resources["limits"][resource] = limit.into();
    }
    let container = |name, image, command: Value, mounts: Value| {
        json!({
            "name": name,
            "image": image,
            "imagePullPolicy": config.pull_policy,
            "command": command,
            // The runtime would make the image's own as root, perhaps among the workspace's files.
            "workingDir": "/",
            "resources": resources,
            "securityContext": { "allowPrivilegeEscalation": false, "capabilities": { "drop": ["ALL"] } },
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": mounts,
        })
    };

    // It makes the folders, which the kubelet would make as root, and gives up on a host that never sends anything.
    let size = gateway.content.len();
    let lease = options.lease.as_secs();
    let receive = format!(
        "mkdir -p /files/workdir /files/home /files/prepared && \
         timeout {lease} head -c {size} > {GATEWAY} && test $(wc -c < {GATEWAY}) -eq {size} && chmod 555 {GATEWAY}"
    );
    let mounts = json!([{ "name": "gateway", "mountPath": GATEWAY_DIR }, { "name": "files", "mountPath": "/files" }]);
    let mut init = container(INIT_CONTAINER, config.init_image.as_str(), json!(["sh", "-c", receive]), mounts);
    init["stdin"] = true.into();
    init["stdinOnce"] = true.into();
    let mounts = json!([
        { "name": "gateway", "mountPath": GATEWAY_DIR, "readOnly": true },
        { "name": "files", "mountPath": WORKDIR, "subPath": "workdir" },
        { "name": "files", "mountPath": HOME, "subPath": "home" },
        { "name": "files", "mountPath": PREPARED_DIR, "subPath": "prepared" },
        { "name": "tmp", "mountPath": "/tmp" },
    ]);
    let sandbox = container(CONTAINER, options.image(), json!([GATEWAY, "hold", lease.to_string()]), mounts);
    let files = match claim {
        Some(claim) => json!({ "name": "files", "persistentVolumeClaim": { "claimName": claim } }),
        None => json!({ "name": "files", "emptyDir": {} }),
    };
    let mut labels = owner::sandbox_labels(spec);
    labels.insert(POD_LABEL.into(), name.into());
    Ok(json!({
        "metadata": metadata(spec, name, &labels),
        "spec": {
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 2,
            "hostname": HOSTNAME,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "serviceAccountName": config.service_account,
            "runtimeClassName": config.runtime_class,
            "nodeSelector": node_selector,
            "tolerations": config.tolerations,
            "imagePullSecrets": config.pull_secrets.iter().map(|name| json!({ "name": name })).collect::<Vec<_>>(),
            "securityContext": {
                "runAsNonRoot": user != 0,
                "runAsUser": user,
                "runAsGroup": group,
                "fsGroup": group,
                "fsGroupChangePolicy": "OnRootMismatch",
                "seccompProfile": { "type": "RuntimeDefault" },
            },
            "initContainers": [init],
            "containers": [sandbox],
            "volumes": [{ "name": "gateway", "emptyDir": {} }, { "name": "tmp", "emptyDir": {} }, files],
        },
    }))
}

pub fn claim(spec: &Spec, name: &str, size: u64) -> Value {
    json!({
        "metadata": metadata(spec, name, &owner::storage_labels(spec)),
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": spec.options.container.kubernetes.storage_class,
            "resources": { "requests": { "storage": size.to_string() } },
        },
    })
}

/// Allows `pod` nothing, in or out. The link goes through the kubelet, which no policy covers.
pub fn no_network(pod: &Value) -> Value {
    json!({
        "metadata": { "name": name_of(pod), "labels": pod["metadata"]["labels"], "ownerReferences": owned_by(pod) },
        "spec": { "podSelector": { "matchLabels": { POD_LABEL: name_of(pod) } }, "policyTypes": ["Ingress", "Egress"] },
    })
}

fn metadata(spec: &Spec, name: &str, labels: &owner::Labels) -> Value {
    let annotations = spec.identity.workspace.as_ref().map(|id| json!({ WORKSPACE_ANNOTATION: id }));
    json!({ "name": name, "labels": labels, "annotations": annotations })
}
