//! Finds files by name.

use anyhow::{Context, Result};
use globset::GlobBuilder;
use ignore::DirEntry;
use napbox_shared::protocol::Settings;
use napbox_shared::protocol::search::Glob;

use super::listing::{Listing, PagePosition};
use super::walk::Walk;
use crate::blocking::{self, Stop};
use crate::paths;

pub async fn glob(settings: &Settings, Glob { pattern, scope }: Glob) -> Result<String> {
    let path = scope.path.as_deref().unwrap_or_default();
    let (literal, wild) = split_at_first_wildcard(&pattern);
    let is_rooted = literal.starts_with('/') || literal.starts_with("~/");
    let base = paths::resolve(settings, if is_rooted { "/" } else { path });
    // Starting at the folder that the pattern names is quicker, and enters it even if it is ignored.
    let root = match is_rooted {
        true => paths::resolve(settings, literal),
        false => base.join(literal).components().collect(),
    };
    let mut listing = Listing::new(settings, &scope, if is_rooted { literal } else { path });
    let matcher = GlobBuilder::new(wild).literal_separator(true).empty_alternates(true).build();
    let matcher = matcher.context("`pattern` is not a valid glob")?.compile_matcher();
    let is_recursive = wild.contains("**");
    let max_depth = (!is_recursive).then(|| wild.split_terminator('/').count());
    let advice = if is_recursive { "" } else { " Begin with **/ to look in every folder." };
    let nothing = format!("No files match {pattern:?}.{advice}");

    blocking::run(move |stop: &Stop| {
        base.metadata().with_context(|| format!("cannot search {}", base.display()))?;
        if !root.exists() {
            return Ok(listing.finish(&nothing));
        }
        let count = |entry: &DirEntry| {
            let is_match = entry.path().strip_prefix(&root).is_ok_and(|rest| matcher.is_match(rest));
            Ok(u64::from(is_match && !(entry.path_is_symlink() && entry.path().is_dir())))
        };
        let walk = Walk { root: &root, max_depth, scope: &scope, stop };
        for path in walk.rank(&mut listing, |_, _| true, || count)?.into_keys() {
            if listing.count_next() == PagePosition::Within {
                listing.push_line(&listing.name(&path));
            }
        }
        Ok(listing.finish(&nothing))
    })
    .await
}

/// The leading components that hold no wildcard, and the rest.
fn split_at_first_wildcard(pattern: &str) -> (&str, &str) {
    match pattern.find(['*', '?', '[', '{', '\\']) {
        Some(wildcard) => pattern.split_at(pattern[..wildcard].rfind('/').map_or(0, |at| at + 1)),
        None => (pattern, ""),
    }
}
