//! The listener at which dashboards reach one workspace's process. Its token is on its card alone.

use anyhow::{Error, Result};
use napbox_http::{Access, Peer, Routes, Scope, Server};
use napbox_shared::{random_token, task};
use napbox_workspace::Workspace;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::card::OwnCard;

/// Gives the dashboard's routes.
pub type RoutesOf = fn(&Server) -> Routes;

/// Dropping it closes it.
pub struct Door {
    pub peer: Peer,
    pub card: OwnCard,
    _closing: DropGuard,
}

impl Door {
    pub async fn open(workspace: &Workspace, routes_of: RoutesOf, since_ms: i64) -> Result<Self> {
        let token = random_token();
        let access = Access::Bearer { token: token.clone(), is_generated: false };
        let server = Server::bind("127.0.0.1:0".parse().map_err(Error::msg)?, access).await?.only(Scope::Dashboard);
        let peer = Peer { address: server.address(), token };
        let card = OwnCard::put_out(workspace, peer.clone(), since_ms).await?;
        let stopping = CancellationToken::new();
        let (links, routes) = (server.links(&workspace.provisioner, &stopping), routes_of(&server));
        task::spawn(server.serve(workspace.provisioner.clone(), links, routes, stopping.clone()));
        Ok(Self { peer, card, _closing: stopping.drop_guard() })
    }
}
