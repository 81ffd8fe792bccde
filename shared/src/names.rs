//! Validated name types, content hashes and random tokens.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

#[derive(Debug, thiserror::Error)]
#[error("{name:?} is not a valid {kind}: {rule}")]
pub struct InvalidName {
    kind: &'static str,
    name: String,
    rule: &'static str,
}

macro_rules! checked_name {
    ($(#[$doc:meta])* $type:ident, $kind:literal, $rule:literal, $is_valid:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $type(String);

        impl $type {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $type {
            type Error = InvalidName;

            fn try_from(name: String) -> Result<Self, InvalidName> {
                if $is_valid(&name) {
                    return Ok(Self(name));
                }
                Err(InvalidName { kind: $kind, name: name.chars().take(200).collect(), rule: $rule })
            }
        }

        impl FromStr for $type {
            type Err = InvalidName;

            fn from_str(name: &str) -> Result<Self, InvalidName> {
                name.to_owned().try_into()
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.pad(&self.0)
            }
        }
    };
}

checked_name!(
    /// Names a workspace. Safe as a folder name and as a segment of a URL.
    WorkspaceId,
    "workspace id",
    "use 1 to 128 ASCII letters, digits and `-_.@`, starting with a letter or digit",
    |name: &str| {
        name.len() <= 128
            && name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.@".contains(letter))
    }
);

checked_name!(
    /// The operator's label for an MCP server, as other tools' files spell it.
    ServerName,
    "server name",
    "use 1 to 128 characters, none of them a control character",
    |name: &str| !name.trim().is_empty() && name.chars().count() <= 128 && !name.contains(char::is_control)
);

/// The SHA-256 of `content` in lower-case hexadecimal, for things that are named by what they hold.
pub fn sha256_hex(content: impl AsRef<[u8]>) -> String {
    hex(&Sha256::digest(content))
}

pub fn hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits.map(|digit| char::from(b"0123456789abcdef"[usize::from(digit)])).collect()
}

/// 128 random bits in hexadecimal, for tokens that must not be guessed.
pub fn random_token() -> String {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    hex(&bytes)
}
