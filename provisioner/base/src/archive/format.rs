//! Detects an archive's format from its first bytes.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use anyhow::Result;
use flate2::bufread::GzDecoder;

use super::damaged;
use crate::ErrorKind;

const TAR_BLOCK_BYTES: usize = 512;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const OTHER_FORMATS: [(&[u8], &str); 7] = [
    (b"BZh", "bzip2"),
    (b"\xfd7zXZ\0", "xz"),
    (b"7z\xbc\xaf\x27\x1c", "7z"),
    (b"Rar!\x1a\x07", "rar"),
    (b"\x28\xb5\x2f\xfd", "zstd"),
    (b"\x04\x22\x4d\x18", "lz4"),
    (b"\x1f\x9d", "compress"),
];

/// The whole archive, with any gzip layer removed.
pub enum Format<'a> {
    Zip(Box<dyn Read + 'a>),
    Tar(Box<dyn Read + 'a>),
}

impl<'a> Format<'a> {
    pub fn of(input: &'a mut dyn Read) -> Result<Self> {
        let (mut head, mut whole) = peek(input)?;
        if head.starts_with(&GZIP_MAGIC) {
            (head, whole) = peek(Gzip(Some(GzDecoder::new(BufReader::new(whole)))))?;
        }
        if is_tar(&head) {
            Ok(Self::Tar(whole))
        } else if [b"PK\x03\x04", b"PK\x05\x06"].iter().any(|magic| head.starts_with(*magic)) {
            Ok(Self::Zip(whole))
        } else {
            Err(ErrorKind::Invalid.error(unknown_format_message(&head)).into())
        }
    }
}

fn peek<'a>(mut input: impl Read + 'a) -> Result<(Vec<u8>, Box<dyn Read + 'a>)> {
    let mut head = Vec::new();
    input.by_ref().take(TAR_BLOCK_BYTES as u64).read_to_end(&mut head).map_err(damaged)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(input))))
}

/// The oldest tars have no magic number, but all have a checksum. An empty tar is all zeros.
fn is_tar(head: &[u8]) -> bool {
    head.len() == TAR_BLOCK_BYTES && {
        let header = tar::Header::from_byte_slice(head);
        let mut summed = header.clone();
        summed.set_cksum();
        head[257..].starts_with(b"ustar")
            || header.cksum().ok() == summed.cksum().ok()
            || head.iter().all(|byte| *byte == 0)
    }
}

fn unknown_format_message(head: &[u8]) -> String {
    if let Some((_, name)) = OTHER_FORMATS.iter().find(|(magic, _)| head.starts_with(magic)) {
        return format!("it is in the {name} format, which napbox does not read; pack it again as zip or tar.gz");
    }
    // Skips a byte order mark and the zero bytes of UTF-16.
    let text: Vec<_> = head.iter().copied().filter(u8::is_ascii_graphic).collect();
    if head.is_empty() {
        "it is empty; give a zip, tar or tar.gz archive".into()
    } else if text.starts_with(b"---") {
        "it looks like a bare SKILL.md, not an archive; put it in a folder as SKILL.md, and zip or name that folder"
            .into()
    } else if text.starts_with(b"<") {
        "it looks like a web page, not a zip, tar or tar.gz archive; download the file itself".into()
    } else {
        "it is not a zip, tar or tar.gz archive; pack it as one of those".into()
    }
}

/// Reads every member of a gzip file. Unlike `MultiGzDecoder`, it allows the zeros that BSD tar pads with.
struct Gzip<R>(Option<GzDecoder<R>>);

impl<R: BufRead> Read for Gzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            let count = member.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            let has_more = member.get_mut().fill_buf()?.first() == Some(&GZIP_MAGIC[0]);
            self.0 = self.0.take().filter(|_| has_more).map(|member| GzDecoder::new(member.into_inner()));
        }
        Ok(0)
    }
}
