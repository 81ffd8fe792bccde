//! The JSON Lines file in an export that holds the workspace's documents. Everything here blocks.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;

use anyhow::{Result, bail, ensure};
use napbox_base::{block_on, first_chars};
use napbox_shared::atomic::Draft;
use napbox_store::{StoredDocument, WorkspaceStore};

use super::manifest::invalid;

pub const NAME: &str = "documents.jsonl";
const MAX_LINE_BYTES: u64 = 64 << 20;

/// Converts a document for export or import, or returns `None` to omit it. Supplied by the extension that owns it.
///
/// Export and import use the same filter, so an import accepts whatever an export wrote.
pub type DocumentFilter = Box<dyn FnMut(StoredDocument) -> Result<Option<StoredDocument>> + Send>;

/// Writes the documents to `file`, rewinds it, and returns the number of bytes written.
pub fn export(store: &WorkspaceStore, mut file: &File, mut filter: DocumentFilter) -> Result<u64> {
    if block_on(store.record())?.is_some() {
        let id = store.id().clone();
        let mut output = BufWriter::new(file.try_clone()?);
        block_on(store.read_documents(move |documents| {
            documents.each_row(|row| {
                let line = line_of(row, &mut filter);
                // One bad record must not fail the whole export.
                let line = line.inspect_err(|error| tracing::warn!("the export of `{id}` leaves out {error:#}"));
                Ok(output.write_all(&line.unwrap_or_default())?)
            })?;
            Ok(output.flush()?)
        }))?;
    }
    let size = file.stream_position()?;
    file.rewind()?;
    Ok(size)
}

/// Rewrites the untrusted documents file in `top` through `filter`.
pub fn check(top: &Path, mut filter: DocumentFilter) -> Result<()> {
    let draft = Draft::beside(&top.join(NAME))?;
    let mut output = BufWriter::new(draft.file());
    for row in read(top)? {
        let line = line_of(row?, &mut filter).map_err(|error| invalid(format!("its {NAME} has {error:#}")))?;
        output.write_all(&line)?;
    }
    output.into_inner().map_err(|error| error.into_error())?;
    Ok(draft.replace()?)
}

/// A missing file counts as empty.
pub fn read(top: &Path) -> Result<impl Iterator<Item = Result<StoredDocument>>> {
    let mut input = match top.join(NAME).symlink_metadata() {
        Ok(found) if found.is_file() => Some(BufReader::new(File::open(top.join(NAME))?)),
        Ok(_) => bail!(invalid(format!("its `{NAME}` is not a file"))),
        Err(_) => None,
    };
    Ok((1u64..).map_while(move |number| {
        let mut line = Vec::new();
        let damaged = |error| invalid(format!("line {number} of its {NAME} is damaged or too long ({error})")).into();
        match input.as_mut()?.take(MAX_LINE_BYTES).read_until(b'\n', &mut line) {
            Ok(0) => None,
            Ok(_) => Some(serde_json::from_slice(&line).map_err(damaged)),
            Err(error) => Some(Err(error.into())),
        }
    }))
}

/// Empty if `filter` omits the document.
fn line_of(row: StoredDocument, filter: &mut DocumentFilter) -> Result<Vec<u8>> {
    let which = format!("the record {} of `{}`, which napbox cannot use", row.number, first_chars(&row.shelf, 100));
    let line = || {
        let Some(row) = filter(row)? else { return Ok(Vec::new()) };
        let line = [serde_json::to_vec(&row)?, b"\n".into()].concat();
        ensure!(line.len() as u64 <= MAX_LINE_BYTES, "it is over {} MiB", MAX_LINE_BYTES >> 20);
        Ok(line)
    };
    line().map_err(|error| error.context(which))
}
