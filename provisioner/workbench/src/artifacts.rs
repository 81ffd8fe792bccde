//! Artifacts: output files of a run, copied into its record.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::Result;
use globset::{GlobBuilder, GlobMatcher};
use rustix::fs::FileType;
use serde_json::{Value, json};

use crate::files::{is_git_or_dependencies, page};
use crate::refusal::{Code, refuse};
use crate::{Folder, InnerPath};

const MAX_PATTERNS: usize = 50;
const MAX_ARTIFACTS: usize = 20;
/// The total for one run.
pub const MAX_BYTES: u64 = 64 << 20;
const PREVIEW_BYTES: u64 = 4000;

/// Globs relative to the project's root. `*` does not match `/`.
#[derive(Clone)]
pub struct Patterns(Vec<Pattern>);

#[derive(Clone)]
struct Pattern {
    matcher: GlobMatcher,
    /// The leading components that have no wildcard.
    fixed: PathBuf,
    /// The most components that a match can have; `None` is unlimited.
    depth: Option<usize>,
}

impl Patterns {
    pub fn new(globs: &[InnerPath]) -> Result<Self> {
        if globs.len() > MAX_PATTERNS {
            refuse!(InvalidArgument, "there are {} globs, and the limit is {MAX_PATTERNS}", globs.len());
        }
        let pattern = |text: &InnerPath| {
            let unusable = |error| Code::InvalidArgument.error(format!("`{text}` is no usable glob: {error}"));
            // Braces nest, and the matcher gives up on deep nesting with a panic.
            if text.len() > 255 || text.matches('{').count() > 8 {
                return Err(unusable("keep to 255 bytes and 8 pairs of braces".to_owned()));
            }
            let glob =
                GlobBuilder::new(text).literal_separator(true).build().map_err(|error| unusable(error.to_string()))?;
            let fixed = text.split('/').take_while(|name| !name.contains(['*', '?', '[', '{', '\\'])).collect();
            let depth = (!text.contains("**")).then(|| text.split('/').count());
            Ok(Pattern { matcher: glob.compile_matcher(), fixed, depth })
        };
        globs.iter().map(pattern).collect::<Result<_>>().map(Self)
    }

    pub fn matches(&self, path: &Path) -> bool {
        self.0.iter().any(|pattern| pattern.matcher.is_match(path))
    }

    /// Whether `folder` can contain a match. This saves walking all of a large project.
    pub fn may_match_in(&self, folder: &Path) -> bool {
        self.0.iter().any(|Pattern { fixed, depth, .. }| {
            let is_on_the_way =
                fixed.starts_with(folder) || (folder.starts_with(fixed) && !is_git_or_dependencies(folder));
            is_on_the_way && depth.is_none_or(|depth| folder.iter().count() < depth)
        })
    }
}

/// Copies the matches in `source` to the folder `record`, and describes them. Omissions go in `notes`.
pub fn keep(source: &Path, patterns: &Patterns, record: &Path, notes: &mut Vec<String>) -> Vec<Value> {
    let mut kept = Vec::new();
    let mut bytes_left = MAX_BYTES;
    let mut collect = || -> Result<()> {
        let source = Folder::open(source)?;
        let mut paths = Vec::new();
        source.walk(&mut |found| {
            if found.kind() == FileType::RegularFile && patterns.matches(found.path) {
                paths.extend(found.path.to_str().map(|path| (path.to_owned(), found.size())));
            }
            Ok(found.kind() == FileType::Directory && patterns.may_match_in(found.path))
        })?;
        if paths.is_empty() {
            notes.push("No file matches `artifacts`. A folder's files are named as in `out/**`.".into());
        }
        if paths.len() > MAX_ARTIFACTS {
            notes.push(format!("{} files match `artifacts`, and the first {MAX_ARTIFACTS} are kept.", paths.len()));
        }
        for (path, size) in paths.into_iter().take(MAX_ARTIFACTS) {
            let Some(rest) = bytes_left.checked_sub(size) else {
                notes.push(format!("`{path}` is not kept as an artifact, since a run's may hold {MAX_BYTES} bytes."));
                continue;
            };
            let copy = file_of(record, kept.len());
            io::copy(&mut source.file(&path)?.take(size), &mut File::create(&copy)?)?;
            let preview = page(File::open(copy)?, 0, PREVIEW_BYTES)?;
            let truncated = preview["truncated"] == true || preview["text"].is_null();
            kept.push(
                json!({ "path": path, "bytes": preview["bytes"], "text": preview["text"], "truncated": truncated }),
            );
            bytes_left = rest;
        }
        Ok(())
    };
    if !patterns.0.is_empty()
        && let Err(error) = collect()
    {
        notes.push(format!("Not all artifacts were kept: {error:#}"));
    }
    kept
}

/// Opens an artifact of `run`, whose folder is `record`.
pub fn open(run: &Value, record: &Path, path: &str) -> Result<File> {
    let paths: Vec<&str> =
        run["artifacts"].as_array().into_iter().flatten().filter_map(|it| it["path"].as_str()).collect();
    match paths.iter().position(|kept| *kept == path) {
        Some(index) => Ok(File::open(file_of(record, index))?),
        None => refuse!(NotFound, "the run has no artifact `{path}`; it has {paths:?}"),
    }
}

fn file_of(record: &Path, index: usize) -> PathBuf {
    record.join(format!("artifact-{index}"))
}
