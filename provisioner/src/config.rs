//! The configuration as the library offers it.

use std::path::Path;

use anyhow::Result;

use crate::{Error, Request, WorkspaceId};

/// Everything that the operator can set.
#[derive(Clone)]
pub struct Config(pub(crate) napbox_config::Config);

impl Config {
    /// The defaults: no skills, no servers, no network, and state in the user's state folder.
    ///
    /// Neither the user's own file nor any `NAPBOX_*` variable is read.
    pub fn new() -> Result<Self> {
        napbox_config::Config::for_library(None).map(Self)
    }

    /// Reads a TOML file, whose relative paths start at its folder. No `NAPBOX_*` variable is read.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        napbox_config::Config::for_library(Some(path.as_ref())).map(Self)
    }

    /// The workspace that the file names, or else a new id that was made for this configuration.
    pub fn workspace_id(&self) -> &WorkspaceId {
        &self.0.workspace.id
    }

    /// What waits in the state directory, oldest first. This blocks, as do the answers.
    pub fn requests(&self) -> Result<Vec<Request>, Error> {
        self.0.requests()
    }

    /// Allows exactly what the request shows. A file changes at once, and a power holds for configurations read later.
    pub fn approve(&self, id: &str) -> Result<Request, Error> {
        self.0.approve(id)
    }

    /// Drops the held version of a file, or keeps a power off without asking again.
    pub fn deny(&self, id: &str) -> Result<Request, Error> {
        self.0.deny(id)
    }
}
