//! Untrusted JSON, in memory that follows its size.
//!
//! A parsed value takes up to 400 bytes, where its text may have two. So JSON is either [counted](parse) before it is
//! parsed, or walked as slices of its text. The walks allocate nothing, and do not check that the text is valid.

use std::iter;
use std::ops::Range;

use serde::Deserialize;
use serde::de::Error as _;

/// The most values that are parsed out of one message, which then take 10 MiB at worst.
pub const MAX_VALUES: usize = 25_000;
/// The longest member that is not meant to be long. An error may quote it, at several times its size.
pub const MAX_SHORT_BYTES: usize = 256 << 10;

/// Parses `json`, unless it has over [`MAX_VALUES`].
pub fn parse<'j, T: Deserialize<'j>>(json: &'j str) -> serde_json::Result<T> {
    let Some(end) = start_of_excess(json.as_bytes(), MAX_VALUES) else { return serde_json::from_str(json) };
    // A fault before that, such as deep nesting, says more.
    let earlier = serde_json::from_str::<T>(&json[..end]).err().filter(|error| !error.is_eof());
    Err(earlier.unwrap_or_else(|| too_many(MAX_VALUES)))
}

/// Fails if the lists and objects of `json` hold over `most` values in all. An empty one counts as holding one.
pub fn check_count(json: &[u8], most: usize) -> serde_json::Result<()> {
    start_of_excess(json, most).map_or(Ok(()), |_| Err(too_many(most)))
}

fn start_of_excess(json: &[u8], most: usize) -> Option<usize> {
    let mut values = tokens(json).map(|token| token.start).filter(|start| matches!(json[*start], b',' | b'[' | b'{'));
    (json.len() > most).then(|| values.nth(most))?
}

fn too_many(most: usize) -> serde_json::Error {
    serde_json::Error::custom(format!("over the limit of {most} values in lists and objects"))
}

/// Fails if the object `json` has a member over [`MAX_SHORT_BYTES`], other than those that are named in `long`.
pub fn check_lengths(json: &str, long: &[&str]) -> serde_json::Result<()> {
    if json.len() <= MAX_SHORT_BYTES {
        return Ok(());
    }
    let is_too_long = |(key, value): &(&str, &str)| {
        key.len().max(value.len()) > MAX_SHORT_BYTES && !long.iter().any(|name| is_key(key, name))
    };
    members(json).find(is_too_long).map_or(Ok(()), |(key, _)| {
        let name = key.trim_matches('"');
        Err(serde_json::Error::custom(format!("`{name:.80}` is over the limit of {} KiB", MAX_SHORT_BYTES >> 10)))
    })
}

/// The items of a list. Anything else has none.
pub fn items(json: &str) -> impl Iterator<Item = &str> {
    parts(json, '[')
}

/// The keys of an object, with their quotes, and their values. Anything else has none.
pub fn members(json: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut parts = parts(json, '{');
    iter::from_fn(move || parts.next().zip(parts.next()))
}

/// An object's member `name`, unless it is `null`. Of several the last counts, as for a parser.
pub fn member<'j>(json: &'j str, name: &str) -> Option<&'j str> {
    let (_, value) = members(json).filter(|(key, _)| is_key(key, name)).last()?;
    Some(value).filter(|value| *value != "null")
}

/// Whether `key`, with its quotes and escapes, spells `name`.
pub fn is_key(key: &str, name: &str) -> bool {
    match key.len() <= 6 * name.len() + 2 && key.contains('\\') {
        true => text(key).is_some_and(|key| key == name),
        false => key.get(1..key.len().saturating_sub(1)) == Some(name),
    }
}

/// The text of a string.
pub fn text(json: &str) -> Option<String> {
    json.starts_with('"').then(|| serde_json::from_str(json).ok())?
}

/// The strings at any depth that are not keys, with their quotes.
pub fn strings(json: &str) -> impl Iterator<Item = &str> {
    let is_value = |token: &Range<usize>| !json[token.end..].trim_ascii_start().starts_with(':');
    tokens(json.as_bytes()).filter(is_value).map(|token| &json[token]).filter(|token| token.starts_with('"'))
}

/// What stands between the commas and colons of a list or an object.
fn parts(json: &str, opening: char) -> impl Iterator<Item = &str> {
    let json = Some(json.trim_ascii_start()).filter(|json| json.starts_with(opening)).unwrap_or_default();
    let (mut depth, mut start) = (0isize, 1);
    tokens(json.as_bytes()).filter_map(move |token| {
        let ends_part = match json.as_bytes()[token.start] {
            b'[' | b'{' => {
                depth += 1;
                false
            }
            b']' | b'}' => {
                depth -= 1;
                depth == 0
            }
            b',' | b':' => depth == 1,
            _ => false,
        };
        let part = ends_part.then(|| json[std::mem::replace(&mut start, token.end)..token.start].trim_ascii());
        part.filter(|part| !part.is_empty())
    })
}

/// Each string, bracket, comma and colon.
fn tokens(json: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut next = 0;
    iter::from_fn(move || {
        while next < json.len() {
            let start = next;
            next += 1;
            match json[start] {
                b'[' | b']' | b'{' | b'}' | b',' | b':' => {}
                b'"' => next = end_of_string(json, next),
                _ => continue,
            }
            return Some(start..next);
        }
        None
    })
}

fn end_of_string(json: &[u8], mut next: usize) -> usize {
    while let Some(offset) = memchr::memchr(b'"', &json[next..]) {
        let backslashes = json[next..next + offset].iter().rev().take_while(|byte| **byte == b'\\').count();
        next += offset + 1;
        if backslashes % 2 == 0 {
            return next;
        }
    }
    json.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    const TRICKY: &str = r#" { "a\\" : [1, {"b": "],\":"}, []] , "\u0063":"é", "d": null, "a\\": -1e3 } "#;

    #[test]
    fn the_walks_agree_with_a_parser() {
        let (_, list) = members(TRICKY).next().unwrap();
        assert_eq!(Vec::from_iter(items(list)), ["1", r#"{"b": "],\":"}"#, "[]"]);
        assert_eq!(["a\\", "b", "c", "d"].map(|name| member(TRICKY, name)), [Some("-1e3"), None, Some("\"é\""), None]);
        assert_eq!(Vec::from_iter(strings(TRICKY).filter_map(text)), ["],\":", "é"]);
        assert_eq!(items(TRICKY).chain(items("[ ]")).count() + members(list).count(), 0);
        assert_eq!([8, 9].map(|most| check_count(TRICKY.as_bytes(), most).is_ok()), [false, true]);
    }

    #[test]
    fn text_that_is_cut_anywhere_is_walked_without_a_panic() {
        for (cut, _) in TRICKY.char_indices() {
            for json in [&TRICKY[..cut], &TRICKY[cut..]] {
                assert!(members(json).count() + items(json).count() + strings(json).count() <= json.len());
            }
        }
    }
}
