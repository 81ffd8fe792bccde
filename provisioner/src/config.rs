//! The configuration as the library offers it.

use std::path::Path;

use anyhow::Result;
use napbox_config::access::Answer;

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

    /// The hosts and keys that were approved.
    pub fn approved_requests(&self) -> Result<Vec<Request>, Error> {
        self.0.approved_requests()
    }

    /// Allows exactly what the request shows; a host, for the workspace that asked.
    pub fn approve(&self, id: &str) -> Result<Request, Error> {
        self.0.answer(id, Answer::Approved)
    }

    /// As [`approve`](Self::approve), but allows a host for every workspace of its configuration.
    pub fn approve_always(&self, id: &str) -> Result<Request, Error> {
        self.0.answer(id, Answer::Always)
    }

    /// Drops the held version of a file, keeps a power off without asking again, or refuses or takes back a host or key.
    pub fn deny(&self, id: &str) -> Result<Request, Error> {
        self.0.answer(id, Answer::Denied)
    }
}
