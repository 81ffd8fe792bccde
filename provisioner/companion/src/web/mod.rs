//! The dashboard and the screens over HTTP. A stdio server starts a listener when its first screen needs one.

mod changes;
mod file;
mod pages;
mod review;
mod routes;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Error, Result};
use napbox_http::{Access, FindPeer, Routes, Scope, Server, rest};
use napbox_shared::random_token;
use napbox_shared::task;
use napbox_workspace::Provisioner;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::peers;
pub use crate::peers::shut_down_stand_ins;

/// For a server that has the dashboard.
pub const FIND_PEER: FindPeer = |provisioner, subject, only_reads| {
    Box::pin(async move { Ok(peers::find(&provisioner, subject, only_reads, routes_of).await?) })
};

/// Where a browser finds the screens. By state directory, since a program may have several provisioners.
static ORIGINS: Mutex<BTreeMap<PathBuf, String>> = Mutex::new(BTreeMap::new());

/// Gives the routes that `server` is to add, and a guard. While that is held, links to screens point to `server`.
pub fn register(server: &Server, provisioner: &Provisioner) -> (Routes, impl Send + use<>) {
    let config = provisioner.config();
    let mut origin = server.origin();
    if server.scope != Scope::Screens {
        origin = config.companion.public_url.clone().unwrap_or(origin);
    }
    ORIGINS.lock().insert(config.state_dir.clone(), origin);
    let routes = routes_of(server);
    (routes, scopeguard::guard(config.state_dir.clone(), |state_dir| drop(ORIGINS.lock().remove(&state_dir))))
}

pub(crate) fn routes_of(server: &Server) -> Routes {
    let mut routes = rest::router(routes::screen_routes()).merge(pages::screens());
    routes = routes.merge(rest::router(changes::screen_routes()));
    if server.scope != Scope::Screens {
        routes = routes.merge(rest::router(routes::routes())).merge(pages::dashboard());
        routes = [file::routes(), review::routes(), changes::routes()]
            .map(rest::router)
            .into_iter()
            .fold(routes, Routes::merge);
    }
    routes
}

pub(crate) async fn origin_of_screens(provisioner: &Provisioner) -> Result<String> {
    if let Some(origin) = ORIGINS.lock().get(&provisioner.config().state_dir) {
        return Ok(origin.clone());
    }
    // No route of this scope takes the token, and nobody is told it.
    let access = Access::Bearer { token: random_token(), is_generated: false };
    let server = Server::bind("127.0.0.1:0".parse().map_err(Error::msg)?, access).await?.only(Scope::Screens);
    let origin = server.origin();
    let (routes, registration) = register(&server, provisioner);
    let stopping = CancellationToken::new();
    let links = server.links(provisioner, &stopping);
    let serving = server.serve(provisioner.clone(), links, routes, stopping);
    task::spawn(async move {
        let _registration = registration;
        serving.await;
    });
    Ok(origin)
}
