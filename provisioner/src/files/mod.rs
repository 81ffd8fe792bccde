//! A workspace's files as the host reaches them, without the sandbox.
//!
//! `layout` works on the text of paths alone. Only `host` knows that the files lie on this machine.

mod host;
mod layout;
pub mod media_types;
mod types;

pub use host::{HostFiles, Offloads, Spool, lock_out_changes};
pub use layout::{DATA_FOLDER, Layout, OWN_FOLDER, Place, SESSIONS_FOLDER};
pub use types::{Download, FileContent, FileInfo, FileKind, FileList, FileQuery};
