//! The ways besides `${NAME}` in which clients let a file name a variable.

use std::borrow::Cow;

#[derive(Clone, Copy)]
pub enum Spelling {
    Braces,
    /// Also `$NAME`, as in Gemini CLI.
    Bare,
    /// Also `{env:NAME}` and `{file:PATH}`.
    Opencode,
}

impl Spelling {
    /// Rewrites each variable in the form `${…}`.
    pub fn with_braces(self, text: &str) -> Cow<'_, str> {
        let mark = match self {
            Self::Braces => return text.into(),
            Self::Bare => '$',
            Self::Opencode => '{',
        };
        let mut pieces = text.split(mark);
        let mut rewritten = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let end =
                piece.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_').unwrap_or(piece.len());
            let (word, rest) = piece.split_at(end);
            rewritten += &match self {
                _ if rewritten.ends_with('$') => format!("{mark}{piece}"),
                Self::Bare if word.starts_with(|first: char| !first.is_ascii_digit()) => format!("${{{word}}}{rest}"),
                Self::Opencode if matches!(word, "env" | "file") && rest.starts_with(':') && rest.contains('}') => {
                    format!("${{{piece}")
                }
                _ => format!("{mark}{piece}"),
            };
        }
        rewritten.into()
    }
}

/// Whether a client would fill in `${reference}`, as it does `${file:~/key}`. A shell's `${name:0:3}` is no such form.
pub fn is_of_a_client(reference: &str) -> bool {
    let names_a_source = reference.split_once(':').is_some_and(|(kind, rest)| {
        kind.starts_with(|first: char| first.is_ascii_lowercase())
            && kind.chars().all(|letter| letter.is_ascii_alphabetic())
            && rest.starts_with(|first: char| first.is_alphabetic() || "/~._".contains(first))
    });
    let is_template = reference
        .strip_prefix('{')
        .is_some_and(|rest| ["secrets.", "inputs."].iter().any(|it| rest.trim_start().starts_with(it)));
    names_a_source || is_template || reference.starts_with("user_config.")
}
