//! `${secret:NAME}`, which differs by workspace and so is filled in long after its file was read.
//!
//! Until then its placeholder is its name between two NULs, which no file or variable can hold.

use std::collections::BTreeSet;

use napbox_shared::mcp::Transport;

pub const DELIMITER: char = '\0';
#[rustfmt::skip]
const SECRET_ENDINGS: &[&str] = &[
    "auth", "authorization", "bearer", "cookie", "credential", "credentials", "key", "passphrase", "passwd", "password",
    "secret", "signature", "token",
];
const SECRET_WORDS: &[&str] = &["jwt", "pass", "pat", "sig"];

/// Whether a variable, header or flag of this name is likely to hold a secret.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.split(|letter: char| !letter.is_ascii_alphabetic())
        .any(|word| SECRET_WORDS.contains(&word) || SECRET_ENDINGS.iter().any(|ending| word.ends_with(ending)))
}

/// The placeholder for the secret `name` in a definition.
pub fn reference(name: &str) -> String {
    format!("{DELIMITER}{name}{DELIMITER}")
}

/// `text` with each secret as a file writes it.
pub fn spelled_out(text: &str) -> String {
    let spell =
        |(index, piece): (usize, &str)| if index % 2 == 1 { format!("${{secret:{piece}}}") } else { piece.into() };
    text.split(DELIMITER).enumerate().map(spell).collect()
}

pub fn holds_reference(text: &str) -> bool {
    text.contains(DELIMITER)
}

/// Whether a secret can have this name: 1 to 128 ASCII letters, digits and `_-.`.
pub fn is_valid_secret_name(name: &str) -> bool {
    (1..=128).contains(&name.len())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-.".contains(letter))
}

/// The names of the secrets that `transport` refers to.
pub fn names_in(transport: &Transport) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    edit_texts(&mut transport.clone(), |text, _| {
        names.extend(text.split(DELIMITER).skip(1).step_by(2).map(Into::into))
    });
    names
}

/// Visits each text in which a secret may stand, and says whether it is a URL.
pub fn edit_texts(transport: &mut Transport, mut edit: impl FnMut(&mut String, bool)) {
    let launch = match transport {
        Transport::Stdio(launch) => Some(launch),
        Transport::Http { endpoint, launch } => {
            edit(&mut endpoint.url, true);
            endpoint.headers.values_mut().for_each(|value| edit(value, false));
            launch.as_mut()
        }
    };
    if let Some(launch) = launch {
        launch.args.iter_mut().chain(launch.env.values_mut()).for_each(|text| edit(text, false));
    }
}
