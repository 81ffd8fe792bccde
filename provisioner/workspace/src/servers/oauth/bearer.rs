//! Puts the access token on a server's requests, and renews it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use bytes::Bytes;
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http::{HeaderValue, Request, Response, StatusCode};
use napbox_shared::mcp::upstream::Ending;
use napbox_shared::mcp::upstream::http::{Body, HttpClient, HttpError};
use napbox_shared::task;
use rmcp::transport::auth::WWWAuthenticateParams;

use super::Account;
use super::file::Grant;
use crate::servers::host_http::HostHttp;

/// How often to check whether the user has logged in to a server that needs it.
const LOGIN_POLL: Duration = Duration::from_secs(1);
const MAX_WANTED_SCOPES: usize = 100;

pub struct Bearer(pub Arc<Account>);

#[async_trait]
impl HttpClient for Bearer {
    async fn send(&self, request: Request<Bytes>) -> Result<Response<Body>, HttpError> {
        let account = &self.0;
        let login = account.file.read().map_err(unusable)?;
        let is_marked = login.as_ref().is_some_and(|login| login.grant.is_none());
        let mut grant = login.and_then(|login| login.grant);
        if let Some(old) = grant.as_ref().filter(|grant| grant.expires_soon() && grant.is_renewable()) {
            // Ignore a failed renewal: the old token may still be valid, and the 401 below handles it if not.
            grant = self.renew(old.access_token()).await.unwrap_or(grant);
        }
        let mut response = send_with(&request, grant.as_ref()).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            let refused = grant.as_ref().map(Grant::access_token).unwrap_or_default();
            // Without a challenge, the server is rejecting the configured headers, not asking for a login.
            if grant.is_none() && challenge_of(&response).is_none() && !account.endpoint.headers.is_empty() {
                return Ok(response);
            }
            grant = self.renew(refused).await.map_err(unusable)?;
            if grant.is_some() {
                response = send_with(&request, grant.as_ref()).await?;
            }
        }
        match response.status() {
            StatusCode::UNAUTHORIZED => {
                account.discard(grant).await.map_err(unusable)?;
                let ending = Ending { needs_login: true, ..Ending::because(account.login_advice()) };
                Err(HttpError::Unusable(ending))
            }
            StatusCode::FORBIDDEN => account.note_missing_scopes(challenge_of(&response)).await.map(|()| response),
            status => {
                if status.is_success() && is_marked {
                    account.clear_needs_login().await.ok();
                }
                Ok(response)
            }
        }
    }

    async fn logged_in(&self) {
        loop {
            tokio::time::sleep(LOGIN_POLL).await;
            if matches!(self.0.file.grant(), Ok(Some(_))) {
                return;
            }
        }
    }
}

impl Bearer {
    /// Finishes even if the caller is cancelled, since a new refresh token that is not stored is lost for good.
    async fn renew(&self, stale_token: String) -> Result<Option<Grant>> {
        let account = self.0.clone();
        let renewal = task::spawn(async move { account.renew(&stale_token).await });
        renewal
            .await?
            .with_context(|| format!("its login cannot be renewed now (if this lasts, run `{}`)", self.0.login_command))
    }
}

impl Account {
    async fn renew(&self, stale_token: &str) -> Result<Option<Grant>> {
        let locked = self.file.lock().await?;
        let mut login = self.file.read()?.unwrap_or_default();
        // If the token differs, another call or process has already renewed it.
        if let Some(stale) = login.grant.take_if(|grant| grant.access_token() == stale_token) {
            self.pin_issuer()?;
            login.grant = self.refresh(stale).await?;
            locked.write(&login)?;
        }
        Ok(login.grant)
    }

    /// Records that the server needs a login, unless a newer grant has replaced `refused`.
    async fn discard(&self, refused: Option<Grant>) -> Result<()> {
        let locked = self.file.lock().await?;
        let mut login = self.file.read()?.unwrap_or_default();
        self.pin_issuer()?;
        let refused = refused.as_ref().map(Grant::access_token);
        login.grant.take_if(|grant| Some(grant.access_token()) == refused);
        locked.write(&login)
    }

    /// Clears the "needs login" mark, after the server has accepted a request without a token.
    async fn clear_needs_login(&self) -> Result<()> {
        let locked = self.file.lock().await?;
        if self.file.grant()?.is_none() { locked.remove() } else { Ok(()) }
    }

    async fn note_missing_scopes(&self, challenge: Option<String>) -> Result<(), HttpError> {
        let challenge = WWWAuthenticateParams::parse(&challenge.unwrap_or_default(), &self.resource);
        if !challenge.is_insufficient_scope() {
            return Ok(());
        }
        let scopes = challenge.scope.unwrap_or_default();
        let locked = self.file.lock().await.map_err(unusable)?;
        let mut login = self.file.read().map_err(unusable)?.unwrap_or_default();
        for scope in scopes.split_whitespace().map(String::from) {
            if login.wanted_scopes.len() < MAX_WANTED_SCOPES && !login.wanted_scopes.contains(&scope) {
                login.wanted_scopes.push(scope);
            }
        }
        locked.write(&login).map_err(unusable)?;
        Err(HttpError::Denied(format!("this takes the scope {scopes:?}, for which {}", self.login_advice())))
    }
}

/// The response's challenge for a bearer token.
pub fn challenge_of(response: &Response<Body>) -> Option<String> {
    let challenges = response.headers().get_all(WWW_AUTHENTICATE).iter();
    let mut challenges = challenges.filter_map(|challenge| challenge.to_str().ok());
    challenges.find(|challenge| challenge.to_ascii_lowercase().contains("bearer")).map(Into::into)
}

async fn send_with(request: &Request<Bytes>, grant: Option<&Grant>) -> Result<Response<Body>, HttpError> {
    let mut request = request.clone();
    let value = grant.map(|grant| HeaderValue::try_from(format!("Bearer {}", grant.access_token())));
    if let Some(Ok(mut value)) = value {
        value.set_sensitive(true);
        request.headers_mut().insert(AUTHORIZATION, value);
    }
    HostHttp.send(request).await
}

fn unusable(error: anyhow::Error) -> HttpError {
    HttpError::Unusable(Ending::because(format!("{error:#}")))
}
