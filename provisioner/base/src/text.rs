//! Truncating, flattening and escaping text.

pub fn first_chars(text: &str, count: usize) -> String {
    if text.len() <= count { text.into() } else { text.chars().take(count).collect() }
}

/// The longest prefix of `text` that fits in `bytes`.
pub fn shorten(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// Collapses each run of whitespace and control characters into one space.
pub fn one_line(text: &str) -> String {
    // Fast path: this runs on every skill's description whenever a client connects, and most are one line.
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) && !text.contains("  ") {
        return text.trim().into();
    }
    let words = text.split(|letter: char| letter.is_whitespace() || letter.is_control());
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

/// Quotes `text` as one word for any POSIX shell.
pub fn shell_quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Escapes each character that could hide or reorder others in a terminal.
pub fn printable(text: &str) -> String {
    let is_invisible = |letter: char| {
        (letter.is_control() && letter != '\t')
            || matches!(letter, '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}')
    };
    text.chars().map(|it| if is_invisible(it) { it.escape_default().to_string() } else { it.to_string() }).collect()
}

/// Such as `1.5 GiB`.
pub fn size_text(bytes: u64) -> String {
    let (unit, shift) =
        [("GiB", 30), ("MiB", 20)].into_iter().find(|(_, shift)| bytes >> shift > 0).unwrap_or(("KiB", 10));
    let number = format!("{:.1}", bytes as f64 / (1_u64 << shift) as f64);
    format!("{} {unit}", number.trim_end_matches(".0"))
}
