//! The server's own bearer token.

use std::env;

use anyhow::{Result, anyhow, ensure};
use napbox_config::Config;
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
        ensure!(
            is_loopback(&address.host),
            "--no-auth is for a loopback address only, and {} is none; \
             listen on 127.0.0.1, or drop --no-auth and set NAPBOX_TOKEN",
            address.host
        );
        config.keeps_sandbox_from(address.port).map_err(|setting| {
            anyhow!(
                "--no-auth cannot go with {setting}, since code in the sandbox could then use this server; drop \
                 --no-auth and set NAPBOX_TOKEN"
            )
        })?;
        Ok(Self::Anyone)
    }
}
