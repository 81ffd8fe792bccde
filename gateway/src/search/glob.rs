//! Finds files by name.

use anyhow::{Context, Result};
use globset::{GlobBuilder, GlobSet};
use ignore::DirEntry;
use napbox_shared::protocol::Settings;
use napbox_shared::protocol::search::Glob;

use super::brackets;
use super::listing::{Listing, PagePosition};
use super::walk::Walk;
use crate::blocking::{self, Stop};
use crate::files::missing::{self, describe_lookalike};
use crate::lookalikes::fold;
use crate::paths;

pub async fn glob(settings: &Settings, Glob { pattern, scope }: Glob) -> Result<String> {
    let path = scope.path.as_deref().unwrap_or_default();
    // Joining ignores `path` if the pattern is absolute.
    let is_existing_path =
        !pattern.contains(['*', '?']) && paths::resolve(settings, path).join(&pattern).symlink_metadata().is_ok();
    let (literal, wild) = if is_existing_path { (pattern.as_str(), "") } else { split_at_first_wildcard(&pattern) };
    let is_rooted = literal.starts_with('/') || literal.starts_with("~/");
    let base = paths::resolve(settings, if is_rooted { "/" } else { path });
    // Starting at the folder that the pattern names is quicker, and enters it even if it is ignored.
    let root = match is_rooted {
        true => paths::resolve(settings, literal),
        false => base.join(literal).components().collect(),
    };
    let mut listing = Listing::new(settings, &scope, if is_rooted { literal } else { path });
    let matcher = compile(wild).context("`pattern` is not a valid glob")?;
    let folded_matcher = compile(&fold(wild)).unwrap_or_default();
    let is_recursive = wild.contains("**");
    let max_depth = (!is_recursive).then(|| wild.split_terminator('/').count());
    let advice = if is_recursive { "" } else { " Begin with **/ to look in every folder." };
    let nothing = format!("No files match {pattern:?}.{advice}");

    blocking::run(move |stop: &Stop| {
        base.metadata()
            .map_err(|error| missing::explain(&base, error))
            .with_context(|| format!("cannot search {}", base.display()))?;
        if !root.exists() {
            let lookalike = describe_lookalike(&root).map(|difference| format!(" But {difference}."));
            return Ok(listing.finish(&(nothing + &lookalike.unwrap_or_default())));
        }
        let count = |entry: &DirEntry| {
            let is_match = entry.path().strip_prefix(&root).is_ok_and(|rest| {
                matcher.is_match(rest)
                    || rest.to_str().is_some_and(|rest| !rest.is_ascii() && folded_matcher.is_match(fold(rest)))
            });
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

fn compile(pattern: &str) -> Result<GlobSet, globset::Error> {
    let build = |reading: &String| GlobBuilder::new(reading).literal_separator(true).empty_alternates(true).build();
    GlobSet::new(brackets::build_each(pattern, build)?)
}

/// The leading components that hold no wildcard, and the rest.
fn split_at_first_wildcard(pattern: &str) -> (&str, &str) {
    match pattern.find(['*', '?', '[', '{', '\\']) {
        Some(wildcard) => pattern.split_at(pattern[..wildcard].rfind('/').map_or(0, |at| at + 1)),
        None => (pattern, ""),
    }
}
