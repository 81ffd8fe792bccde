use std::time::Duration;

use async_trait::async_trait;
use futures::StreamExt;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::*;
use crate::mcp::Client;
use crate::mcp::upstream::WireEnd;

const HOUR: Duration = Duration::from_secs(3600);

/// A client that notes what it hears, and answers no question.
#[derive(Default)]
struct Listener(Mutex<Vec<Value>>);

#[async_trait]
impl Audience for Listener {
    async fn notify(&self, _: &str, params: RawObject) {
        self.0.lock().push(json!(params));
    }

    async fn ask(&self, _: &str, _: RawObject) -> Result<RawObject, RpcError> {
        std::future::pending().await
    }
}

/// The test is the server.
fn start() -> (Peer, WireEnd) {
    let (wire, server) = Wire::new();
    (Peer::start(wire, Arc::new(Listener::default()), ServerTasks::new(false).into()), server)
}

fn call(params: Value) -> Call {
    Call::new(method::CALL_TOOL, RawObject::of(&params), &Client::bare())
}

async fn send(server: &WireEnd, message: Message) {
    assert!(server.incoming.send(Incoming::Message(message, Related::Unknown)).await.is_ok());
}

async fn next_request(server: &mut WireEnd) -> (Id, RawObject) {
    let Message::Request { id, params, .. } = server.outgoing.next().await.unwrap().message else { panic!() };
    (id, params)
}

#[tokio::test(start_paused = true)]
async fn answers_and_progress_reach_their_own_calls_in_any_order() {
    let (peer, mut server) = start();
    let listeners = [(); 2].map(|()| Arc::new(Listener::default()));
    let calls = [0, 1].map(|number| {
        let call = call(json!({ "number": number, "_meta": { "progressToken": "same" } }));
        tokio::spawn(peer.request(Call { audience: Some(listeners[number].clone()), ..call }))
    });
    let requests = [next_request(&mut server).await, next_request(&mut server).await];
    for (id, params) in requests.into_iter().rev() {
        let progress =
            json!({ "progressToken": json!(params)["_meta"]["progressToken"], "progress": json!(params)["number"] });
        send(&server, Message::notification(method::PROGRESS, RawObject::of(&progress))).await;
        send(&server, Message::Response { id, outcome: Ok(params) }).await;
    }
    for (number, call) in calls.into_iter().enumerate() {
        assert_eq!(call.await.unwrap().unwrap().get("number"), Some(number));
        assert_eq!(*listeners[number].0.lock(), [json!({ "progressToken": "same", "progress": number })]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_leaves_cancels_its_call_at_the_server() {
    let (peer, mut server) = start();
    let (outcome, (id, _)) = tokio::join!(timeout(HOUR, peer.request(call(json!({})))), next_request(&mut server));
    assert!(outcome.is_err());
    let Message::Notification { method, params } = server.outgoing.next().await.unwrap().message else { panic!() };
    assert_eq!((method.as_str(), params.get("requestId")), (method::CANCELLED, id.as_ours()));
    assert!(!peer.is_busy());
}

#[tokio::test(start_paused = true)]
async fn a_call_that_the_server_has_not_read_leaves_with_its_caller() {
    let (peer, mut server) = start();
    assert!(timeout(HOUR, peer.request(call(json!({})))).await.is_err());
    assert!(timeout(HOUR, server.outgoing.next()).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_lost_server_leaves_an_open_call_unknown_and_a_later_one_undelivered() {
    let (peer, mut server) = start();
    let open = tokio::spawn(peer.request(call(json!({}))));
    next_request(&mut server).await;
    drop(server);
    assert!(
        matches!(open.await.unwrap(), Err(CallError::Failed(why)) if why.contains("outcome of this call is unknown"))
    );
    assert!(matches!(peer.request(call(json!({}))).await, Err(CallError::NotDelivered(_))));
}

#[tokio::test(start_paused = true)]
async fn only_the_question_past_the_limit_is_refused() {
    let (_peer, mut server) = start();
    for id in 0..=MAX_OPEN_QUESTIONS as u64 {
        send(&server, Message::Request { id: id.into(), method: "roots/list".into(), params: RawObject::default() })
            .await;
    }
    let Message::Response { id, outcome } = server.outgoing.next().await.unwrap().message else { panic!() };
    assert_eq!((id.as_ours(), outcome.is_err()), (Some(MAX_OPEN_QUESTIONS as u64), true));
    assert!(timeout(HOUR, server.outgoing.next()).await.is_err());
}
