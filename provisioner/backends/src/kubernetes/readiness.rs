//! Waits for a pod's container to run, and reports the cluster's reason if it does not.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use napbox_sandbox::backend::Spec;
use serde_json::Value;
use tokio::time::Instant;

use super::cluster::{Backoff, Cluster, EVENTS, PODS, text_at};

/// Reasons for which waiting longer would not help.
#[rustfmt::skip]
const FATAL_REASONS: &[&str] = &[
    "ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError",
    "CreateContainerError", "RunContainerError",
];
/// Events that say that a node or a volume is on its way.
const PROGRESS_EVENTS: &[&str] = &["TriggeredScaleUp", "Nominated", "Provisioning", "ExternalProvisioning"];
/// Events that explain a wait without being warnings.
const EXPLANATORY_EVENTS: &[&str] = &["FailedBinding", "NotTriggerScaleUp"];

pub struct PodWait<'a> {
    pub cluster: &'a Cluster,
    pub spec: &'a Spec,
    pub pod: &'a str,
    pub claim: Option<&'a str>,
    /// Just before the start's own timeout, whose message lacks the cluster's reason.
    pub deadline: Instant,
}

impl PodWait<'_> {
    pub async fn until_running(&self, container: &str) -> Result<()> {
        let name = self.pod;
        let began = Instant::now();
        let mut backoff = Backoff::default();
        let activity = self.spec.activity.begin(format!("Starting the pod {name}"));
        loop {
            let pod = self.cluster.get(PODS, name).await?.with_context(|| format!("its pod {name} was deleted"))?;
            if let Some(ending) = exit_reason(&pod) {
                bail!("its pod {name} {ending}");
            }
            for status in container_statuses(&pod) {
                if status["name"] == container && status["state"]["running"].is_object() {
                    return Ok(());
                }
                let reason = text_at(status, "/state/waiting/reason");
                let message = text_at(status, "/state/waiting/message");
                if FATAL_REASONS.contains(&reason) {
                    bail!("its pod {name} cannot start: {reason}: {message}");
                }
            }
            let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
            let is_slow = began.elapsed() > self.spec.options.container.kubernetes.schedule_timeout;
            if let Some(refusal) = conditions.find(|condition| condition["reason"] == "Unschedulable") {
                let why = text_at(refusal, "/message");
                activity.set_text(format!("Waiting for a node for the pod {name}: {why}"));
                if is_slow {
                    let events = self.events().await;
                    let has =
                        |reasons: &[&str]| events.iter().any(|event| reasons.contains(&text_at(event, "/reason")));
                    if !has(PROGRESS_EVENTS) || has(&["ProvisioningFailed"]) {
                        bail!("its pod {name} is unschedulable: {why}{}", explanations(&events));
                    }
                }
            } else if is_slow {
                // A node may be failing to make the pod's sandbox or to mount its volume, and would go on trying.
                let events = self.events().await;
                if events
                    .iter()
                    .any(|event| event["reason"] == "FailedCreatePodSandBox" && event["count"].as_u64() > Some(2))
                {
                    bail!("its pod {name} cannot start.{}", explanations(&events));
                }
                activity.set_text(format!("Starting the pod {name}.{}", explanations(&events)));
            }
            if Instant::now() > self.deadline {
                bail!("its pod {name} did not start within `timeout`.{}", explanations(&self.events().await));
            }
            backoff.pause().await;
        }
    }

    /// Empty if napbox may not read them.
    async fn events(&self) -> Vec<Value> {
        let mut events = Vec::new();
        for name in [self.pod].into_iter().chain(self.claim) {
            events.extend(
                self.cluster.list(EVENTS, "field", &format!("involvedObject.name={name}")).await.unwrap_or_default(),
            );
        }
        events
    }
}

/// How the pod ended, if it has. The text completes "its pod".
pub fn exit_reason(pod: &Value) -> Option<String> {
    let reason = text_at(pod, "/status/reason");
    let message = text_at(pod, "/status/message");
    if !reason.is_empty() && pod["status"]["phase"] == "Failed" {
        return Some(format!("ended: {reason}: {message}"));
    }
    let mut endings = container_statuses(pod).map(|status| &status["state"]["terminated"]);
    match endings.find(|ending| ending["exitCode"].as_i64().is_some_and(|code| code != 0)) {
        Some(ending) => {
            let reason = text_at(ending, "/reason");
            let message = text_at(ending, "/message").trim();
            Some(format!("ended: {reason}, exit code {} {message}", ending["exitCode"]).trim_end().into())
        }
        None => (pod["status"]["phase"] == "Succeeded").then(|| "ended".into()),
    }
}

/// Leaves some of the start's time for reporting why it failed.
pub fn deadline(timeout: Duration) -> Instant {
    Instant::now() + timeout - (timeout / 5).min(Duration::from_secs(5))
}

fn container_statuses(pod: &Value) -> impl Iterator<Item = &Value> {
    let lists = ["initContainerStatuses", "containerStatuses"].map(|list| pod["status"][list].as_array());
    lists.into_iter().flatten().flatten()
}

fn explanations(events: &[Value]) -> String {
    let is_explanatory = |event: &&Value| match text_at(event, "/reason") {
        "FailedScheduling" => false,
        reason => event["type"] == "Warning" || EXPLANATORY_EVENTS.contains(&reason),
    };
    let events = events.iter().filter(is_explanatory).take(5);
    events.map(|event| format!(" {}: {}.", text_at(event, "/reason"), text_at(event, "/message"))).collect()
}
