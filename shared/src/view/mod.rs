//! Shows a file to a model: a page of numbered lines, an image, or a short description.
//!
//! The gateway uses this for the sandbox's files, and the host for skills' files while the sandbox sleeps.

mod encoding;
mod kind;
mod page;

use std::io::{self, BufReader, Read};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::{Deserialize, Serialize};

pub use encoding::TextEncoding;
pub use kind::{ImageFormat, Kind, SNIFFED_BYTES};
pub use page::{Page, Window};

/// As base64 this is 5 MiB, the most that models commonly take.
const MAX_IMAGE_BYTES: u64 = 3840 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub enum View {
    /// Numbered lines, or a description.
    Text(String),
    /// A whole image.
    Image { format: ImageFormat, base64: String },
}

impl View {
    /// Reads as little of `file` as `window` needs, in constant memory. `name` and `size` serve to describe it.
    pub fn of(mut file: impl Read, name: &str, size: u64, window: Window) -> io::Result<Self> {
        let mut start = Vec::new();
        file.by_ref().take(SNIFFED_BYTES).read_to_end(&mut start)?;
        let whole = start.as_slice().chain(file);
        Ok(match Kind::of(&start) {
            Kind::Text(encoding) => {
                let utf8 = DecodeReaderBytesBuilder::new()
                    .encoding(encoding.utf16())
                    .utf8_passthru(true)
                    .strip_bom(true)
                    .build(whole);
                let lines = BufReader::with_capacity(64 << 10, utf8);
                Self::Text(Page::read(lines, window)?.with_remarks(name))
            }
            Kind::Image(format) if size <= MAX_IMAGE_BYTES => {
                let mut bytes = Vec::new();
                whole.take(MAX_IMAGE_BYTES).read_to_end(&mut bytes)?;
                Self::Image { format, base64: BASE64.encode(bytes) }
            }
            Kind::Image(format) => Self::Text(format!(
                "{name} is an image ({}) of {size} bytes, over the limit of {MAX_IMAGE_BYTES}. Read a \
                 smaller copy of it.",
                format.mime_type()
            )),
            Kind::Binary(what) => Self::Text(format!(
                "{name} is a binary file ({what}, {size} bytes), so it is not shown. Look into it with \
                 a command."
            )),
        })
    }
}
