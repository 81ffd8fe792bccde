//! One of a vendor's URLs with its credentials, and the error messages for it.

use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use napbox_base::first_chars;
use napbox_sandbox::http_client::root_cause;
use napbox_shared::mcp::upstream::http::{is_loopback, origin};
use serde_json::Value;

use super::retry::{self, Failure, FailureKind};
use super::vendor::Params;

const MAX_ANSWER_BYTES: usize = 8 << 20;
const MAX_QUOTED_CHARS: usize = 600;

#[derive(Clone)]
pub struct Endpoint {
    vendor: &'static str,
    /// Without a slash at its end.
    pub(super) base: String,
    /// For messages. The rest of the URL may hold a token.
    pub origin: String,
    pub(super) headers: HeaderMap,
    /// The timeout of a whole start. Each request gets only a share, so that its own error is the one reported.
    pub(super) timeout: Duration,
}

impl Endpoint {
    pub fn new(params: &Params, base: &str) -> Result<Self> {
        let vendor = params.kind.name();
        let base = base.trim_end_matches('/').to_owned();
        let url = base.parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
        let url =
            url.with_context(|| format!("an address of {vendor} is no http or https URL; check [sandbox.{vendor}]"))?;
        Ok(Self { vendor, base, origin: origin(&url), headers: HeaderMap::new(), timeout: params.options.timeout })
    }

    pub fn is_tls(&self) -> bool {
        self.origin.starts_with("https:")
    }

    pub fn is_loopback(&self) -> bool {
        self.origin.parse().is_ok_and(|url| is_loopback(&url))
    }

    pub fn header(mut self, name: &str, value: &str) -> Result<Self> {
        add_header(&mut self.headers, name, value)?;
        Ok(self)
    }

    /// A header whose value no message shows.
    pub fn secret(self, name: &str, value: Option<&str>) -> Result<Self> {
        let Some(value) = value else { return Ok(self) };
        let mut endpoint = self.header(name, value)?;
        endpoint.headers.get_mut(name).into_iter().for_each(|value| value.set_sensitive(true));
        Ok(endpoint)
    }

    pub(super) fn failure(&self, kind: FailureKind, what: String) -> Failure {
        let mut message = format!("{} at {} {what}", self.vendor, self.origin);
        let secrets = self.headers.values().filter(|value| value.is_sensitive());
        for secret in secrets.filter_map(|value| value.to_str().ok()?.rsplit(' ').next()).filter(|it| it.len() >= 8) {
            message = message.replace(secret, "[hidden]");
        }
        Failure { kind, message, code: None, retry_after: None }
    }

    pub(super) fn transport_error(&self, error: reqwest::Error) -> Error {
        let error = error.without_url();
        let cause = root_cause(&error);
        match error.is_connect() {
            true => self.failure(FailureKind::Unreachable, format!("cannot be reached: {cause}")).into(),
            false => self.failure(FailureKind::Unanswered, format!("broke off its answer: {cause}")).into(),
        }
    }

    pub(super) async fn status_error(&self, response: reqwest::Response) -> Error {
        let status = response.status();
        let retry_after = retry::retry_after(response.headers());
        let body = self.read(response, &|_| false).await.unwrap_or_default();
        let parsed: Value = serde_json::from_slice(&body).unwrap_or_default();
        let retry_after = retry_after.or(parsed["retry_after_seconds"].as_u64().map(Duration::from_secs));
        let code = parsed["error_code"].as_str().or(parsed["code"].as_str()).map(Into::into);
        let message = parsed["message"].as_str().map_or_else(|| String::from_utf8_lossy(&body), Into::into);
        let message = first_chars(message.trim().trim_end_matches('.'), MAX_QUOTED_CHARS);
        let advice = match (status.as_u16(), retry_after) {
            (401, _) => {
                format!(". It refused the key; check `api_key` under [sandbox.{}], or its variable", self.vendor)
            }
            (402 | 403, _) => ". Check the key's rights, and the account's quota and balance".into(),
            (429, Some(wait)) => format!(". A quota or rate limit is used up; try again in {} s", wait.as_secs()),
            (429, None) => ". A quota or rate limit is used up; end other sandboxes, or have it raised".into(),
            _ => String::new(),
        };
        let what = format!("answered {status}: {message}{advice}");
        Failure { code, retry_after, ..self.failure(FailureKind::Status(status.as_u16()), what) }.into()
    }

    pub(super) async fn read(&self, mut response: reqwest::Response, is_enough: &IsEnough) -> Result<Vec<u8>> {
        let mut body = Vec::new();
        while !is_enough(&body)
            && let Some(chunk) = response.chunk().await.map_err(|error| self.transport_error(error))?
        {
            body.extend(chunk);
            ensure!(body.len() <= MAX_ANSWER_BYTES, "{} sent more than {} MiB", self.origin, MAX_ANSWER_BYTES >> 20);
        }
        Ok(body)
    }
}

pub(super) fn add_header(headers: &mut HeaderMap, name: &str, value: &str) -> Result<()> {
    let value = HeaderValue::from_str(value).ok();
    let value = value.with_context(|| format!("what is to be sent as {name} has a character that no header can"))?;
    headers.insert(HeaderName::try_from(name)?, value);
    Ok(())
}

pub(super) type IsEnough = dyn Fn(&[u8]) -> bool + Sync;
