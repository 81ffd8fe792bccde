//! `subscriptions/listen`: a modern client's stream of change notifications.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio_util::sync::CancellationToken;

use super::{Handler, Outlet, following};
use crate::json::{self, MAX_SHORT_BYTES};
use crate::mcp::{Audience, Call, Id, Message, Outcome, RawObject, RpcError, meta, method, tasks};

/// Notifications that are kept while the subscriptions are being made.
const MAX_EARLY: usize = 256;
/// Of one session or one stream.
const MAX_SUBSCRIPTIONS: usize = 1_000;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Filter {
    #[serde(skip_serializing_if = "Option::is_none")]
    tools_list_changed: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    prompts_list_changed: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    resources_list_changed: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    resource_subscriptions: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    task_ids: Option<BTreeSet<String>>,
}

/// Streams what the request asks for until it is cancelled, or until `ended`.
pub async fn serve(handler: &dyn Handler, call: &Call, id: &Id, outlet: &Outlet, ended: &CancellationToken) -> Outcome {
    let asked = call.params.raw("notifications").map(RawValue::get).filter(|asked| asked.len() <= MAX_SHORT_BYTES);
    let mut filter: Filter = asked.and_then(|asked| json::parse(asked).ok()).ok_or_else(|| {
        RpcError::invalid_params(
            "subscriptions/listen needs `notifications`, an object of up to 256 KiB that says what to send",
        )
    })?;
    check_subscriptions(filter.resource_subscriptions.as_ref().map_or(0, Vec::len))?;
    handler.refresh().await;
    if let Some(ids) = &mut filter.task_ids {
        tasks::check_declared(&call.client)?;
        check_subscriptions(ids.len())?;
        ids.retain(|id| handler.router().has_task(&call.client, id));
    }
    let early = Mutex::new(Some(Vec::new()));
    let stream = Arc::new(Stream { id: id.clone(), filter: filter.clone(), outlet: outlet.clone(), early });
    handler.router().audiences().join(&call.client, None, Arc::downgrade(&stream) as _);

    let uris = filter.resource_subscriptions.iter().flatten();
    let subscriptions = join_all(uris.map(|uri| handler.subscribe(&call.client, uri))).await;
    let mut granted = subscriptions.iter().map(Result::is_ok);
    if let Some(uris) = &mut filter.resource_subscriptions {
        uris.retain(|_| granted.next() == Some(true));
    }
    outlet.send(stream.tagged(method::ACKNOWLEDGED, RawObject::default().with("notifications", &filter))).await;
    let early = stream.early.lock().take();
    for notification in early.into_iter().flatten() {
        outlet.send(notification).await;
    }

    let ids = filter.task_ids.into_iter().flatten().collect();
    let tell = |task| outlet.send(stream.tagged(tasks::CHANGED, task));
    ended.run_until_cancelled(Box::pin(following::follow(handler, &call.client, ids, tell))).await;
    ended.cancelled().await;
    Ok(RawObject::default().with("_meta", &RawObject::default().with(meta::SUBSCRIPTION, id)))
}

pub(super) fn check_subscriptions(count: usize) -> Result<(), RpcError> {
    let why = || format!("a client may subscribe to {MAX_SUBSCRIPTIONS} resources or tasks; unsubscribe from some");
    if count > MAX_SUBSCRIPTIONS { Err(RpcError::invalid_params(why())) } else { Ok(()) }
}

/// Whether an update is about one of the `subscribed` resources, or about something beneath one.
pub fn is_about<'a>(update: &RawObject, mut subscribed: impl Iterator<Item = &'a String>) -> bool {
    let uri: String = update.get("uri").unwrap_or_default();
    subscribed.any(|parent| {
        uri.strip_prefix(parent)
            .is_some_and(|rest| rest.is_empty() || parent.ends_with('/') || rest.starts_with(['/', '?', '#']))
    })
}

struct Stream {
    id: Id,
    filter: Filter,
    outlet: Outlet,
    /// Holds what comes before the acknowledgement, which must be first.
    early: Mutex<Option<Vec<Message>>>,
}

impl Stream {
    fn tagged(&self, method: &str, mut params: RawObject) -> Message {
        params.edit_meta(|meta| meta.set(meta::SUBSCRIPTION, &self.id));
        Message::notification(method, params)
    }
}

#[async_trait]
impl Audience for Stream {
    async fn notify(&self, method: &str, params: RawObject) {
        let wanted = match method {
            "notifications/tools/list_changed" => self.filter.tools_list_changed,
            "notifications/prompts/list_changed" => self.filter.prompts_list_changed,
            "notifications/resources/list_changed" => self.filter.resources_list_changed,
            method::RESOURCE_UPDATED => Some(is_about(&params, self.filter.resource_subscriptions.iter().flatten())),
            _ => None,
        };
        if wanted != Some(true) {
            return;
        }
        let notification = self.tagged(method, params);
        if let Some(early) = &mut *self.early.lock() {
            return early.extend((early.len() < MAX_EARLY).then_some(notification));
        }
        self.outlet.send(notification).await;
    }
}
