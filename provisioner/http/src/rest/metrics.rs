//! For probes and scrapers.

use axum::response::{IntoResponse, Response};
use http::header::CONTENT_TYPE;
use napbox_base::{Error, ErrorKind};
use schemars::JsonSchema;
use serde::Serialize;

use super::openapi::Operation;
use super::output::{Output, Reply, reply};
use super::route::{Answer, Call};

/// The server is up.
#[derive(Serialize, JsonSchema)]
pub struct Health {
    /// Always `ok`.
    status: &'static str,
}

pub async fn get_health(call: Call, (): ()) -> Reply<Health> {
    // Only a restart fixes this. The cause is withheld: it has a host path, and this route needs no token.
    if call.app.provisioner.store().check_present().is_err() {
        let why = "the state directory was deleted or replaced; restart napbox";
        return Err(ErrorKind::Unavailable.error(why).into());
    }
    reply(Health { status: "ok" })
}

pub async fn get_readiness(call: Call, (): ()) -> Reply<Health> {
    call.app.provisioner.host().readiness.check().await.map_err(|why| ErrorKind::Unavailable.error(why))?;
    reply(Health { status: "ok" })
}

pub struct Metrics(String);

impl Output for Metrics {
    fn describe(operation: &mut Operation<'_>) {
        operation.gives_bytes("text/plain");
    }
}

impl IntoResponse for Metrics {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], self.0).into_response()
    }
}

pub async fn get_metrics(call: Call, (): ()) -> Answer<Metrics> {
    Ok(Metrics(call.app.provisioner.metrics().await.map_err(Error::from)?))
}
