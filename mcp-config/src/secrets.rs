//! `${secret:NAME}`, which differs by workspace and so is filled in long after its file was read.
//!
//! Until then a reference stands for it: its name between two NULs, which no file or variable can hold.

use std::collections::{BTreeMap, BTreeSet};

use napbox_shared::mcp::Transport;

pub const DELIMITER: char = '\0';
#[rustfmt::skip]
const SECRET_ENDINGS: &[&str] = &[
    "auth", "authorization", "bearer", "cookie", "credential", "credentials", "key", "passphrase", "passwd", "password",
    "secret", "signature", "token",
];
const SECRET_WORDS: &[&str] = &["jwt", "pass", "pat", "sig"];

/// A value that stays on the host. Parts of it may be a workspace's own secrets.
#[derive(Clone, PartialEq)]
pub struct Secret(pub(crate) String);

impl Secret {
    pub fn known(value: &str) -> Self {
        Self(value.replace(DELIMITER, ""))
    }

    pub(crate) fn of_the_workspace(name: &str) -> Self {
        Self(reference(name))
    }

    /// Its value in a workspace with these `secrets`. The error names the one that is missing.
    pub fn value(&self, secrets: &BTreeMap<String, String>) -> Result<String, String> {
        let fill = |(index, piece)| if index % 2 == 1 { look_up(secrets, piece) } else { Ok(piece) };
        // A key that was read from a file often ends in a line break.
        Ok(self.0.split(DELIMITER).enumerate().map(fill).collect::<Result<String, _>>()?.trim().into())
    }
}

pub fn look_up<'a>(secrets: &'a BTreeMap<String, String>, name: &str) -> Result<&'a str, String> {
    secrets.get(name).map(String::as_str).ok_or_else(|| {
        format!("it needs the secret {name}, which this workspace lacks; set it among the workspace's `secrets`")
    })
}

/// Whether a variable, header or flag of this name is likely to hold a secret.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.split(|letter: char| !letter.is_ascii_alphabetic())
        .any(|word| SECRET_WORDS.contains(&word) || SECRET_ENDINGS.iter().any(|ending| word.ends_with(ending)))
}

/// What stands for the secret `name` in a definition.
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
