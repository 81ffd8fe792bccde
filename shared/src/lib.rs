//! What napbox's host and its gateway share: the link between them, checked names and the MCP router.
//!
//! Nothing here knows about backends, configuration files or the store.

pub mod allocator;
pub mod atomic;
pub mod bridge;
pub mod disk;
pub mod file_cache;
pub mod journal;
pub mod json;
pub mod link;
pub mod mcp;
mod names;
pub mod paging;
mod paths;
pub mod prepared;
pub mod protocol;
mod signals;
mod tail;
pub mod task;
pub mod terminal;
pub mod tracking;
pub mod tree;
pub mod view;

pub use names::{InvalidName, ServerName, WorkspaceId, hex, random_token, sha256_hex};
pub use paths::{
    MAX_LINKS, MAX_NAME_BYTES, MAX_PATH_BYTES, Resolved, Symlink, is_program, is_script, resolve, without_dots,
};
pub use signals::{Signal, listen_for_signals};
pub use tail::Tail;
