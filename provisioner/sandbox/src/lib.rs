//! One sandbox: its backend, its lifecycle, its proxy and its protected files. It knows no workspace, skill or store.

// Some helpers serve only the backends that need Linux.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

pub mod backend;
#[cfg(any(test, feature = "fake"))]
pub mod fake;
mod git_settings;
pub mod http_client;
pub mod network;
pub mod protection;
mod sandbox;

pub use git_settings::GitSettings;
pub use sandbox::{
    Awake, CLOSED_MEANWHILE, Callbacks, Fetched, Hook, IsApproved, LOG_OF_FAILED_STARTS, LOG_OF_LOSSES, Launch, Loss,
    Mishap, Sandbox, Start, WorkspaceState, hook,
};
