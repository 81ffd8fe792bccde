//! A client for one namespace of a cluster, with objects as plain JSON.

use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use http::{Method, Request};
use kube::Client;
use napbox_sandbox::backend::{Spec, obstacle};
use napbox_shared::task;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::kubeconfig;

/// The API path and the plural name of a kind of object.
#[derive(Clone, Copy)]
pub struct Kind(&'static str, &'static str);

pub const PODS: Kind = Kind("api/v1", "pods");
pub const CLAIMS: Kind = Kind("api/v1", "persistentvolumeclaims");
pub const EVENTS: Kind = Kind("api/v1", "events");
pub const LEASES: Kind = Kind("apis/coordination.k8s.io/v1", "leases");
pub const POLICIES: Kind = Kind("apis/networking.k8s.io/v1", "networkpolicies");

const NOT_FOUND: u16 = 404;
const CONFLICT: u16 = 409;
const MAX_CONFLICTS: u32 = 30;

#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    pub namespace: String,
    /// The address and the namespace, for messages and [`Identity::storage`](napbox_sandbox::backend::Identity::storage).
    pub location: String,
}

impl Cluster {
    pub async fn connect(spec: &Spec) -> Result<Self> {
        napbox_sandbox::http_client::choose_tls_provider();
        let options = &spec.options.container.kubernetes;
        let config = kubeconfig::load(options).await?;
        let namespace = options.namespace.as_ref().unwrap_or(&config.default_namespace);
        let namespace = if namespace.is_empty() { "default".into() } else { namespace.clone() };
        let location = format!("{} in the namespace {namespace}", config.cluster_url);
        Ok(Self { client: task::spawn_blocking(|| kubeconfig::client(config)).await??, namespace, location })
    }

    pub async fn get(&self, kind: Kind, name: &str) -> Result<Option<Value>> {
        self.send(Method::GET, kind, &format!("/{name}"), None, &[NOT_FOUND]).await
    }

    /// `by` is `label` or `field`.
    pub async fn list(&self, kind: Kind, by: &str, selector: &str) -> Result<Vec<Value>> {
        let query = format!("?{by}Selector={}", utf8_percent_encode(selector, NON_ALPHANUMERIC));
        let mut listed = self.send(Method::GET, kind, &query, None, &[]).await?.unwrap_or_default();
        Ok(serde_json::from_value(listed["items"].take()).unwrap_or_default())
    }

    /// `None` if one of that name is there.
    pub async fn create(&self, kind: Kind, object: &Value) -> Result<Option<Value>> {
        self.send(Method::POST, kind, "", Some(object), &[CONFLICT]).await
    }

    /// For a random name. One that is taken was made by this very request, which the client repeats after a time-out.
    pub async fn create_unique(&self, kind: Kind, object: &Value) -> Result<Value> {
        match self.create(kind, object).await? {
            Some(created) => Ok(created),
            None => self.get(kind, name_of(object)).await?.with_context(|| format!("{} was deleted", name_of(object))),
        }
    }

    pub async fn patch(&self, kind: Kind, name: &str, change: &Value) -> Result<()> {
        self.send(Method::PATCH, kind, &format!("/{name}"), Some(change), &[]).await.map(drop)
    }

    /// With a `uid`, a later object of the same name stays.
    pub async fn delete(&self, kind: Kind, name: &str, uid: Option<&str>) -> Result<()> {
        let options = json!({ "preconditions": { "uid": uid } });
        self.send(Method::DELETE, kind, &format!("/{name}"), Some(&options), &[NOT_FOUND, CONFLICT]).await.map(drop)
    }

    /// Returns when it is gone.
    pub async fn delete_pod(&self, name: &str) -> Result<()> {
        self.delete(PODS, name, None).await?;
        let mut backoff = Backoff::default();
        while let Some(left) = self.get(PODS, name).await? {
            let node = text_at(&left, "/spec/nodeName");
            obstacle::note(format!(
                "the last pod has not ended on the node {node}; if that node is down for good, run `kubectl delete pod \
                 {name} --force`"
            ));
            backoff.pause().await;
        }
        obstacle::clear();
        Ok(())
    }

    /// `task` completes "refused to".
    pub fn failure(&self, task: &str, error: kube::Error) -> Error {
        match error {
            kube::Error::Api(status) => {
                let advice = match status.code {
                    401 => ". Renew the credentials in the kubeconfig",
                    403 if status.message.contains(" cannot ") => {
                        ". Grant napbox the Role in its deploy/kubernetes.yaml"
                    }
                    _ => "",
                };
                anyhow!("the cluster refused to {task}: {}{advice}", status.message)
            }
            other => anyhow!("cannot {task} at {}: {}", self.location, kubeconfig::cause_of(other)),
        }
    }

    /// Returns `None` for the `expected` statuses.
    async fn send(
        &self,
        method: Method,
        Kind(api, plural): Kind,
        rest: &str,
        body: Option<&Value>,
        expected: &[u16],
    ) -> Result<Option<Value>> {
        let (verb, media_type) = match method {
            Method::POST => ("create", "application/json"),
            Method::PATCH => ("patch", "application/merge-patch+json"),
            Method::DELETE => ("delete", "application/json"),
            _ => ("read", "application/json"),
        };
        let request =
            Request::builder().method(method).uri(format!("/{api}/namespaces/{}/{plural}{rest}", self.namespace));
        let request = request
            .header("Content-Type", media_type)
            .body(body.map(Value::to_string).unwrap_or_default().into_bytes())?;
        let mut backoff = Backoff::default();
        loop {
            match self.client.request(request.clone()).await {
                // A quota's own count has changed meanwhile.
                Err(kube::Error::Api(status)) if verb == "create" && status.reason == "Conflict" => {
                    if backoff.0 == MAX_CONFLICTS {
                        return Err(self.failure(&format!("{verb} {plural}"), kube::Error::Api(status)));
                    }
                    backoff.pause().await;
                }
                Err(kube::Error::Api(status)) if expected.contains(&status.code) => return Ok(None),
                answered => {
                    return answered.map(Some).map_err(|error| self.failure(&format!("{verb} {plural}"), error));
                }
            }
        }
    }
}

/// Polls often at first, when a change is likely, and then less often.
#[derive(Default)]
pub struct Backoff(u32);

impl Backoff {
    pub async fn pause(&mut self) {
        self.0 += 1;
        tokio::time::sleep(Duration::from_millis(50 + 10 * u64::from(self.0.min(200)))).await;
    }
}

/// The text at a JSON pointer; empty if there is none.
pub fn text_at<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

pub fn name_of(object: &Value) -> &str {
    text_at(object, "/metadata/name")
}

pub fn uid_of(object: &Value) -> &str {
    text_at(object, "/metadata/uid")
}

pub fn is_being_deleted(object: &Value) -> bool {
    !text_at(object, "/metadata/deletionTimestamp").is_empty()
}

/// Makes the cluster delete an object with `pod`.
pub fn owned_by(pod: &Value) -> Value {
    json!([{ "apiVersion": "v1", "kind": "Pod", "name": name_of(pod), "uid": uid_of(pod) }])
}
