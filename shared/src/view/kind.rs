//! Tells what a file is from its first bytes.

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

/// How much of a file's start [`Kind::of`] should be given.
pub const SNIFFED_BYTES: u64 = 8 << 10;

const IMAGE_SIGNATURES: &[&[u8]] = &[b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff", b"GIF87a", b"GIF89a", b"II*\0", b"MM\0*"];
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
    (4, b"ftyp", "MP4, HEIF or AVIF media"),
    (8, b"WAVE", "WAV audio"),
    (0, b"ID3", "MP3 audio"),
    (0, b"OggS", "Ogg media"),
    (0, b"wOF", "web font"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// UTF-16, or else UTF-8, which stands for anything that agrees with ASCII.
    Text(&'static Encoding),
    Image,
    Pdf,
    /// A known format that is not shown, in a few words.
    Binary(&'static str),
    /// It holds a NUL, and has no known format.
    Unknown,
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
            _ if has(0, b"%PDF-") => Self::Pdf,
            // Before the signatures, some of which are ordinary words.
            _ if is_utf8 && !has_nul => Self::Text(UTF_8),
            _ if IMAGE_SIGNATURES.iter().any(|signature| has(0, signature)) => Self::Image,
            _ if has(0, b"RIFF") && has(8, b"WEBP") || has(0, b"BM") && has(6, b"\0\0\0\0") => Self::Image,
            Some((_, signature, what)) if has_nul || signature.len() > 2 => Self::Binary(what),
            _ if has(0, b"\xff\xfe") || is_utf16(1) => Self::Text(UTF_16LE),
            _ if has(0, b"\xfe\xff") || is_utf16(0) => Self::Text(UTF_16BE),
            _ if has_nul => Self::Unknown,
            _ => Self::Text(UTF_8),
        }
    }

    /// As [`of`](Self::of), for a call that may name an encoding. A byte order mark or a known format overrules it.
    pub fn as_named(start: &[u8], named: Option<&'static Encoding>) -> Self {
        match (Self::of(start), named) {
            (Self::Text(_) | Self::Unknown, Some(named)) => {
                Self::Text(Encoding::for_bom(start).map_or(named, |(marked, _)| marked))
            }
            (Self::Pdf, Some(named)) if start.is_ascii() => Self::Text(named),
            (kind, _) => kind,
        }
    }

    /// Detects the kind of a settings file or manifest, which begins in ASCII whatever language follows.
    pub fn of_document(stored: &[u8]) -> Self {
        const TWO_UTF16_LETTERS: usize = 4;
        Self::of(&stored[..stored.len().min(TWO_UTF16_LETTERS)])
    }

    /// What is not UTF-16 counts as UTF-8.
    pub fn encoding(self) -> &'static Encoding {
        if let Self::Text(encoding) = self { encoding } else { UTF_8 }
    }
}
