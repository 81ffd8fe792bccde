//! Substitutes a call's arguments into `argv` and `stdin`. Values are not expanded again, and no shell sees them.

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

/// Strings are inserted verbatim, missing arguments as nothing, and other values as JSON. The result's length is
/// subtracted from `bytes_left`.
pub fn fill(template: &str, arguments: &Value, bytes_left: &mut usize) -> Result<String> {
    let mut filled = String::new();
    for piece in pieces(template) {
        let part = match piece {
            Piece::Text(text) => text.to_owned(),
            Piece::Argument(ALL) => arguments.to_string(),
            Piece::Argument(name) => match &arguments[name] {
                Value::Null => String::new(),
                Value::String(text) => text.clone(),
                other => other.to_string(),
            },
        };
        if part.len() > *bytes_left {
            refuse!(InvalidArgument, "the arguments make `argv` and `stdin` over {MAX_BYTES} bytes; shorten them");
        }
        *bytes_left -= part.len();
        filled.push_str(&part);
    }
    Ok(filled)
}
