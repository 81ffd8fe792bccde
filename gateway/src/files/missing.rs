//! Says what is there, when a path is not the file that was expected.

use std::io;
use std::path::Path;

use anyhow::anyhow;

use crate::lookalikes::{fold, spell_out};

const NAMED_FOLDER_ENTRIES: usize = 50;
const MAX_COMPARED_ENTRIES: usize = 10_000;

/// Adds the nearest existing ancestor to the error for a missing `path`, which saves the model a search.
pub fn explain(path: &Path, error: io::Error) -> anyhow::Error {
    // Not for other errors, since a path that is too long has any number of ancestors.
    let mut ancestors = path.ancestors().take_while(|_| error.kind() == io::ErrorKind::NotFound);
    let Some(last) = ancestors.find(|above| above.symlink_metadata().is_ok()) else { return error.into() };
    if let Some(difference) = describe_lookalike(path) {
        return anyhow!("{error}; {difference}");
    }
    match (describe_entries(last), last.read_link()) {
        (Ok(entries), _) => anyhow!("{error}; the nearest folder is {last:?}, with {entries}"),
        (_, Ok(target)) => anyhow!("{error}; {last:?} is a link to {target:?}, which is missing"),
        _ => error.into(),
    }
}

/// If the first missing name in `path` looks the same as one that exists, says how they differ.
pub fn describe_lookalike(path: &Path) -> Option<String> {
    let first_missing = path.ancestors().take_while(|above| above.symlink_metadata().is_err()).last()?;
    let wanted = first_missing.file_name()?.to_str()?;
    let folded = fold(wanted);
    let entries = first_missing.parent()?.read_dir().ok()?.flatten().take(MAX_COMPARED_ENTRIES);
    let mut names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    let twin = names.find(|name| !(name.is_ascii() && wanted.is_ascii()) && fold(name) == folded)?;
    Some(format!("there is \"{}\", which only looks the same as \"{}\"", spell_out(&twin), spell_out(wanted)))
}

pub fn describe_entries(folder: &Path) -> io::Result<String> {
    let mut names = Vec::new();
    for entry in folder.read_dir()?.take(NAMED_FOLDER_ENTRIES + 1) {
        let entry = entry?;
        let slash = if entry.file_type()?.is_dir() { "/" } else { "" };
        names.push(format!("{}{slash}", entry.file_name().display()));
    }
    names.sort();
    Ok(match names.len() {
        0 => "nothing in it".into(),
        1..=NAMED_FOLDER_ENTRIES => names.join(", "),
        _ => format!("over {NAMED_FOLDER_ENTRIES} entries; list them with `glob`"),
    })
}
