//! The claim that holds a workspace's files, which any napbox in the namespace finds by its label.

use anyhow::Result;
use napbox_sandbox::backend::identity::label_of;
use napbox_sandbox::backend::{Identity, Spec, new_sandbox_id};
use serde_json::{Value, json};

use super::cluster::{CLAIMS, Cluster, is_being_deleted, name_of};
use super::objects;
use crate::owner;

/// The oldest first.
pub async fn of(cluster: &Cluster, identity: &Identity) -> Result<Vec<Value>> {
    let selector = match &identity.workspace {
        Some(workspace) => format!("{}={}", owner::WORKSPACE, label_of(workspace)),
        None => format!("{}={},!{}", owner::KEY, identity.key, owner::WORKSPACE),
    };
    let mut claims = cluster.list(CLAIMS, "label", &selector).await?;
    claims.retain(|claim| !is_being_deleted(claim));
    claims.sort_by_key(|claim| claim["metadata"]["creationTimestamp"].to_string());
    if claims.is_empty() {
        identity.refuse_other_location(&cluster.location)?;
    }
    Ok(claims)
}

/// Only the napbox that last woke a workspace may delete its claim: any other's record of its use is out of date.
pub fn is_own(claim: &Value, identity: &Identity) -> bool {
    claim["metadata"]["labels"][owner::KEY] == identity.key
}

/// Also returns whether it is new. `None` if the files are ephemeral.
pub async fn find_or_create(cluster: &Cluster, spec: &Spec) -> Result<Option<(Value, bool)>> {
    // A workspace that has files keeps them, whatever `storage` now says.
    let has_volume = |claim: &Value| claim["status"]["phase"] != "Lost";
    if let Some(found) = of(cluster, &spec.identity).await?.into_iter().find(has_volume) {
        if !is_own(&found, &spec.identity) {
            let change = json!({ "metadata": { "labels": { owner::KEY: spec.identity.key } } });
            cluster.patch(CLAIMS, name_of(&found), &change).await?;
        }
        return Ok(Some((found, false)));
    }
    let Some(size) = spec.options.container.kubernetes.storage else { return Ok(None) };
    let claim = objects::claim(spec, &format!("napbox-files-{}", new_sandbox_id()), size);
    Ok(Some((cluster.create_unique(CLAIMS, &claim).await?, true)))
}
