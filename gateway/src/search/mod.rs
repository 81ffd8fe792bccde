//! Finds files by name and by content, with ripgrep's crates.

mod brackets;
mod contents;
mod glob;
mod grep;
mod lines;
mod listing;
mod ranking;
mod walk;

pub use glob::glob;
pub use grep::grep;
