//! Turns a command's output into text, a piece at a time.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use encoding_rs::{Decoder, UTF_8};
use schemars::JsonSchema;
use serde::Deserialize;

/// Of the output. With `utf-8`, bytes that are not that become U+FFFD.
#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
pub enum Encoding {
    #[default]
    #[serde(rename = "utf-8")]
    Utf8,
    #[serde(rename = "base64")]
    Base64,
}

pub enum Encoder {
    /// It keeps the start of a character that the next piece ends.
    Utf8(Decoder),
    Base64,
}

impl Encoder {
    pub fn new(encoding: Encoding) -> Self {
        match encoding {
            Encoding::Utf8 => Self::Utf8(UTF_8.new_decoder_without_bom_handling()),
            Encoding::Base64 => Self::Base64,
        }
    }

    /// Nothing may follow the piece that `is_last`.
    pub fn encode(&mut self, bytes: &[u8], is_last: bool) -> String {
        let Self::Utf8(decoder) = self else { return STANDARD.encode(bytes) };
        let mut text = String::with_capacity(decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default());
        let _all_was_read = decoder.decode_to_string(bytes, &mut text, is_last);
        text
    }
}
