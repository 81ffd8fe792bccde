//! What napbox's host and its gateway share: the link between them, checked names and the MCP router.
//!
//! Nothing here knows about backends, configuration files or the store.

pub mod allocator;
pub mod atomic;
pub mod bridge;
pub mod disk;
pub mod journal;
pub mod link;
pub mod mcp;
pub mod names;
pub mod paths;
pub mod protocol;
pub mod signals;
pub mod tail;
pub mod tree;
pub mod view;
