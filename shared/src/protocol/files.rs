//! Reading and changing single files. A path may be relative or begin with `~`.

use serde::{Deserialize, Serialize};

use crate::view::Window;

/// Shows a file. The reply is a [`crate::view::View`].
#[derive(Serialize, Deserialize)]
pub struct ReadFile {
    pub path: String,
    /// Which lines, if it is text.
    pub window: Window,
}

/// Makes or replaces a file with the bytes of the next frame. The reply is a text for the model.
#[derive(Serialize, Deserialize)]
pub struct WriteFile {
    pub path: String,
    /// Whether the bytes are UTF-8 text, which takes on the encoding and line ends of the file that it replaces.
    pub is_text: bool,
}

/// Replaces text in a file. The reply is a text for the model.
#[derive(Serialize, Deserialize)]
pub struct EditFile {
    pub path: String,
    pub old: String,
    pub new: String,
    /// Otherwise `old` must occur exactly once.
    pub replace_all: bool,
}
