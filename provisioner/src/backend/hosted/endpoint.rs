//! Requests to one of a vendor's addresses: each is bounded in time and size, and a failure says what to do.

use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, ensure};
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Uri, header};
use napbox_shared::mcp::upstream::http::origin;
use napbox_shared::names::random_token;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::retry::{self, Failure, FailureKind};
use super::vendor::Terms;
use crate::servers::host_http::{client_for, root_cause};

const LONGEST_QUICK_REQUEST: Duration = Duration::from_secs(20);
const MAX_ANSWER_BYTES: usize = 8 << 20;
const MAX_QUOTED_CHARS: usize = 600;
const QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

#[derive(Clone)]
pub struct Endpoint {
    vendor: &'static str,
    /// Without a slash at its end.
    base: String,
    /// For people. The rest of an address may hold a token.
    pub origin: String,
    headers: HeaderMap,
    /// That of a whole start, of which each request gets a share, so that its own failure is the one reported.
    timeout: Duration,
}

impl Endpoint {
    pub fn new(terms: &Terms, base: &str) -> Result<Self> {
        let (vendor, base) = (terms.kind.name(), base.trim_end_matches('/').to_owned());
        let url = base.parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
        let url =
            url.with_context(|| format!("an address of {vendor} is no http or https URL; check [sandbox.{vendor}]"))?;
        Ok(Self { vendor, base, origin: origin(&url), headers: HeaderMap::new(), timeout: terms.options.timeout })
    }

    pub fn header(mut self, name: &str, value: &str) -> Result<Self> {
        let value = HeaderValue::from_str(value).ok();
        let value =
            value.with_context(|| format!("what is to be sent as {name} has a character that no header can"))?;
        self.headers.insert(HeaderName::try_from(name)?, value);
        Ok(self)
    }

    /// A header whose value no message shows.
    pub fn secret(self, name: &str, value: Option<&str>) -> Result<Self> {
        let Some(value) = value else { return Ok(self) };
        let mut endpoint = self.header(name, value)?;
        endpoint.headers.get_mut(name).into_iter().for_each(|value| value.set_sensitive(true));
        Ok(endpoint)
    }

    pub fn call(&self, method: Method, path: &str) -> Call<'_> {
        let (url, limit) = (format!("{}{path}", self.base), LONGEST_QUICK_REQUEST.min(self.timeout / 4));
        Call {
            endpoint: self,
            method,
            url,
            headers: self.headers.clone(),
            body: Bytes::new(),
            limit,
            is_repeatable: true,
        }
    }

    fn failure(&self, kind: FailureKind, what: String, retry_after: Option<Duration>) -> Error {
        let mut message = format!("{} at {} {what}", self.vendor, self.origin);
        let secrets = self.headers.values().filter(|value| value.is_sensitive());
        for secret in secrets.filter_map(|value| value.to_str().ok()?.rsplit(' ').next()).filter(|it| it.len() >= 8) {
            message = message.replace(secret, "[hidden]");
        }
        Failure { kind, message, retry_after }.into()
    }

    fn broken(&self, error: reqwest::Error) -> Error {
        let error = error.without_url();
        let cause = root_cause(&error);
        match error.is_connect() {
            true => self.failure(FailureKind::Unreachable, format!("cannot be reached: {cause}"), None),
            false => self.failure(FailureKind::Unanswered, format!("broke off its answer: {cause}"), None),
        }
    }

    async fn refusal(&self, response: reqwest::Response) -> Error {
        let (status, retry_after) = (response.status(), retry::retry_after(response.headers()));
        let body = self.read(response, &|_| false).await.unwrap_or_default();
        let parsed: Value = serde_json::from_slice(&body).unwrap_or_default();
        let said = parsed["message"].as_str().map_or_else(|| String::from_utf8_lossy(&body), Into::into);
        let said: String = said.trim().trim_end_matches('.').chars().take(MAX_QUOTED_CHARS).collect();
        let advice = match (status.as_u16(), retry_after) {
            (401, _) => {
                format!(". It refused the key; check `api_key` under [sandbox.{}], or its variable", self.vendor)
            }
            (402 | 403, _) => ". Check the key's rights, and the account's quota and balance".into(),
            (429, Some(wait)) => format!(". A quota or rate limit is used up; try again in {} s", wait.as_secs()),
            (429, None) => ". A quota or rate limit is used up; end other sandboxes, or have it raised".into(),
            _ => String::new(),
        };
        self.failure(FailureKind::Status(status.as_u16()), format!("answered {status}: {said}{advice}"), retry_after)
    }

    async fn read(&self, mut response: reqwest::Response, is_enough: &IsEnough) -> Result<Vec<u8>> {
        let mut body = Vec::new();
        while !is_enough(&body)
            && let Some(chunk) = response.chunk().await.map_err(|error| self.broken(error))?
        {
            body.extend(chunk);
            ensure!(body.len() <= MAX_ANSWER_BYTES, "{} sent more than {} MiB", self.origin, MAX_ANSWER_BYTES >> 20);
        }
        Ok(body)
    }
}

