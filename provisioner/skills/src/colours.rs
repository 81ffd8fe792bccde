//! Takes out a terminal's colour codes, which a file has if it was saved from a program's output.

use std::borrow::Cow;

pub fn without_colours(text: &str) -> Cow<'_, str> {
    const START: &str = "\x1b[";
    let Some((first, rest)) = text.split_once(START) else { return text.into() };
    let mut plain = first.to_owned();
    for piece in rest.split(START) {
        match piece.trim_start_matches(|letter| matches!(letter, '0'..='9' | ';' | ':')).strip_prefix(['m', 'K']) {
            Some(after_code) => plain += after_code,
            None => plain.extend([START, piece]),
        }
    }
    plain.into()
}
