//! Reads the `NAME=value` files that `envFile` names. Values are taken as written, as editors take them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::document::{Invalid, read_text_and_real_path};

#[derive(Clone)]
pub struct EnvFilePath {
    /// With its links.
    pub as_named: PathBuf,
    /// Of the file that was read, whatever links led to it at that moment.
    pub real: PathBuf,
}

pub struct EnvFile {
    pub path: EnvFilePath,
    pub variables: BTreeMap<String, String>,
}

pub fn read(path: &Path) -> Result<EnvFile, Invalid> {
    let (text, real) = read_text_and_real_path(path)?;
    let mut variables = BTreeMap::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        if !rest.starts_with('#') {
            let (name, value, after) = assignment(rest).ok_or_else(|| {
                let line = text[..text.len() - rest.len()].split('\n').count();
                Invalid::at_line(path, line, "write NAME=value, and close any quote that the value opens")
            })?;
            variables.insert(name.to_owned(), value);
            rest = after;
        }
        rest = rest.split_once('\n').map_or("", |(_, next)| next.trim_start());
    }
    Ok(EnvFile { path: EnvFilePath { as_named: path.into(), real }, variables })
}

/// The name, the value and what follows the value.
fn assignment(text: &str) -> Option<(&str, String, &str)> {
    let (name, rest) = text.strip_prefix("export ").unwrap_or(text).split_once('=')?;
    let name = name.trim_matches([' ', '\t']);
    let (value, after) = match rest.trim_start_matches([' ', '\t']).split_at_checked(1) {
        Some(("'", quoted)) => quoted.split_once('\'').map(|(value, after)| (value.to_owned(), after))?,
        Some(("\"", quoted)) => unescape(quoted)?,
        _ => {
            let (line, after) = rest.split_at(rest.find('\n').unwrap_or(rest.len()));
            let comment = line.match_indices('#').find(|(at, _)| line[..*at].ends_with([' ', '\t']));
            (line[..comment.map_or(line.len(), |(at, _)| at)].trim().to_owned(), after)
        }
    };
    let is_name = !name.is_empty() && !name.contains(|letter: char| letter.is_whitespace() || letter.is_control());
    (is_name && !value.contains('\0')).then_some((name, value, after))
}

/// The text up to the closing double quote, and what follows that.
fn unescape(text: &str) -> Option<(String, &str)> {
    let mut value = String::new();
    let mut letters = text.chars();
    loop {
        match letters.next()? {
            '"' => return Some((value, letters.as_str())),
            '\\' => match letters.next()? {
                'n' => value.push('\n'),
                'r' => value.push('\r'),
                escaped @ ('"' | '\\') => value.push(escaped),
                other => value.extend(['\\', other]),
            },
            letter => value.push(letter),
        }
    }
}
