//! The server's own bearer token.

use std::env;

use anyhow::{Result, ensure};
use napbox_config::{BackendKind, Config, Network, SetupNetwork};
use napbox_shared::random_token;

use crate::address::{Address, is_loopback};

/// Who may use the server.
pub enum Access {
    Anyone,
    Bearer { token: String, is_generated: bool },
}

impl Access {
    /// Requires `NAPBOX_TOKEN`, or a generated token if that is unset.
    pub fn by_token() -> Result<Self> {
        let given = env::var_os("NAPBOX_TOKEN").unwrap_or_default();
        let given = given.to_string_lossy();
        let given = given.trim_start_matches('\u{feff}').trim();
        ensure!(
            given.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' '),
            "NAPBOX_TOKEN has a character that no HTTP header can carry; use printable ASCII"
        );
        let is_generated = given.is_empty();
        let token = if is_generated { random_token() } else { given.to_owned() };
        Ok(Self::Bearer { token, is_generated })
    }

    /// Admits every local program. Fails if code in a sandbox could reach the server too.
    pub fn without_token(address: &Address, config: &Config) -> Result<Self> {
        let sandbox = &config.sandbox;
        ensure!(
            is_loopback(&address.host),
            "--no-auth is for a loopback address only, and {} is none; \
             listen on 127.0.0.1, or drop --no-auth and set NAPBOX_TOKEN",
            address.host
        );
        let refusal = |setting| {
            format!(
                "--no-auth cannot go with {setting}, since code in the sandbox could then use \
                 this server; drop --no-auth and set NAPBOX_TOKEN"
            )
        };
        ensure!(sandbox.network == Network::None, refusal("an open network"));
        ensure!(!sandbox.allow_hosts.reaches_loopback(address.port), refusal("this loopback port in `allow_hosts`"));
        ensure!(
            sandbox.confine_local || sandbox.backend.is_some_and(|backend| backend != BackendKind::Local),
            refusal("`confine = false`")
        );
        ensure!(config.setup.network != SetupNetwork::AlwaysOpen, refusal("`setup_network = \"always-open\"`"));
        if let Some(workbench) = &config.workbench {
            let is_closed = [workbench.network, workbench.install_network] == [Network::None; 2];
            ensure!(is_closed, refusal("an open network in the workbench"));
            ensure!(
                !workbench.install_hosts.reaches_loopback(address.port),
                refusal("this loopback port in `install_hosts`")
            );
        }
        Ok(Self::Anyone)
    }
}
