//! Shows changes as a unified diff.

use std::fmt::Write;
use std::time::{Duration, Instant};

use anyhow::Result;
use napbox_base::shorten;
use napbox_shared::tracking::{ByteSlice, Change, Content, Entry};
use similar::TextDiff;

use crate::{Names, ObjectId, Objects, verb_of};

const MAX_TEXT_BYTES: u64 = 2 << 20;
/// For all files together. Past it a diff is still right, and no longer the shortest.
const TIMEOUT: Duration = Duration::from_secs(2);

/// Also returns whether it was cut at `max_bytes`.
pub fn patch(objects: &Objects, changes: &[&Change], names: &Names, max_bytes: usize) -> Result<(String, bool)> {
    let deadline = Instant::now() + TIMEOUT;
    let mut patch = String::new();
    for change @ Change { path, old, new } in changes {
        let name = names.show(path);
        let verb = verb_of(change);
        if let (Some(old), Some(new)) = (old, new)
            && old.mode != new.mode
        {
            writeln!(patch, "{name}: mode {:o} became {:o}", old.mode, new.mode)?;
            if old.content == new.content {
                continue;
            }
        }
        match (text_of(objects, old.as_ref())?, text_of(objects, new.as_ref())?) {
            (Ok(before), Ok(after)) if before != after => {
                let side =
                    |entry: &Option<Entry>, top| entry.as_ref().map_or("/dev/null".into(), |_| format!("{top}/{name}"));
                let diff = TextDiff::configure().deadline(deadline).diff_lines(&before, &after);
                write!(patch, "{}", diff.unified_diff().header(&side(old, "a"), &side(new, "b")))?;
            }
            (Ok(_), Ok(_)) => writeln!(patch, "{name}: {verb}, empty")?,
            (Err(what), _) | (_, Err(what)) => writeln!(patch, "{name}: {verb}, {what}")?,
        }
        if patch.len() > max_bytes {
            return Ok((shorten(&patch, max_bytes).into(), true));
        }
    }
    Ok((patch, false))
}

/// The inner error says what it is instead of text.
fn text_of(objects: &Objects, entry: Option<&Entry>) -> Result<Result<String, &'static str>> {
    let Some(entry) = entry else { return Ok(Ok(String::new())) };
    Ok(match &entry.content {
        Content::Folder => Err("a folder"),
        Content::Omitted(_) => Err("not kept"),
        Content::Link(target) => Ok(format!("a link to {}\n", target.to_str_lossy())),
        Content::File(_) if entry.size > MAX_TEXT_BYTES => Err("too large to show"),
        Content::File(digest) => String::from_utf8(objects.read(ObjectId(*digest))?)
            .ok()
            .filter(|text| !text.contains('\0'))
            .ok_or("not UTF-8 text"),
    })
}
