//! The interface to rmcp: the stand-in messages that it validates, and the handler that it calls back.

use std::sync::Arc;

use parking_lot::Mutex;
use rmcp::model::{
    CustomRequest, CustomResult, DiscoverResult, ErrorData, InitializeRequestParams, InitializeResult, ProtocolVersion,
};
use rmcp::service::RequestContext;
use rmcp::{RoleServer, ServerHandler};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::validation_cache::PendingEntry;
use super::{Outlet, Session, Welcome};
use crate::mcp::{Client, Id, MODERN_VERSION, Message, RawObject, meta, method};

/// The method that rmcp sees in place of every request that it does not answer itself.
pub const STAND_IN_METHOD: &str = "napbox/relay";

/// What a transport gives to rmcp for one request.
pub struct StandIn {
    /// The JSON-RPC message for rmcp.
    ///
    /// If rmcp accepts it, the response and all that precedes it go to the request's outlet, and rmcp's own result is
    /// to be dropped. Otherwise the outlet is dropped unused, and rmcp's answer is the answer.
    pub message: Value,
    /// It must reach rmcp's handler in the request's extensions, or in those of its HTTP parts.
    pub arrival: Arrival,
}

/// A request as the client sent it, travelling beside its stand-in.
#[derive(Clone)]
pub struct Arrival(Arc<Mutex<Option<PendingRequest>>>);

struct PendingRequest {
    request: Request,
    pending: Option<PendingEntry>,
}

/// A client's request, and where its answer goes.
pub struct Request {
    pub(super) session: Arc<Session>,
    pub(super) outlet: Outlet,
    pub(super) id: Id,
    pub(super) method: String,
    pub(super) params: RawObject,
}

impl Session {
    pub fn request(self: &Arc<Self>, id: Id, method: String, params: RawObject, outlet: Outlet) -> Request {
        self.start_listening();
        Request { session: self.clone(), outlet, id, method, params }
    }

    /// Handles a client's response or notification, and returns the part that rmcp must see, if any.
    pub fn take_in(self: &Arc<Self>, message: Message) -> Option<Value> {
        self.start_listening();
        match message {
            Message::Response { id, outcome } => self.questions.answer(&id, outcome),
            Message::Notification { method, .. } if method == method::INITIALIZED => {
                return Some(json!({ "jsonrpc": "2.0", "method": method }));
            }
            Message::Notification { method, params } if method == method::CANCELLED => {
                let params = json!({ "requestId": stand_in_id(&params.get("requestId")?) });
                return Some(json!({ "jsonrpc": "2.0", "method": method, "params": params }));
            }
            Message::Notification { method, params } => {
                self.handler.router().notify_running(self.client.get()?, &method, &params);
            }
            Message::Request { .. } => {}
        }
        None
    }
}

impl Request {
    /// Whether rmcp leaves the answer to the handler.
    pub(super) fn is_relayed(&self) -> bool {
        !matches!(&*self.method, method::INITIALIZE | method::DISCOVER | method::PING)
    }

    pub(super) fn into_stand_in(self, pending: Option<PendingEntry>) -> StandIn {
        let message = stand_in(&self.id, &self.method, &self.params);
        StandIn { message, arrival: Arrival(Arc::new(Mutex::new(Some(PendingRequest { request: self, pending })))) }
    }
}

fn stand_in(id: &Id, method: &str, params: &RawObject) -> Value {
    let given = params.meta();
    let per_hop = meta::PER_HOP.into_iter().filter_map(|key| Some((key.to_owned(), given.get::<Value>(key)?)));
    let per_hop: serde_json::Map<_, _> = per_hop.collect();
    let (method, params) = match method {
        // Capabilities are read from the original request, so those that rmcp's types lack are kept.
        method::INITIALIZE => (
            method,
            json!({
                "protocolVersion": params.get::<Value>("protocolVersion"),
                "capabilities": {},
                "clientInfo": { "name": "", "version": "" },
            }),
        ),
        method::DISCOVER | method::PING => (method, json!({ "_meta": per_hop })),
        _ => (STAND_IN_METHOD, json!({ "_meta": per_hop })),
    };
    json!({ "jsonrpc": "2.0", "id": stand_in_id(id), "method": method, "params": params })
}

/// rmcp takes strings and 64-bit integers, and JSON-RPC allows any number.
fn stand_in_id(id: &Id) -> Value {
    let parsed = serde_json::from_str::<Value>(id.as_json()).ok();
    parsed.filter(|id| id.is_string() || id.is_i64()).unwrap_or_else(|| id.as_json().into())
}

/// rmcp's handler. It has no state, since each request brings its session along.
#[derive(Clone, Copy)]
pub struct Lifecycle;

impl ServerHandler for Lifecycle {
    async fn initialize(
        &self,
        params: InitializeRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<InitializeResult, ErrorData> {
        let request = take_request(&context)?;
        let version = self.negotiate_initialize(&params)?.protocol_version;
        let client = Client::new(version.as_str(), request.params.get("capabilities").unwrap_or_default());
        let Welcome { name, instructions, capabilities } = request.session.handler.welcome(&client).await;
        request.session.client.get_or_init(|| client);
        from_json(json!({
            "protocolVersion": version,
            "capabilities": capabilities,
            "serverInfo": { "name": name, "version": env!("CARGO_PKG_VERSION") },
            "instructions": (!instructions.is_empty()).then_some(instructions),
        }))
    }

    async fn discover(&self, context: RequestContext<RoleServer>) -> Result<DiscoverResult, ErrorData> {
        let request = take_request(&context)?;
        let client = Client::new(MODERN_VERSION, request.params.meta().get(meta::CAPABILITIES).unwrap_or_default());
        let Welcome { name, instructions, capabilities } = request.session.handler.welcome(&client).await;
        from_json(json!({
            "resultType": "complete",
            "supportedVersions": ProtocolVersion::KNOWN_VERSIONS,
            "capabilities": capabilities,
            "instructions": (!instructions.is_empty()).then_some(instructions),
            "ttlMs": 0,
            "cacheScope": "private",
            "_meta": { "io.modelcontextprotocol/serverInfo": { "name": name, "version": env!("CARGO_PKG_VERSION") } },
        }))
    }

    async fn on_custom_request(
        &self,
        stand_in: CustomRequest,
        context: RequestContext<RoleServer>,
    ) -> Result<CustomResult, ErrorData> {
        if stand_in.method != STAND_IN_METHOD {
            return Err(ErrorData::invalid_params(
                format!("the parameters of {} are malformed", stand_in.method),
                None,
            ));
        }
        let request = take_request(&context)?;
        context.ct.run_until_cancelled(request.answer()).await;
        Ok(CustomResult(Value::Null))
    }
}

fn take_request(context: &RequestContext<RoleServer>) -> Result<Request, ErrorData> {
    let extensions = &context.extensions;
    let arrival = extensions.get::<Arrival>().or_else(|| extensions.get::<http::request::Parts>()?.extensions.get());
    let PendingRequest { request, pending } = (arrival.and_then(|arrival| arrival.0.lock().take()))
        .ok_or_else(|| ErrorData::internal_error("a request reached the handler without being admitted", None))?;
    // Only what rmcp has accepted gets here.
    pending.into_iter().for_each(PendingEntry::insert);
    Ok(request)
}

fn from_json<T: DeserializeOwned>(json: Value) -> Result<T, ErrorData> {
    serde_json::from_value(json).map_err(|error| ErrorData::internal_error(error.to_string(), None))
}
