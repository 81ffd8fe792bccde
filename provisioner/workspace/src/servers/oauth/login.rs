//! The authorization code flow, up to the stored grant.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode};
use indexmap::IndexSet;
use napbox_shared::mcp::HttpProtocol;
use napbox_shared::mcp::upstream::http::Target;
use rmcp::transport::auth::{AuthError, CredentialStore, OAuthClientConfig};
use serde_json::json;
use tokio::time::timeout;

use super::Account;
use super::authority::{Authority, check_address};
use super::bearer::challenge_of;
use super::callback::Callback;
use super::file::{Grant, Login};
use crate::servers::host_http::HostHttp;

const KNOCK_TIMEOUT: Duration = Duration::from_secs(30);
/// Without this scope, many authorization servers issue no refresh token.
const OFFLINE_ACCESS: &str = "offline_access";
const TAKES_DOCUMENTS: &str = "client_id_metadata_document_supported";
const SUGGESTED_PORT: u16 = 8976;

impl Account {
    /// `send_user` gets the address at which the user consents, and a warning to show first if there is one.
    pub async fn log_in(&self, send_user: impl FnOnce(&str, Option<String>) -> Result<()>) -> Result<()> {
        let (status, challenge) = self.probe().await?;
        let pinned = if self.has_metadata_document() { None } else { self.own_issuer()? };
        let own_issuer = pinned.or_else(|| self.client.issuer.clone());
        let authority = self.find_authority(challenge.as_deref(), own_issuer.as_deref()).await;
        let mut authority = authority.map_err(|error| explain_other_issuer(error, own_issuer.as_deref()))?;
        if status != StatusCode::UNAUTHORIZED && !authority.found.source.is_discovered() {
            bail!("it does not ask for a login (it answered {status}), and names no authorization server");
        }
        check_address(&self.resource, &authority.found.metadata.authorization_endpoint)?;
        let metadata = &authority.found.metadata;
        // rmcp accepts a server that does not advertise PKCE, which MCP forbids.
        ensure!(
            metadata.code_challenge_methods_supported.iter().flatten().any(|method| method == "S256"),
            "its authorization server does not list S256 in `code_challenge_methods_supported`, so a stolen code \
             could be used; ask its operator to publish that, or give the server a token in `headers`"
        );
        let warning = (own_issuer.is_none() && self.client.client_secret.is_some()).then(|| {
            format!(
                "The client secret will be sent to {:?}. Go on only if you registered the client there.",
                metadata.token_endpoint
            )
        });
        let callback = Callback::listen(self.client.callback_port).await?;
        let scopes = self.scopes(&authority);
        let scopes: Vec<&str> = scopes.iter().map(String::as_str).collect();
        let client_secret = self.introduce_client(&mut authority, &callback.url, &scopes).await?;

        let Authority { manager, credentials, .. } = authority;
        let address = manager.get_authorization_url(&scopes).await?;
        send_user(&address, warning)?;
        let answer = callback.answer_to(&address).await?;
        let issuer = answer.issuer.as_deref();
        manager.exchange_code_for_token_with_issuer(&answer.code, &answer.csrf_token, issuer).await?;
        let credentials = credentials.load().await?.context("no token was issued")?;
        let locked = self.file.lock().await?;
        credentials.issuer.as_deref().map_or(Ok(()), |issuer| self.record_issuer(issuer))?;
        let grant = Some(Grant { credentials, client_secret, challenge });
        locked.write(&Login { grant, ..Login::default() })
    }

    /// Whether the client's id is the address of its metadata document, which holds at every authorization server.
    fn has_metadata_document(&self) -> bool {
        self.client.client_secret.is_none()
            && self.client.client_id.as_ref().is_some_and(|id| id.starts_with("https://"))
    }

    /// Sends a harmless request without a token, to get the server's `WWW-Authenticate` challenge.
    async fn probe(&self) -> Result<(StatusCode, Option<String>)> {
        let target = Target::new(&self.endpoint, Arc::new(HostHttp)).map_err(anyhow::Error::msg)?;
        let (method, body) = match self.endpoint.protocol {
            HttpProtocol::Streamable => (Method::POST, r#"{"jsonrpc":"2.0","id":0,"method":"ping"}"#),
            HttpProtocol::Sse => (Method::GET, ""),
        };
        let knocking = target.send(method, HeaderMap::new(), Bytes::from(body));
        let response = timeout(KNOCK_TIMEOUT, knocking).await.context("it does not answer")??;
        Ok((response.status(), challenge_of(&response)))
    }

    /// The configured scopes or else those that the server advertises, plus any that an earlier call lacked.
    fn scopes(&self, authority: &Authority) -> IndexSet<String> {
        let mut scopes: IndexSet<_> = self.client.scopes.iter().cloned().collect();
        let Login { grant, wanted_scopes } = self.file.read().ok().flatten().unwrap_or_default();
        if scopes.is_empty() {
            scopes.extend(authority.manager.select_scopes(None, &[]));
            if !wanted_scopes.is_empty() {
                scopes.extend(grant.into_iter().flat_map(|grant| grant.credentials.granted_scopes));
            }
        }
        scopes.extend(wanted_scopes);
        let mut supported = authority.found.metadata.scopes_supported.iter().flatten();
        if !scopes.is_empty() && supported.any(|scope| scope == OFFLINE_ACCESS) {
            scopes.insert(OFFLINE_ACCESS.into());
        }
        scopes
    }

    /// Uses the configured client or registers one dynamically. Returns the secret from a registration.
    async fn introduce_client(
        &self,
        authority: &mut Authority,
        redirect_url: &str,
        scopes: &[&str],
    ) -> Result<Option<String>> {
        if let Some(id) = &self.client.client_id {
            let mut client = OAuthClientConfig::new(id, redirect_url);
            client.client_secret.clone_from(&self.client.client_secret);
            authority.manager.configure_client(client)?;
            return Ok(None);
        }
        let takes_documents = authority.found.metadata.additional_fields.get(TAKES_DOCUMENTS) == Some(&true.into());
        let registered = authority.manager.register_client("napbox", redirect_url, scopes).await;
        let registered = registered.with_context(|| match takes_documents {
            true => document_advice(self.client.callback_port.unwrap_or(SUGGESTED_PORT)),
            false => {
                "napbox cannot register itself; register a client there, and give the server its `oauth.client_id`"
                    .into()
            }
        })?;
        Ok(registered.client_secret)
    }
}

/// The authorization server fetches the document, so napbox cannot serve it from the user's machine.
fn document_advice(port: u16) -> String {
    let document = json!({
        "client_id": "URL",
        "client_name": "napbox",
        "redirect_uris": [Callback::url_at(port)],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
    });
    format!(
        "napbox cannot register itself, but its authorization server takes a client ID metadata document. Publish \
         {document} at an https URL with a path, and give the server that URL as `oauth.client_id`, with \
         `oauth.callback_port = {port}`"
    )
}

fn explain_other_issuer(error: anyhow::Error, own: Option<&str>) -> anyhow::Error {
    match (error.downcast_ref(), own) {
        (
            Some(AuthError::AuthorizationServerMismatch { .. } | AuthError::AuthorizationServerMissingIssuer { .. }),
            Some(own),
        ) => error.context(format!(
            "its client belongs to the issuer {own:?}, and the server does not lead there; if you have registered \
             the client with another, name that in the server's `oauth.issuer`"
        )),
        _ => error,
    }
}
