//! Reads and writes the envelope of a JSON-RPC message.

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::{MAX_FIELD_BYTES, RawObject, RpcError};

/// What a message takes beside its payload, with the task that waits to send it.
const BYTES_PER_MESSAGE: usize = 4 << 10;

/// A request's id, exactly as its sender wrote it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Id(Box<RawValue>);

impl Id {
    /// The id of a response to something whose own id could not be read.
    pub fn null() -> Self {
        Self(RawValue::NULL.to_owned())
    }

    pub fn as_json(&self) -> &str {
        self.0.get()
    }

    /// The number that we chose, even if the peer sent it back as `"7"` or `7.0`.
    pub fn as_ours(&self) -> Option<u64> {
        let digits = self.as_json().trim_matches('"');
        digits.strip_suffix(".0").unwrap_or(digits).parse().ok()
    }
}

impl From<u64> for Id {
    fn from(number: u64) -> Self {
        Self(to_raw_value(&number).expect("a number serializes"))
    }
}

/// One JSON-RPC message. Its derived form is for the link; peers see [`parse`](Self::parse) and
/// [`write`](Self::write).
#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    Request { id: Id, method: String, params: RawObject },
    Notification { method: String, params: RawObject },
    Response { id: Id, outcome: Result<RawObject, RpcError> },
}

/// Input that is not a valid message, with enough recovered from it that only its own call fails.
#[derive(Debug)]
pub struct Unreadable {
    /// Its id, if it seems to have one.
    pub id: Option<Id>,
    /// Whether it seems to be a request or a notification.
    pub has_method: bool,
    pub error: RpcError,
}

#[derive(Deserialize)]
struct Received<'a> {
    id: Option<Id>,
    method: Option<String>,
    #[serde(default)]
    params: RawObject,
    #[serde(default, deserialize_with = "present")]
    result: Option<RawObject>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

/// Tells `"result": null` from no result.
fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<RawObject>, D::Error> {
    RawObject::deserialize(deserializer).map(Some)
}

#[derive(Default, Serialize)]
struct Sent<'a> {
    jsonrpc: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a Id>,
    #[serde(skip_serializing_if = "Option::is_none")]
    method: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    params: Option<&'a RawObject>,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<&'a RawObject>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a RpcError>,
}

impl Message {
    pub fn notification(method: &str, params: RawObject) -> Self {
        Self::Notification { method: method.into(), params }
    }

    pub fn cancellation(id: u64) -> Self {
        Self::notification(crate::mcp::method::CANCELLED, RawObject::default().with("requestId", &id))
    }

    pub fn parse(json: &str) -> Result<Self, RpcError> {
        let invalid = |why: &str| RpcError::new(RpcError::INVALID_REQUEST, format!("not a JSON-RPC message: {why}"));
        let refusal = |error: serde_json::Error| match error.is_data() {
            true => invalid(&error.to_string()),
            false => RpcError::new(RpcError::PARSE_ERROR, format!("not valid JSON: {error}")),
        };
        let opening = json.trim_start().chars().next();
        if opening != Some('{') {
            serde_json::from_str::<IgnoredAny>(json).map_err(refusal)?;
            let is_batch = opening == Some('[');
            return Err(invalid(if is_batch { "send one message at a time, not a batch" } else { "it is no object" }));
        }
        let Received { id, method, params, result, error } = serde_json::from_str(json).map_err(refusal)?;
        if id.iter().map(Id::as_json).chain(method.as_deref()).any(|text| text.len() > MAX_FIELD_BYTES) {
            return Err(invalid(&format!("its `id` or `method` is over the limit of {} KiB", MAX_FIELD_BYTES >> 10)));
        }
        match (id, method, result, error) {
            (Some(id), Some(method), ..) => Ok(Self::Request { id, method, params }),
            (None, Some(method), ..) => Ok(Self::Notification { method, params }),
            (id, None, _, Some(error)) => {
                Ok(Self::Response { id: id.unwrap_or_else(Id::null), outcome: Err(RpcError::from_peer(error.get())) })
            }
            (Some(id), None, Some(result), None) => Ok(Self::Response { id, outcome: Ok(result) }),
            _ => Err(invalid("it has no `method`, and no `id` with a `result` or an `error`")),
        }
    }

    /// About how much memory it takes while it waits.
    pub fn weight(&self) -> usize {
        let (id, payload) = match self {
            Self::Request { id, method, params } => (id.as_json(), method.len() + params.weight()),
            Self::Notification { method, params } => ("", method.len() + params.weight()),
            Self::Response { id, outcome: Ok(result) } => (id.as_json(), result.weight()),
            Self::Response { id, outcome: Err(RpcError { message, data, .. }) } => {
                (id.as_json(), message.len() + data.as_ref().map_or(0, |data| data.get().len()))
            }
        };
        BYTES_PER_MESSAGE + id.len() + payload
    }

    /// `buffer` with the message appended, as JSON without a line break.
    pub fn append_to(&self, mut buffer: Vec<u8>) -> Vec<u8> {
        let blank = Sent { jsonrpc: "2.0", ..Sent::default() };
        let mut sent = match self {
            Self::Request { id, method, params } => {
                Sent { id: Some(id), method: Some(method), params: Some(params), ..blank }
            }
            Self::Notification { method, params } => Sent { method: Some(method), params: Some(params), ..blank },
            Self::Response { id, outcome: Ok(result) } => Sent { id: Some(id), result: Some(result), ..blank },
            Self::Response { id, outcome: Err(error) } => Sent { id: Some(id), error: Some(error), ..blank },
        };
        sent.params.take_if(|params| params.is_empty());
        let mut start = buffer.len();
        serde_json::to_writer(&mut buffer, &sent).expect("a message serializes");
        // A payload that came over HTTP may be pretty-printed. In JSON a raw line break is only ever white space.
        while let Some(offset) = memchr::memchr2(b'\n', b'\r', &buffer[start..]) {
            start += offset;
            buffer[start] = b' ';
        }
        buffer
    }
}
