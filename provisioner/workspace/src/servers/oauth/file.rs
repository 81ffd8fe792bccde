//! One server's login, in a file of the state directory that is named after the server's URL.
//!
//! The file is read for each request, so that a login or logout in another process takes effect immediately.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow, ensure};
use napbox_base::locks::{Lock, Mode};
use napbox_base::{read_if_present, remove_if_present, replace_file, since_epoch};
use napbox_shared::mcp::RawObject;
use napbox_shared::sha256_hex;
use rmcp::transport::auth::StoredCredentials;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

const FORMAT: u32 = 1;
const LOCK_TIMEOUT: Duration = Duration::from_secs(60);
/// A token is renewed this long before it expires, or halfway through its lifetime if that comes later.
const RENEWAL_MARGIN: Duration = Duration::from_secs(60);

/// This is a stored format.
#[derive(Default, Serialize, Deserialize)]
pub struct Login {
    /// `None` while the server wants a login and has none.
    pub grant: Option<Grant>,
    /// Scopes that a call lacked, which the next login asks for.
    pub wanted_scopes: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Grant {
    pub credentials: StoredCredentials,
    /// The secret from dynamic client registration. A configured secret is not copied here.
    pub client_secret: Option<String>,
    /// The server's `WWW-Authenticate`, which leads to its authorization server.
    pub challenge: Option<String>,
}

impl Grant {
    fn field<T: serde::de::DeserializeOwned>(&self, name: &str) -> Option<T> {
        RawObject::of(&self.credentials.token_response).get(name)
    }

    pub fn access_token(&self) -> String {
        self.field("access_token").unwrap_or_default()
    }

    pub fn is_renewable(&self) -> bool {
        self.field::<String>("refresh_token").is_some()
    }

    pub fn expires_soon(&self) -> bool {
        let (Some(received), Some(life)) = (self.credentials.token_received_at, self.field("expires_in")) else {
            return false;
        };
        let received = Duration::from_secs(received);
        let life = Duration::from_secs(life);
        since_epoch(SystemTime::now()).saturating_sub(received) >= life - RENEWAL_MARGIN.min(life / 2)
    }
}

#[derive(Clone)]
pub struct LoginFile {
    folder: PathBuf,
    path: PathBuf,
}

/// The lock on a login. A refresh token may be single-use, so only the lock's holder may use it.
pub struct Locked<'f> {
    file: &'f LoginFile,
    _lock: Lock,
}

impl LoginFile {
    pub fn new(state_dir: &Path, url: &str) -> Self {
        let folder = state_dir.join("logins");
        Self { path: folder.join(format!("{}.json", sha256_hex(url))), folder }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// A damaged file is treated as no login, so that logging in fixes it.
    pub fn read(&self) -> Result<Option<Login>> {
        let Some(json) = read_if_present(&self.path)? else { return Ok(None) };
        let stored: RawObject = serde_json::from_slice(&json).unwrap_or_default();
        ensure!(
            stored.get("format").unwrap_or(FORMAT) <= FORMAT,
            "its login was stored by a newer napbox; upgrade, or log out and in again"
        );
        Ok(stored.raw("login").and_then(|login| serde_json::from_str(login.get()).ok()))
    }

    pub fn grant(&self) -> Result<Option<Grant>> {
        Ok(self.read()?.and_then(|login| login.grant))
    }

    pub async fn lock(&self) -> Result<Locked<'_>> {
        let name = self.path.with_extension("lock").file_name().unwrap_or_default().display().to_string();
        let lock = timeout(LOCK_TIMEOUT, Lock::take(&self.folder, &name, Mode::Exclusive)).await;
        let lock = lock.map_err(|_| anyhow!("its login has been in renewal for {LOCK_TIMEOUT:?}; try again"))?;
        Ok(Locked { file: self, _lock: lock? })
    }
}

impl Locked<'_> {
    pub fn write(&self, login: &Login) -> Result<()> {
        let stored = RawObject::default().with("format", &FORMAT).with("login", login);
        replace_file(&self.file.path, &serde_json::to_vec(&stored)?)
    }

    pub fn remove(&self) -> Result<()> {
        remove_if_present(&self.file.path)
    }
}
