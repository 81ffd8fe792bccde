//! Explains why an edit did not find exactly one match.

use memchr::memmem;
use napbox_shared::protocol::EditFile;
use napbox_shared::view::{Page, Window, is_notebook_name};

use crate::lookalikes::{fold, spell_out};

const NAMED_LINES: usize = 10;
const MAX_QUOTED_LINES: usize = 10;

/// The number of the line that holds byte `position`, counted from 1.
pub fn line_at(text: &[u8], position: usize) -> u64 {
    memchr::memchr_iter(b'\n', &text[..position]).count() as u64 + 1
}

pub fn explain_ambiguity(text: &[u8], old: &[u8]) -> String {
    let mut lines: Vec<String> =
        memmem::find_iter(text, old).take(NAMED_LINES).map(|position| line_at(text, position).to_string()).collect();
    lines.dedup();
    let count = memmem::find_iter(text, old).count();
    let times = if count == 1 { "overlapping itself".into() } else { format!("{count} times") };
    format!(
        "`old_string` occurs {times} (line {}{}); add surrounding lines to single one out, or set \
         `replace_all`",
        lines.join(", "),
        if count > NAMED_LINES { " and on" } else { "" }
    )
}

pub fn explain_absence(text: &[u8], edit: &EditFile) -> String {
    let has_line_number =
        |line: &str| line.split_once('\t').is_some_and(|(number, _)| number.trim().parse::<u64>().is_ok());
    let advice = if edit.old.lines().all(has_line_number) {
        "leave out the line numbers that `read` adds".into()
    } else if edit.old.contains('\u{fffd}') {
        "\u{fffd} stands for bytes that are not UTF-8, so match the text on one side of them".into()
    } else if let Some(lines) = lines_that_look_alike(text, &edit.old) {
        let old = spell_out(&edit.old.lines().take(MAX_QUOTED_LINES).collect::<Vec<_>>().join("\n"));
        format!(
            "the file has it with other characters that look the same, or cannot be seen:\n{lines}You gave:\n{old:.4000}"
        )
    } else if is_notebook_name(&edit.path) {
        "it must match the notebook's JSON, which `read` shows with `encoding` utf-8".into()
    } else if let Some(lines) = nearest_lines(text, &edit.old) {
        format!("it must match exactly, white space too. The nearest text is:\n{lines}")
    } else {
        "read the file again and copy the text exactly".into()
    };
    format!("`old_string` was not found; {advice}")
}

fn lines_that_look_alike(text: &[u8], old: &str) -> Option<String> {
    if old.is_ascii() && text.is_ascii() {
        return None;
    }
    let folded_old = Some(fold(old)).filter(|folded| !folded.is_empty())?;
    let folded = fold(&String::from_utf8_lossy(text));
    let offset = line_at(folded.as_bytes(), folded.find(&folded_old)?);
    let limit = old.lines().count().min(MAX_QUOTED_LINES) as u64;
    Some(spell_out(&Page::read(text, Window { offset, limit }).ok()?.numbered_lines))
}

/// Finds the longest line of `old` that occurs in `text`, and returns the numbered lines around it.
fn nearest_lines(text: &[u8], old: &str) -> Option<String> {
    let mut lines: Vec<(u64, &str)> = (0..).zip(old.lines().map(str::trim)).take(MAX_QUOTED_LINES).collect();
    let limit = lines.len() as u64;
    lines.retain(|(_, line)| !line.is_empty());
    lines.sort_by_key(|(_, line)| std::cmp::Reverse(line.len()));
    let offset = lines
        .iter()
        .find_map(|(index, line)| Some(line_at(text, memmem::find(text, line.as_bytes())?).saturating_sub(*index)))?;
    Some(Page::read(text, Window { offset, limit }).ok()?.numbered_lines)
}
