//! Which authorization server a configured client belongs to.
//!
//! An MCP server can name any issuer, so the first one that accepts the client is pinned, and no other gets the client
//! secret. The pin outlives the login, because a server can invalidate a login at any time.

use std::path::PathBuf;

use anyhow::{Context, Result};
use napbox_base::{read_if_present, replace_file};
use napbox_shared::sha256_hex;
use serde::{Deserialize, Serialize};

use super::Account;
use super::file::Grant;

const FORMAT: u32 = 1;

/// This is a stored format.
#[derive(Serialize, Deserialize)]
struct Record {
    format: u32,
    issuer: String,
}

impl Account {
    /// `None` without a configured client, and before its first login unless `oauth.issuer` is set.
    pub(super) fn own_issuer(&self) -> Result<Option<String>> {
        if self.client.client_id.is_some() && self.client.issuer.is_some() {
            return Ok(self.client.issuer.clone());
        }
        for path in self.issuer_records() {
            let Some(json) = read_if_present(&path)? else { continue };
            let record = serde_json::from_slice(&json).ok().filter(|record: &Record| record.format <= FORMAT);
            let record = record.with_context(|| {
                format!("{} is damaged or from a newer napbox; set the server's `oauth.issuer`", path.display())
            })?;
            return Ok(Some(record.issuer));
        }
        Ok(self.stored_issuer())
    }

    /// Whether `grant` was issued to the configured client, and not to one that napbox registered or had earlier.
    pub(super) fn is_for_configured_client(&self, grant: &Grant) -> bool {
        grant.client_secret.is_none() && self.client.client_id.as_ref() == Some(&grant.credentials.client_id)
    }

    /// Pins the issuer after a successful login. The caller holds the lock.
    pub(super) fn record_issuer(&self, issuer: &str) -> Result<()> {
        self.issuer_records().into_iter().try_for_each(|path| write(path, issuer))
    }

    /// Pins the stored grant's issuer if it is not pinned yet. Call this under the lock before dropping a grant.
    pub(super) fn pin_issuer(&self) -> Result<()> {
        let Some(issuer) = self.stored_issuer() else { return Ok(()) };
        self.issuer_records().into_iter().filter(|path| !path.exists()).try_for_each(|path| write(path, &issuer))
    }

    fn stored_issuer(&self) -> Option<String> {
        self.file.grant().ok()?.filter(|grant| self.is_for_configured_client(grant))?.credentials.issuer
    }

    /// Two records: one keyed by the secret, to survive a new URL, and one by URL and client id, for a new secret.
    fn issuer_records(&self) -> Vec<PathBuf> {
        let Some(id) = &self.client.client_id else { return Vec::new() };
        let by_secret = self.client.client_secret.iter().map(|secret| format!("secret\n{secret}"));
        let keys = by_secret.chain([format!("client\n{}\n{id}", self.resource)]);
        keys.map(|key| self.file.folder().join(format!("{}.issuer", sha256_hex(&key)))).collect()
    }
}

/// Compares issuers as rmcp does: a trailing slash is significant unless there is no path.
pub fn is_same_issuer(one: &str, other: &str) -> bool {
    let is_bare = |issuer: &str| issuer.matches('/').count() == 2;
    let lacks_slash = |short: &str, long: &str| is_bare(short) && long.strip_suffix('/') == Some(short);
    one == other || lacks_slash(one, other) || lacks_slash(other, one)
}

fn write(path: PathBuf, issuer: &str) -> Result<()> {
    replace_file(&path, &serde_json::to_vec(&Record { format: FORMAT, issuer: issuer.into() })?)
}
