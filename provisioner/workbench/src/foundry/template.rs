//! Puts a call's arguments into `argv` and `stdin`. What is put in is never looked at again, and no shell sees it.

use anyhow::Result;
use serde_json::Value;

use crate::refusal::refuse;

/// Stands for all the arguments, as JSON.
const ALL: &str = "*";
/// For all of one call's templates, which can name an argument thousands of times.
pub const MAX_BYTES: usize = 64 << 20;

enum Piece<'a> {
    Text(&'a str),
    Argument(&'a str),
}

fn pieces(mut template: &str) -> Vec<Piece<'_>> {
    let is_name = |name: &str| {
        name == ALL || (!name.is_empty() && name.chars().all(|it| it.is_alphanumeric() || "_-".contains(it)))
    };
    let mut pieces = Vec::new();
    while let Some((text, rest)) = template.split_once('{') {
        pieces.push(Piece::Text(text));
        template = match rest.split_once('}').filter(|(name, _)| is_name(name)) {
            Some((name, after)) => {
                pieces.push(Piece::Argument(name));
                after
            }
            None => {
                pieces.push(Piece::Text("{"));
                rest
            }
        };
    }
    pieces.push(Piece::Text(template));
    pieces.retain(|piece| !matches!(piece, Piece::Text("")));
    pieces
}

/// The arguments that `template` names.
pub fn names(template: &str) -> Vec<&str> {
    let name = |piece| match piece {
        Piece::Argument(name) if name != ALL => Some(name),
        _ => None,
    };
    pieces(template).into_iter().filter_map(name).collect()
}

/// A string goes in as it is, nothing for one that is missing, and any other value as JSON. The bytes are taken from
/// `room`.
pub fn fill(template: &str, arguments: &Value, room: &mut usize) -> Result<String> {
    let text = |piece| match piece {
        Piece::Text(text) => text.to_owned(),
        Piece::Argument(ALL) => arguments.to_string(),
        Piece::Argument(name) => match &arguments[name] {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        },
    };
    let mut filled = String::new();
    for part in pieces(template).into_iter().map(text) {
        if part.len() > *room {
            refuse!(InvalidArgument, "the arguments make `argv` and `stdin` over {MAX_BYTES} bytes; shorten them");
        }
        *room -= part.len();
        filled.push_str(&part);
    }
    Ok(filled)
}
