//! Reading and changing single files. A path may be relative or begin with `~`.

use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};

use crate::view::Selection;

/// Shows a file. The reply is a [`crate::view::View`].
#[derive(Serialize, Deserialize)]
pub struct ReadFile {
    pub path: String,
    pub selection: Selection,
}

/// Makes or replaces a file with the bytes of the next frame. The reply is a text for the model.
#[derive(Serialize, Deserialize)]
pub struct WriteFile {
    pub path: String,
    /// Whether the bytes are UTF-8 text, which takes on the encoding and line ends of the file that it replaces.
    pub is_text: bool,
    /// The encoding to store such a text in instead.
    pub encoding: Option<&'static Encoding>,
}

/// Replaces text in a file. The reply is a text for the model.
#[derive(Serialize, Deserialize)]
pub struct EditFile {
    pub path: String,
    pub old: String,
    pub new: String,
    /// Otherwise `old` must occur exactly once.
    pub replace_all: bool,
    pub encoding: Option<&'static Encoding>,
}
