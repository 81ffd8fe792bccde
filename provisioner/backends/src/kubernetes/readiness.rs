//! Waits for a pod's container to run, and reports the cluster's reason if it does not.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use napbox_sandbox::backend::Spec;
use serde_json::Value;
use tokio::time::Instant;

use super::cluster::{Backoff, CLAIMS, Cluster, EVENTS, PODS, text_at};

/// Reasons for which waiting longer would not help.
#[rustfmt::skip]
const FATAL_REASONS: &[&str] = &[
    "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError", "CreateContainerError", "RunContainerError",
];
/// Such a reason passes if its message has one of these: the kubelet has just started, or its runtime is busy.
const PASSING_CAUSES: &[&str] = &["have not yet been read", "context deadline exceeded", "is reserved"];
/// Reasons after which the kubelet pulls again.
const PULL_REASONS: &[&str] = &["ErrImagePull", "ImagePullBackOff", "RegistryUnavailable"];
/// How runtimes say that the image is missing or not to be had, in lower case. The kubelet would go on trying.
#[rustfmt::skip]
const PULL_REFUSALS: &[&str] = &[
    "not found", "manifest unknown", "name unknown", "denied", "unauthorized", "forbidden", "no basic auth credentials",
];
/// The kubelet waits 10 seconds after the first, and 20 after the second.
const MAX_PULLS: u64 = 3;
/// Failures to make a pod's sandbox, in the same words.
const MAX_SANDBOX_FAILURES: u64 = 3;
/// From the tenth different message on, the kubelet counts all in one event, which begins so.
const COMBINED: &str = "(combined from similar events)";
/// From then on a node's events are read.
const SLOW_START: Duration = Duration::from_secs(10);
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
            let mut failed_pull = None;
            for status in container_statuses(&pod) {
                if status["name"] == container && status["state"]["running"].is_object() {
                    return Ok(());
                }
                let reason = text_at(status, "/state/waiting/reason");
                let message = text_at(status, "/state/waiting/message");
                if FATAL_REASONS.contains(&reason) && !PASSING_CAUSES.iter().any(|cause| message.contains(cause)) {
                    bail!("its pod {name} cannot start: {reason}: {message}");
                }
                failed_pull = failed_pull.or(PULL_REASONS.contains(&reason).then_some(status));
            }
            let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
            if let Some(refusal) = conditions.find(|condition| condition["reason"] == "Unschedulable") {
                let why = text_at(refusal, "/message");
                activity.set_text(format!("Waiting for a node for the pod {name}: {why}"));
                let is_late = Instant::now() > self.deadline;
                if is_late || began.elapsed() > self.spec.options.container.kubernetes.schedule_timeout {
                    let events = self.events().await;
                    let has =
                        |reasons: &[&str]| events.iter().any(|event| reasons.contains(&text_at(event, "/reason")));
                    if is_late || !has(PROGRESS_EVENTS) || has(&["ProvisioningFailed"]) {
                        bail!("its pod {name} is unschedulable: {why}{}", explanations(&events));
                    }
                }
            } else if let Some(status) = failed_pull {
                let why = self.check_failed_pull(status).await?;
                activity.set_text(format!("Waiting for the pod {name} to pull again: {why}"));
            } else if began.elapsed() > SLOW_START {
                // A node may be failing to make the pod's sandbox or to mount its volume, and would go on trying.
                let events = self.events().await;
                if cannot_make_sandbox(&events) {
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

    /// Returns the cause, or fails if another pull is not worth the wait.
    ///
    /// Pulls are counted and not timed, since the status stays the same while a long one is going well.
    async fn check_failed_pull(&self, status: &Value) -> Result<String> {
        let mut failures = self.events().await;
        let container = format!("{{{}}}", text_at(status, "/name"));
        failures.retain(|event| {
            text_at(event, "/involvedObject/fieldPath").ends_with(&container)
                && text_at(event, "/message").starts_with("Failed to pull image")
        });
        let pulls: u64 = failures.iter().map(|event| event["count"].as_u64().unwrap_or(1)).sum();
        let newest = failures.iter().max_by_key(|event| text_at(event, "/lastTimestamp"));
        let why = newest.map_or(text_at(status, "/state/waiting/message"), |event| text_at(event, "/message"));
        if pulls >= MAX_PULLS || PULL_REFUSALS.iter().any(|refusal| why.to_lowercase().contains(refusal)) {
            bail!("its pod {} cannot start: {}: {why}", self.pod, text_at(status, "/state/waiting/reason"));
        }
        Ok(why.into())
    }

    /// Empty if napbox may not read them. A claim's count only until it has its volume, since they stay for an hour.
    async fn events(&self) -> Vec<Value> {
        let mut claim = self.claim;
        if let Some(name) = claim
            && let Ok(Some(found)) = self.cluster.get(CLAIMS, name).await
        {
            claim.take_if(|_| found["status"]["phase"] == "Bound");
        }
        let mut events = Vec::new();
        for name in [self.pod].into_iter().chain(claim) {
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

/// A network plugin's failures often pass, and differ each time, since they name the attempt. So they are waited out.
fn cannot_make_sandbox(events: &[Value]) -> bool {
    let is_repeated = |event: &Value| {
        event["reason"] == "FailedCreatePodSandBox"
            && event["count"].as_u64() >= Some(MAX_SANDBOX_FAILURES)
            && !text_at(event, "/message").starts_with(COMBINED)
    };
    // Events outlast their cause, and the kubelet turns to images only once the sandbox is made.
    let is_made = events.iter().any(|event| matches!(text_at(event, "/reason"), "Pulling" | "Pulled"));
    !is_made && events.iter().any(is_repeated)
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
