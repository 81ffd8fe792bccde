//! `POST …/exec`: a command's whole outcome, or its output as events.

mod encoding;
mod request;
mod running;
mod whole;

use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::{StreamExt, stream};
use napbox_shared::protocol::Stream;
use napbox_workspace::ExecEvent;
use serde_json::{Value, json};

use super::openapi::Operation;
use super::output::Output;
use super::route::{Answer, Call};
use crate::admission::Kept;
use crate::events;
use encoding::{Encoder, Encoding};
use request::ExecRequest;
use running::Running;

pub struct Executed(Response);

impl Output for Executed {
    const IS_TRANSFER: bool = true;

    fn describe(operation: &mut Operation<'_>) {
        operation.gives_json::<whole::ExecResult>();
        operation.gives_bytes(events::MEDIA_TYPE);
    }
}

impl IntoResponse for Executed {
    fn into_response(self) -> Response {
        self.0
    }
}

pub async fn exec(call: Call, request: ExecRequest) -> Answer<Executed> {
    let mut running = Running::start(&call, request.command, request.stdin);
    // The first event is the start, so a failure before that gets its status.
    if request.wants_events && running.events.recv().await.is_some() {
        return Ok(Executed(as_events(running, request.encoding)));
    }
    whole::answer(running, request.encoding, &call.workspace()).await.map(Executed)
}

fn as_events(running: Running, encoding: Encoding) -> Response {
    let encoders = [Encoder::new(encoding), Encoder::new(encoding)];
    let events = stream::unfold(Some((running, encoders)), |open| async {
        let (mut running, mut encoders) = open?;
        let mut output = |stream: Stream, bytes: &[u8], is_last| {
            let data = encoders[stream as usize].encode(bytes, is_last);
            let name = ["stdout", "stderr"][stream as usize];
            if data.is_empty() { String::new() } else { event(name, &json!({ "data": data })) }
        };
        if let Some(ExecEvent::Output(stream, bytes)) = running.events.recv().await {
            return Some((Bytes::from(output(stream, &bytes, false)), Some((running, encoders))));
        }
        let last = match running.exit().await {
            Ok(exit) => event("exit", &json!(exit)),
            Err(failure) => event("error", &json!(failure)),
        };
        Some(([output(Stream::Stdout, &[], true), output(Stream::Stderr, &[], true), last].concat().into(), None))
    });
    // Small, and made only as they are read, so the transfer's place covers them.
    events::stream(events.map(Kept::InMemory))
}

fn event(name: &str, data: &Value) -> String {
    format!("event: {name}\ndata: {data}\n\n")
}
