//! Where a browser finds this process's screens. A process that serves no HTTP listens for them from the first on.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Error, Result};
use napbox_shared::names::random_token;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{Access, Scope, Server};
use crate::Provisioner;

/// By state directory, since a program may have several provisioners.
static ORIGINS: Mutex<BTreeMap<PathBuf, String>> = Mutex::new(BTreeMap::new());

/// Says where a server listens, for as long as it is held.
pub struct Listed(PathBuf);

impl Listed {
    pub fn new(provisioner: &Provisioner, origin: String) -> Self {
        let state_dir = provisioner.config().state_dir.clone();
        ORIGINS.lock().insert(state_dir.clone(), origin);
        Self(state_dir)
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        ORIGINS.lock().remove(&self.0);
    }
}

pub async fn origin_of_screens(provisioner: &Provisioner) -> Result<String> {
    if let Some(origin) = ORIGINS.lock().get(&provisioner.config().state_dir) {
        return Ok(origin.clone());
    }
    // No route of this scope takes the token, and nobody is told it.
    let access = Access::Bearer { token: random_token(), is_generated: false };
    let server = Server::bind("127.0.0.1:0".parse().map_err(Error::msg)?, access).await?.only(Scope::Screens);
    let origin = server.origin();
    tokio::spawn(server.serve(provisioner.clone(), CancellationToken::new()));
    Ok(origin)
}
