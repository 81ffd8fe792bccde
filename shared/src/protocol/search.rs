//! Finding files by name and by content. Each reply is a text for the model.

use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};

/// Where to search, and which page of the results to show.
#[derive(Serialize, Deserialize)]
pub struct Scope {
    /// A folder or a file; the start folder if absent.
    pub path: Option<String>,
    /// Paths that count as folders even where they are symbolic links.
    pub mounts: Vec<String>,
    /// Whether to disregard `.gitignore` and its like.
    pub include_ignored: bool,
    pub offset: u64,
    /// How many to show; zero is as many as fit.
    pub limit: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Glob {
    /// The pattern, which starts at the scope's path unless it is absolute.
    pub pattern: String,
    pub scope: Scope,
}

#[derive(Serialize, Deserialize)]
pub struct Grep {
    pub pattern: String,
    pub scope: Scope,
    /// Patterns for the files to search, separated by commas.
    pub glob: Option<String>,
    /// One of ripgrep's file types.
    pub file_type: Option<String>,
    pub case_insensitive: bool,
    pub multiline: bool,
    pub output: GrepOutput,
    /// For the files that have no byte order mark.
    pub encoding: Option<&'static Encoding>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum GrepOutput {
    /// A file that matches.
    Files,
    /// Such a file and how many of its lines match.
    Counts,
    /// A matching line.
    Lines(LineStyle),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LineStyle {
    pub before: usize,
    pub after: usize,
    pub numbered: bool,
}
