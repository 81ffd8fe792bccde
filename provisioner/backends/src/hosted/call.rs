//! One request to an [`Endpoint`], with a timeout and retries.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, header};
use napbox_sandbox::http_client::client_for;
use napbox_shared::random_token;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::endpoint::{Endpoint, IsEnough, add_header};
use super::retry::{self, Backoff, FailureKind};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

pub struct Call<'a> {
    endpoint: &'a Endpoint,
    method: Method,
    url: String,
    headers: HeaderMap,
    body: Bytes,
    limit: Duration,
    is_repeatable: bool,
}

impl Endpoint {
    pub fn call(&self, method: Method, path: &str) -> Call<'_> {
        let url = format!("{}{path}", self.base);
        let limit = REQUEST_TIMEOUT.min(self.timeout / 4);
        let headers = self.headers.clone();
        Call { endpoint: self, method, url, headers, body: Bytes::new(), limit, is_repeatable: true }
    }
}

impl Call<'_> {
    pub fn query(mut self, name: &str, value: &str) -> Self {
        let separator = if self.url.contains('?') { '&' } else { '?' };
        self.url += &format!("{separator}{name}={}", utf8_percent_encode(value, QUERY));
        self
    }

    pub fn header(mut self, name: &str, value: &str) -> Result<Self> {
        add_header(&mut self.headers, name, value)?;
        Ok(self)
    }

    pub fn body(mut self, media_type: &str, body: impl Into<Bytes>) -> Self {
        self.headers.extend(HeaderValue::from_str(media_type).map(|value| (header::CONTENT_TYPE, value)));
        Self { body: body.into(), ..self }
    }

    pub fn json(self, body: &Value) -> Self {
        self.body("application/json", body.to_string())
    }

    /// A multipart body of files, each with its field name and media type.
    pub fn form(self, parts: &[(&str, &str, &[u8])]) -> Self {
        let boundary = random_token();
        let mut body = Vec::new();
        for (name, media_type, content) in parts {
            let disposition = format!("Content-Disposition: form-data; name=\"{name}\"; filename=\"{name}\"");
            let head = format!("--{boundary}\r\n{disposition}\r\nContent-Type: {media_type}\r\n\r\n");
            [head.as_bytes(), content, b"\r\n"].into_iter().for_each(|piece| body.extend_from_slice(piece));
        }
        body.extend(format!("--{boundary}--\r\n").bytes());
        self.body(&format!("multipart/form-data; boundary={boundary}"), body).slow()
    }

    /// A longer timeout, for requests that transfer an image, a snapshot or the gateway.
    pub fn slow(self) -> Self {
        Self { limit: self.endpoint.timeout.mul_f32(0.8), ..self }
    }

    /// For requests that are not idempotent.
    pub fn once(self) -> Self {
        Self { is_repeatable: false, ..self }
    }

    pub async fn send(self) -> Result<()> {
        self.read_until(&|_| false).await.map(drop)
    }

    /// Tries again after any failure, until the time is up.
    pub async fn succeeds_within(self, limit: Duration) -> bool {
        let trying = async {
            let mut backoff = Backoff::for_polling();
            while self.response().await.is_err() {
                backoff.pause().await;
            }
        };
        tokio::time::timeout(limit.min(self.limit), trying).await.is_ok()
    }

    pub async fn value(self) -> Result<Value> {
        Ok(self.tagged_value().await?.0)
    }

    /// The answer and its `ETag`.
    pub async fn tagged_value(self) -> Result<(Value, Option<String>)> {
        let (headers, body) = self.exchange(&|_| false).await?;
        let origin = &self.endpoint.origin;
        let value =
            serde_json::from_slice(&body).map_err(|_| anyhow!("{origin} did not answer in JSON; check `api_url`"));
        Ok((value?, headers.get(header::ETAG).and_then(|tag| tag.to_str().ok()).map(Into::into)))
    }

    /// Reads the response until it ends or `is_enough` accepts it.
    pub async fn read_until(self, is_enough: &IsEnough) -> Result<Vec<u8>> {
        Ok(self.exchange(is_enough).await?.1)
    }

    /// One attempt to upgrade to the protocol that `headers` ask for, and to run `begin` on the connection.
    pub async fn upgrade<T, F: Future<Output = Result<T>>>(
        mut self,
        headers: HeaderMap,
        begin: impl FnOnce(reqwest::Upgraded) -> F,
    ) -> Result<T> {
        self.headers.extend(headers);
        self.with_timeout(async {
            begin(self.response().await?.upgrade().await.map_err(|error| self.endpoint.transport_error(error))?).await
        })
        .await
    }

    async fn exchange(&self, is_enough: &IsEnough) -> Result<(HeaderMap, Vec<u8>)> {
        let attempt = || {
            self.with_timeout(async {
                let response = self.response().await?;
                Ok((response.headers().clone(), self.endpoint.read(response, is_enough).await?))
            })
        };
        retry::with_retries(self.is_repeatable, attempt).await
    }

    async fn response(&self) -> Result<reqwest::Response> {
        let client = client_for(&self.url.parse()?).await.context("cannot set up TLS")?;
        let mut request = client.request(self.method.clone(), &self.url).headers(self.headers.clone());
        if self.method != Method::GET {
            // Some load balancers refuse a POST without a length.
            request = request.header(header::CONTENT_LENGTH, self.body.len()).body(self.body.clone());
        }
        match request.send().await.map_err(|error| self.endpoint.transport_error(error))? {
            response if response.status().as_u16() < 300 => Ok(response),
            response => Err(self.endpoint.status_error(response).await),
        }
    }

    async fn with_timeout<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::time::timeout(self.limit, work).await.unwrap_or_else(|_| {
            let what = format!("did not answer within {:.1} s", self.limit.as_secs_f32());
            Err(self.endpoint.failure(FailureKind::Unanswered, what).into())
        })
    }
}
