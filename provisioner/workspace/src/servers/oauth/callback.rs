//! Receives the authorization server's answer: from the browser, or pasted where the browser is on another machine.

use std::io::{self, BufRead, Write};
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use axum::Router;
use axum::routing::get;
use http::{StatusCode, Uri};
use napbox_shared::task;
use reqwest::Url;
use rmcp::transport::auth::AuthorizationCallback;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

const PATH: &str = "/callback";
const USER_TIMEOUT: Duration = Duration::from_secs(600);
/// How long the browser has to fetch its last page.
const PAGE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Callback {
    pub url: String,
    listener: TcpListener,
}

impl Callback {
    pub async fn listen(port: Option<u16>) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port.unwrap_or(0)))
            .await
            .context("cannot listen for the browser's return; free the port, or change `oauth.callback_port`")?;
        let bound = listener.local_addr()?.port();
        let url = if port.is_some() { Self::url_at(bound) } else { format!("http://127.0.0.1:{bound}{PATH}") };
        Ok(Self { url, listener })
    }

    /// A client with a fixed port is also registered for other tools, whose redirect URIs use `localhost`.
    pub fn url_at(port: u16) -> String {
        format!("http://localhost:{port}{PATH}")
    }

    /// Waits for the callback that has the `state` of `request`. Other callbacks are rejected, and the wait goes on.
    pub async fn answer_to(self, request: &str) -> Result<AuthorizationCallback> {
        let (answers, mut answered) = mpsc::channel(1);
        let state = parameter(&Url::parse(request)?, "state");
        let offer = move |address: &str| {
            let url = Url::parse(address.trim()).ok().filter(|url| parameter(url, "state") == state);
            url.map(|url| answers.try_send(url).ok()).is_some()
        };
        let offer_pasted = offer.clone();
        // A thread of its own, since a read of the standard input cannot be interrupted.
        std::thread::spawn(move || {
            let lines = io::stdin().lock().lines().map_while(Result::ok);
            for line in lines.filter(|line| !line.trim().is_empty()) {
                if !offer_pasted(&line) {
                    writeln!(io::stderr(), "That is not the answer to this login; paste the whole address.").ok();
                }
            }
        });
        let page = async move |uri: Uri| match offer(&format!("http://localhost{uri}")) {
            true => (StatusCode::OK, "napbox has the answer. You can close this page."),
            false => (StatusCode::BAD_REQUEST, "This is not the answer to napbox's login."),
        };
        let done = CancellationToken::new();
        let serving = axum::serve(self.listener, Router::new().route(PATH, get(page)))
            .with_graceful_shutdown(done.clone().cancelled_owned());
        let serving = AbortOnDropHandle::new(task::spawn(serving.into_future()));

        let answer = timeout(USER_TIMEOUT, answered.recv()).await.ok().flatten();
        let answer = answer.with_context(|| format!("no answer came within {USER_TIMEOUT:?}"))?;
        done.cancel();
        timeout(PAGE_TIMEOUT, serving).await.ok();
        if let Some(error) = parameter(&answer, "error") {
            let description = parameter(&answer, "error_description").unwrap_or_default();
            bail!("the authorization server refused: {}", format!("{error} {description}").trim().escape_debug());
        }
        Ok(AuthorizationCallback::from_redirect_url(answer.as_str())?)
    }
}

fn parameter(url: &Url, name: &str) -> Option<String> {
    url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}
