//! A workspace's files as the host reaches them, without the sandbox.
//!
//! `layout` works on the text of paths alone. Only `host` knows that the files lie on this machine.

mod host;
mod layout;
mod types;

pub use host::{HostFiles, Offloads, lock_out_changes};
pub use layout::{DATA_FOLDER, Layout, SESSIONS_FOLDER, WorkspacePath};
pub use types::{Download, FileContent, FileInfo, FileKind, FileList, FileQuery};
