//! Turns messages and tool results into the files that hold them. Nothing here touches the disk.

mod blobs;
mod names;
mod text;

pub use blobs::Blobs;
pub use names::{ResultPaths, Session};
pub use text::{context_lines, result_text};
