//! Tells what a file is from its first bytes.

use serde::{Deserialize, Serialize};

use super::TextEncoding;

/// How much of a file's start [`Kind::of`] should be given.
pub const SNIFFED_BYTES: u64 = 8 << 10;

/// Offset, magic bytes and description.
const SIGNATURES: &[(usize, &[u8], &str)] = &[
    (0, b"\xff\xfe\0\0", "UTF-32 text"),
    (0, b"\0\0\xfe\xff", "UTF-32 text"),
    (0, b"PK\x03\x04", "zip archive or office document"),
    (0, b"\xd0\xcf\x11\xe0", "legacy office document"),
    (0, b"\x1f\x8b", "gzip data"),
    (0, b"BZh", "bzip2 data"),
    (0, b"\xfd7zXZ", "xz data"),
    (0, b"\x28\xb5\x2f\xfd", "zstd data"),
    (0, b"7z\xbc\xaf", "7z archive"),
    (257, b"ustar", "tar archive"),
    (0, b"\x7fELF", "ELF program or library"),
    (0, b"MZ", "Windows program"),
    (0, b"\0asm", "WebAssembly module"),
    (0, b"SQLite format 3", "SQLite database"),
    (0, b"PAR1", "Parquet table"),
    (0, b"\x93NUMPY", "NumPy array"),
    (0, b"II*\0", "TIFF image"),
    (0, b"MM\0*", "TIFF image"),
    (0, b"BM", "BMP image"),
    (4, b"ftyp", "MP4 or HEIF media"),
    (8, b"WAVE", "WAV audio"),
    (0, b"ID3", "MP3 audio"),
    (0, b"OggS", "Ogg media"),
    (0, b"wOF", "web font"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Text, perhaps with some bytes that are not valid.
    Text(TextEncoding),
    /// An image that models can see.
    Image(ImageFormat),
    /// Anything else, in a few words.
    Binary(&'static str),
}

/// The formats that models can see.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ImageFormat {
    Png,
    Jpeg,
    Gif,
    Webp,
}

impl Kind {
    pub fn of(start: &[u8]) -> Self {
        let has = |offset: usize, signature: &[u8]| start.get(offset..).is_some_and(|rest| rest.starts_with(signature));
        let has_nul = start.contains(&0);
        let is_utf8 = str::from_utf8(start).err().is_none_or(|error| error.error_len().is_none());
        let is_utf16 = |zero_at: usize| {
            let is_latin = |pair: &&[u8]| pair[zero_at] == 0 && pair[1 - zero_at] >= b'\t';
            let units = start.chunks_exact(2);
            start.len() >= 4
                && !units.clone().any(|pair| pair == [0, 0])
                && units.filter(is_latin).count() * 20 >= start.len() * 9
        };
        let signed = SIGNATURES.iter().find(|(offset, signature, _)| has(*offset, signature));
        match signed {
            _ if has(0, b"%PDF-") => Self::Binary("PDF document"),
            // Before the signatures, some of which are ordinary words.
            _ if is_utf8 && !has_nul => Self::Text(TextEncoding::Utf8),
            _ if has(0, b"\x89PNG\r\n\x1a\n") => Self::Image(ImageFormat::Png),
            _ if has(0, b"\xff\xd8\xff") => Self::Image(ImageFormat::Jpeg),
            _ if has(0, b"GIF87a") || has(0, b"GIF89a") => Self::Image(ImageFormat::Gif),
            _ if has(0, b"RIFF") && has(8, b"WEBP") => Self::Image(ImageFormat::Webp),
            Some((_, signature, what)) if has_nul || signature.len() > 2 => Self::Binary(what),
            _ if has(0, b"\xff\xfe") || is_utf16(1) => Self::Text(TextEncoding::Utf16Le),
            _ if has(0, b"\xfe\xff") || is_utf16(0) => Self::Text(TextEncoding::Utf16Be),
            _ if has_nul => Self::Binary("of no known format"),
            _ => Self::Text(TextEncoding::Utf8),
        }
    }

    /// Detects the kind of a settings file or manifest, which begins in ASCII whatever language follows.
    pub fn of_document(stored: &[u8]) -> Self {
        const TWO_UTF16_LETTERS: usize = 4;
        Self::of(&stored[..stored.len().min(TWO_UTF16_LETTERS)])
    }

    /// What is not UTF-16 counts as UTF-8.
    pub fn encoding(self) -> TextEncoding {
        if let Self::Text(encoding) = self { encoding } else { TextEncoding::Utf8 }
    }
}

impl ImageFormat {
    pub fn mime_type(self) -> &'static str {
        match self {
            Self::Png => "image/png",
            Self::Jpeg => "image/jpeg",
            Self::Gif => "image/gif",
            Self::Webp => "image/webp",
        }
    }
}
