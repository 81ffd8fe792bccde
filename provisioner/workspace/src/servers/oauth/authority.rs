//! Finds a server's authorization server, and renews a grant there.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::TryStreamExt;
use http::{Request, Response, Uri};
use napbox_shared::mcp::upstream::http::{HttpClient, is_loopback, origin};
use reqwest::Url;
use rmcp::transport::OAuthAddressPolicy;
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, AuthorizationMetadataResolution, CredentialStore, InMemoryCredentialStore,
    OAuthClientConfig, OAuthHttpClient, OAuthHttpClientFuture, OAuthHttpRequest,
};
use tokio::time::timeout;

use super::Account;
use super::file::Grant;
use super::issuer::is_same_issuer;
use crate::servers::host_http::HostHttp;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_RESPONSE_BYTES: usize = 1 << 20;

pub struct Authority {
    pub manager: AuthorizationManager,
    pub found: AuthorizationMetadataResolution,
    /// The store that `manager` loads credentials from and saves them to.
    pub credentials: InMemoryCredentialStore,
}

impl Account {
    /// If `issuer` is given, only that authorization server is accepted.
    pub(super) async fn find_authority(&self, challenge: Option<&str>, issuer: Option<&str>) -> Result<Authority> {
        match self.discover(challenge, issuer, false).await {
            // rmcp uses the first authorization server that is listed, and the expected one may come later.
            Err(error) if matches!(error.downcast_ref(), Some(AuthError::AuthorizationServerMismatch { .. })) => {
                self.discover(challenge, issuer, true).await.or(Err(error))
            }
            found => found,
        }
    }

    async fn discover(&self, challenge: Option<&str>, issuer: Option<&str>, hides_others: bool) -> Result<Authority> {
        let only_issuer = issuer.filter(|_| hides_others).map(String::from);
        let http = Arc::new(AuthorityHttp { resource: self.resource.clone(), only_issuer });
        let mut manager = AuthorizationManager::new_with_oauth_http_client(self.resource.clone(), http).await?;
        let credentials = InMemoryCredentialStore::new();
        manager.set_credential_store(credentials.clone());
        issuer.map_or(Ok(()), |issuer| manager.set_expected_issuer(issuer))?;
        let found = manager.resolve_metadata_from_challenge(challenge).await;
        let found = found.context("cannot find its authorization server")?;
        manager.set_metadata(found.metadata.clone());
        Ok(Authority { manager, found, credentials })
    }

    /// `None` if `grant` can never be renewed. An error may be transient.
    pub(super) async fn refresh(&self, grant: Grant) -> Result<Option<Grant>> {
        let Some(issuer) = grant.credentials.issuer.as_deref().filter(|_| grant.is_renewable()) else {
            return Ok(None);
        };
        let is_configured = self.is_for_configured_client(&grant);
        if is_configured && !self.own_issuer()?.is_some_and(|own| is_same_issuer(&own, issuer)) {
            return Ok(None);
        }
        let challenge = grant.challenge.as_deref();
        let authority = match self.find_authority(challenge, Some(issuer)).await {
            Err(error) => match error.downcast_ref() {
                Some(AuthError::AuthorizationServerMismatch { .. }) => return Ok(None),
                // A grant from a server without metadata has its token endpoint as issuer, and rmcp enforces that.
                Some(AuthError::AuthorizationServerMissingIssuer { .. }) => self.find_authority(challenge, None).await,
                _ => Err(error),
            },
            found => found,
        };
        let Authority { mut manager, found, credentials } = authority?;
        let mut client = OAuthClientConfig::new(&grant.credentials.client_id, self.resource.as_str());
        client.client_secret.clone_from(if is_configured { &self.client.client_secret } else { &grant.client_secret });
        manager.configure_client(client)?;
        credentials.save(grant.credentials.clone()).await?;
        match manager.refresh_token().await {
            Ok(_) => Ok(credentials.load().await?.map(|credentials| Grant { credentials, ..grant })),
            Err(AuthError::TokenRefreshRejected(_)) => Ok(None),
            Err(AuthError::TokenRefreshFailed(why)) if why.contains("invalid_client") => Ok(None),
            // The server has switched to another authorization server, which must not get this one's tokens.
            Err(AuthError::AuthorizationRequired) if found.source.is_discovered() => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}

/// Prevents SSRF: the MCP server chooses these addresses, and must not aim them at services that it cannot reach.
pub fn check_address(resource: &Url, address: &str) -> Result<()> {
    let url = Url::parse(address)?;
    let uri = address.parse::<Uri>()?;
    let is_local = is_loopback(&resource.as_str().parse()?);
    let is_near = (url.host() == resource.host() && resource.scheme() == "http") || (is_local && is_loopback(&uri));
    ensure!(
        url.scheme() == "https" || (url.scheme() == "http" && is_near),
        "its login leads to {}, which is not HTTPS",
        origin(&uri)
    );
    ensure!(
        OAuthAddressPolicy::new(resource).allowing_private_addresses().allows_url(&url)
            && (is_local || !is_loopback(&uri)),
        "its login leads to {}, which is no address for an authorization server",
        origin(&uri)
    );
    Ok(())
}

struct AuthorityHttp {
    resource: Url,
    /// If set, the metadata of any other issuer is reported as 404.
    only_issuer: Option<String>,
}

impl AuthorityHttp {
    async fn fetch(&self, request: Request<Vec<u8>>) -> Result<Response<Vec<u8>>> {
        check_address(&self.resource, &request.uri().to_string())?;
        let (mut head, mut pieces) = HostHttp.send(request.map(Bytes::from)).await?.into_parts();
        let mut body = Vec::new();
        // Discovery may request the server's own event stream, which never ends.
        let kind = head.headers.get(http::header::CONTENT_TYPE);
        if kind.is_none_or(|kind| !kind.as_bytes().starts_with(b"text/event-stream")) {
            while let Some(piece) = pieces.try_next().await? {
                body.extend(piece);
                ensure!(body.len() <= MAX_RESPONSE_BYTES, "the answer is over {MAX_RESPONSE_BYTES} bytes");
            }
        }
        if let Some(only) = &self.only_issuer
            && let Ok(document) = serde_json::from_slice::<serde_json::Value>(&body)
            && document["issuer"].as_str().is_some_and(|issuer| !is_same_issuer(issuer, only))
        {
            head.status = http::StatusCode::NOT_FOUND;
        }
        Ok(Response::from_parts(head, body))
    }
}

impl OAuthHttpClient for AuthorityHttp {
    fn execute(&self, request: OAuthHttpRequest) -> OAuthHttpClientFuture<'_> {
        Box::pin(async { Ok(timeout(REQUEST_TIMEOUT, self.fetch(request.request)).await??) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remote_server_cannot_lead_a_login_to_plain_http_or_to_this_host() {
        let allows = |resource, address| check_address(&Url::parse(resource).unwrap(), address).is_ok();
        assert!(allows("https://example.com/mcp", "https://login.example.org/token"));
        assert!(allows("http://localhost:1/mcp", "http://127.0.0.1:2/token"));
        for address in ["http://example.com/token", "https://localhost/", "https://127.0.0.1/", "file:///x"] {
            assert!(!allows("https://example.com/mcp", address), "{address}");
        }
    }
}
