//! What a route takes. No body needs a `Content-Type`, since curl and most libraries send a wrong one or none.

use std::io::ErrorKind;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use chrono::DateTime;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{Request, StatusCode};
use napbox_mcp_config::document::decode_text;
use napbox_shared::json;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::io::AsyncBufReadExt;

use super::openapi::Operation;
use super::route::Answer;
use crate::Failure;
use crate::admission::Ticket;
use crate::body::Body;

pub trait Input: Sized + Send + 'static {
    const IS_QUERY: bool = false;
    const IS_TRANSFER: bool = false;

    fn describe(operation: &mut Operation<'_>);
    fn read(request: Request<Body>) -> impl Future<Output = Answer<Self>> + Send;
}

/// A field that a route does not know may be a restriction, which must not be dropped.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NoFields {}

impl Input for () {
    fn describe(_: &mut Operation<'_>) {}

    async fn read(request: Request<Body>) -> Answer<Self> {
        if request.body().is_absent { Ok(()) } else { Json::<NoFields>::read(request).await.map(drop) }
    }
}

/// The bytes of a file or an archive. The library bounds them.
impl Input for Body {
    const IS_TRANSFER: bool = true;

    fn describe(operation: &mut Operation<'_>) {
        operation.takes_bytes();
    }

    async fn read(request: Request<Body>) -> Answer<Self> {
        let header = |name| request.headers().get(name).map(|value| value.as_bytes().to_ascii_lowercase());
        let why = if header(CONTENT_TYPE).is_some_and(|kind| kind.starts_with(b"multipart/form-data")) {
            "send the bytes themselves and not a form: `--data-binary @FILE` with curl, `content=` with httpx"
        } else if header(CONTENT_ENCODING).is_some_and(|encoding| encoding != b"identity") {
            "send the body without a Content-Encoding"
        } else {
            return Ok(request.into_body());
        };
        Err(Failure::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, why))
    }
}

/// The query string, a parameter for each field.
pub struct Query<T>(pub T);

impl<T: DeserializeOwned + JsonSchema + Send + 'static> Input for Query<T> {
    const IS_QUERY: bool = true;

    fn describe(operation: &mut Operation<'_>) {
        operation.takes_query::<T>();
    }

    async fn read(request: Request<Body>) -> Answer<Self> {
        let query = axum::extract::Query::try_from_uri(request.uri());
        <()>::read(request).await?;
        query.map(|query| Self(query.0)).map_err(|rejection| Failure::invalid(rejection.body_text()))
    }
}

/// The query's parameter `name`, as a time.
pub fn time(name: &str, text: Option<String>) -> Answer<Option<SystemTime>> {
    let Some(text) = text else { return Ok(None) };
    let why = format!("{name}={text:?} is no time; write 2026-01-31T12:00:00Z, or the seconds since 1970");
    parse_time(&text).map(Some).ok_or_else(|| Failure::invalid(why))
}

fn parse_time(text: &str) -> Option<SystemTime> {
    if let Ok(seconds) = text.parse() {
        // Past the year 5000 it is surely JavaScript's milliseconds.
        let seconds = if seconds < 1e11 { seconds } else { seconds / 1000.0 };
        return UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(seconds).ok()?);
    }
    // An offset's `+` that was not escaped arrives as a space.
    let fixed = text.rsplit_once(' ').map(|(time, offset)| format!("{time}+{offset}"));
    [text].into_iter().chain(fixed.as_deref()).find_map(|text| DateTime::parse_from_rfc3339(text).ok()).map(Into::into)
}

/// A JSON object of at most `MIB` MiB and `VALUES` values. An empty body stands for `{}`.
pub struct Json<T, const MIB: u64 = 1, const VALUES: usize = { json::MAX_VALUES }>(pub T);

/// The fields that make a body larger than 1 MiB. No error quotes them.
const LONG_FIELDS: &[&str] = &["argv", "command", "content", "env", "messages", "stdin", "stdin_base64"];

impl<T: DeserializeOwned + JsonSchema + Send + 'static, const MIB: u64, const VALUES: usize> Input
    for Json<T, MIB, VALUES>
{
    fn describe(operation: &mut Operation<'_>) {
        operation.takes_json::<T>(parse::<T>(b"", VALUES).is_err());
    }

    async fn read(request: Request<Body>) -> Answer<Self> {
        let ticket = request.extensions().get::<Ticket>().cloned().expect("a route admits each request first");
        let bytes = read_whole(<Body as Input>::read(request).await?, MIB, &ticket).await?;
        parse(&bytes, VALUES).map(Self).map_err(Failure::invalid)
    }
}

async fn read_whole(mut body: Body, limit_mib: u64, ticket: &Ticket) -> Answer<Vec<u8>> {
    let mut bytes = Vec::new();
    loop {
        let length = body.announced.max(bytes.len() as u64);
        if length > limit_mib << 20 {
            let why = format!("the body is over this route's limit of {limit_mib} MiB");
            return Err(Failure::new(StatusCode::PAYLOAD_TOO_LARGE, why));
        }
        ticket.cover(length).await?;
        let chunk = body.content.fill_buf().await.map_err(|error| {
            let is_slow = error.kind() == ErrorKind::TimedOut;
            let status = if is_slow { StatusCode::REQUEST_TIMEOUT } else { StatusCode::BAD_REQUEST };
            Failure::new(status, format!("the body broke off: {error}; send it again"))
        })?;
        let count @ 1.. = chunk.len() else {
            ticket.weigh(length).await;
            return Ok(bytes);
        };
        bytes.extend_from_slice(chunk);
        body.content.consume(count);
    }
}

fn parse<T: DeserializeOwned>(bytes: &[u8], most_values: usize) -> Result<T, String> {
    let text = decode_text(bytes).map_err(|line| format!("line {line} of the body is not Unicode; send UTF-8"))?;
    let text = match text.trim_start_matches('\u{feff}') {
        blank if blank.trim().is_empty() => "{}",
        text if text.trim_start().starts_with('{') => text,
        _ => return Err("the body must be a JSON object, in {braces}".into()),
    };
    json::check_count(text.as_bytes(), most_values).map_err(|error| format!("the body is {error}"))?;
    if text.len() > 1 << 20 {
        json::check_lengths(text, LONG_FIELDS).map_err(|error| format!("in the body, {error}"))?;
    }
    let mut json = serde_json::Deserializer::from_str(text);
    let parsed = serde_path_to_error::deserialize(&mut json).map_err(|error| {
        let message = error.inner().to_string();
        // serde would repeat the value, which may be a secret.
        match message.rsplit_once(", expected ").filter(|_| message.starts_with("invalid ")) {
            Some((_, expected)) => format!("`{}` in the body must be {expected}", error.path()),
            None if message.starts_with("unknown field ") => format!("the body has an {message}; leave it out"),
            None if error.inner().is_data() => format!("the body is wrong: {message}"),
            None => format!("the body is not JSON: {message}"),
        }
    })?;
    json.end().map(|()| parsed).map_err(|error| format!("the body is not JSON: {error}"))
}