type IsEnough = dyn Fn(&[u8]) -> bool + Sync;

pub struct Call<'a> {
    endpoint: &'a Endpoint,
    method: Method,
    url: String,
    headers: HeaderMap,
    body: Bytes,
    limit: Duration,
    is_repeatable: bool,
}

impl Call<'_> {
    pub fn query(mut self, name: &str, value: &str) -> Self {
        let separator = if self.url.contains('?') { '&' } else { '?' };
        self.url += &format!("{separator}{name}={}", utf8_percent_encode(value, QUERY));
        self
    }

    pub fn body(mut self, media_type: &str, body: impl Into<Bytes>) -> Self {
        self.headers.extend(HeaderValue::from_str(media_type).map(|value| (header::CONTENT_TYPE, value)));
        Self { body: body.into(), ..self }
    }

    pub fn json(self, body: &Value) -> Self {
        self.body("application/json", body.to_string())
    }

    /// Parts that are files, each with its field's name and its media type.
    pub fn form(self, parts: &[(&str, &str, &[u8])]) -> Self {
        let (boundary, mut body) = (random_token(), Vec::new());
        for (name, media_type, content) in parts {
            let disposition = format!("Content-Disposition: form-data; name=\"{name}\"; filename=\"{name}\"");
            let head = format!("--{boundary}\r\n{disposition}\r\nContent-Type: {media_type}\r\n\r\n");
            [head.as_bytes(), content, b"\r\n"].into_iter().for_each(|piece| body.extend_from_slice(piece));
        }
        body.extend(format!("--{boundary}--\r\n").bytes());
        self.body(&format!("multipart/form-data; boundary={boundary}"), body).slow()
    }

    /// For what moves an image, a snapshot or the gateway.
    pub fn slow(self) -> Self {
        Self { limit: self.endpoint.timeout.mul_f32(0.8), ..self }
    }

    /// For what must not be done twice.
    pub fn once(self) -> Self {
        Self { is_repeatable: false, ..self }
    }

    pub async fn send(self) -> Result<()> {
        self.read_until(&|_| false).await.map(drop)
    }

    pub async fn value(self) -> Result<Value> {
        let origin = &self.endpoint.origin;
        let body = self.read_until(&|_| false).await?;
        serde_json::from_slice(&body).map_err(|_| anyhow!("{origin} did not answer in JSON; check `api_url`"))
    }

    /// The answer, up to its end or until it is enough.
    pub async fn read_until(self, is_enough: &IsEnough) -> Result<Vec<u8>> {
        let attempt = || self.in_time(async { self.endpoint.read(self.response().await?, is_enough).await });
        retry::persist(self.is_repeatable, attempt).await
    }

    /// One attempt to go on in another protocol, as `headers` ask, and to `begin` in that.
    pub async fn upgrade<T, F: Future<Output = Result<T>>>(
        mut self,
        headers: HeaderMap,
        begin: impl FnOnce(reqwest::Upgraded) -> F,
    ) -> Result<T> {
        self.headers.extend(headers);
        self.in_time(async {
            begin(self.response().await?.upgrade().await.map_err(|error| self.endpoint.broken(error))?).await
        })
        .await
    }

    async fn response(&self) -> Result<reqwest::Response> {
        let client = client_for(&self.url.parse()?).await.context("cannot set up TLS")?;
        let mut request = client.request(self.method.clone(), &self.url).headers(self.headers.clone());
        if self.method != Method::GET {
            // Some load balancers refuse a POST without a length.
            request = request.header(header::CONTENT_LENGTH, self.body.len()).body(self.body.clone());
        }
        match request.send().await.map_err(|error| self.endpoint.broken(error))? {
            response if response.status().as_u16() < 300 => Ok(response),
            response => Err(self.endpoint.refusal(response).await),
        }
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::time::timeout(self.limit, work).await.unwrap_or_else(|_| {
            let what = format!("did not answer within {:.1} s", self.limit.as_secs_f32());
            Err(self.endpoint.failure(FailureKind::Unanswered, what, None))
        })
    }
}
