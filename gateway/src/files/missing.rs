//! Says what is there, when a path is not the file that was expected.

use std::io;
use std::path::Path;

use anyhow::anyhow;

const NAMED_FOLDER_ENTRIES: usize = 50;

/// Adds the nearest existing ancestor to the error for a missing `path`, which saves the model a search.
pub fn explain(path: &Path, error: io::Error) -> anyhow::Error {
    let last = path.ancestors().find(|above| above.symlink_metadata().is_ok());
    let Some(last) = last.filter(|_| error.kind() == io::ErrorKind::NotFound) else { return error.into() };
    match (describe_entries(last), last.read_link()) {
        (Ok(entries), _) => anyhow!("{error}; the nearest folder is {last:?}, with {entries}"),
        (_, Ok(target)) => anyhow!("{error}; {last:?} is a link to {target:?}, which is missing"),
        _ => error.into(),
    }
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
