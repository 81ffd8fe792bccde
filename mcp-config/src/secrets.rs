//! `${secret:NAME}`, which differs by workspace and so is filled in long after its file was read.
//!
//! Until then it stands as its name between two NULs, which no file or variable can hold.

use std::collections::{BTreeMap, BTreeSet};

use napbox_shared::mcp::{ServerDefinition, Transport};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::entry::check_endpoint;
use crate::{ServerConfig, ServerEntry};

const MARK: char = '\0';
/// All that has a meaning in any part of a URL.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// What stands for the secret `name` in a definition.
pub fn reference(name: &str) -> String {
    format!("{MARK}{name}{MARK}")
}

/// `text` with each secret as a file writes it.
pub fn spelled_out(text: &str) -> String {
    let spell =
        |(index, piece): (usize, &str)| if index % 2 == 1 { format!("${{secret:{piece}}}") } else { piece.into() };
    text.split(MARK).enumerate().map(spell).collect()
}

pub fn holds_reference(text: &str) -> bool {
    text.contains(MARK)
}

/// Whether a secret can have this name: 1 to 128 ASCII letters, digits and `_-.`.
pub fn is_valid_secret_name(name: &str) -> bool {
    (1..=128).contains(&name.len())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-.".contains(letter))
}

/// The names of the secrets that `transport` refers to.
pub fn names_in(transport: &Transport) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    edit_texts(&mut transport.clone(), |text, _| names.extend(text.split(MARK).skip(1).step_by(2).map(Into::into)));
    names
}

impl ServerEntry {
    /// This entry as a workspace with these secrets has it. It is disabled if one that it needs is missing.
    pub fn with_secrets(&self, secrets: &BTreeMap<String, String>) -> Self {
        match self {
            Self::Usable(server) if !server.secret_names.is_empty() => match fill_in(server, secrets) {
                Ok(definition) => {
                    Self::Usable(ServerConfig { definition: definition.into(), ..*server.clone() }.into())
                }
                Err(reason) => Self::Disabled { name: self.name().clone(), reason },
            },
            _ => self.clone(),
        }
    }
}

fn fill_in(server: &ServerConfig, secrets: &BTreeMap<String, String>) -> Result<ServerDefinition, String> {
    let mut definition = ServerDefinition::clone(&server.definition);
    for name in &server.secret_names {
        let value = secrets.get(name).ok_or_else(|| {
            format!("it needs the secret {name}, which this workspace lacks; set it among the workspace's `secrets`")
        })?;
        definition.secrets.insert(name.clone(), value.clone());
    }
    edit_texts(&mut definition.transport, |text, is_url| {
        let mut filled = String::new();
        for (index, piece) in text.split(MARK).enumerate() {
            match secrets.get(piece).filter(|_| index % 2 == 1) {
                // Only a secret that opens a URL may shape it.
                Some(value) if is_url && !filled.is_empty() => filled.extend(utf8_percent_encode(value, ESCAPED)),
                Some(value) => filled += value,
                None => filled += piece,
            }
        }
        *text = filled;
    });
    if let Transport::Http { endpoint, .. } = &definition.transport {
        let names = Vec::from_iter(server.secret_names.iter().cloned()).join(", ");
        check_endpoint(endpoint).map_err(|fault| format!("with the secrets filled in ({names}), it {fault}"))?;
    }
    Ok(definition)
}

/// Visits each text in which a secret may stand, and says whether it is a URL.
fn edit_texts(transport: &mut Transport, mut edit: impl FnMut(&mut String, bool)) {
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
