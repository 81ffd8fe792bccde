//! Opens a file for `grep`, and keeps account of the files whose matches the results would otherwise hide.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};
use napbox_shared::view::{Kind, SNIFFED_BYTES, decoding};
use parking_lot::Mutex;

use super::listing::Listing;
use crate::files;

/// Beyond this, a binary file is searched only if it is named, and a text is not checked for its encoding.
const MAX_EXAMINED_BYTES: u64 = 16 << 20;
const MAX_NAMED: usize = 10;

pub struct Contents<R> {
    /// In UTF-8, if the file is text.
    pub reader: R,
    pub kind: Kind,
}

pub fn open(path: &Path, encoding: Option<&'static Encoding>) -> io::Result<Contents<impl Read + use<>>> {
    let mut file = BufReader::with_capacity(SNIFFED_BYTES as usize, files::open(path)?);
    // One tree often has both.
    let is_utf8 = || examine(path).is_ok_and(|start| !start.is_ascii() && !has_bad_bytes(&start));
    let kind = Kind::as_named(file.fill_buf()?, encoding.map(|named| if is_utf8() { UTF_8 } else { named }));
    Ok(Contents { reader: decoding(file, kind.encoding()), kind })
}

pub fn is_large(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.len() > MAX_EXAMINED_BYTES)
}

/// Whether a file that counts as UTF-8 has bytes that are not.
pub fn has_other_encoding(path: &Path, kind: Kind) -> bool {
    kind == Kind::Text(UTF_8) && examine(path).is_ok_and(|start| has_bad_bytes(&start))
}

fn examine(path: &Path) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    files::open(path)?.take(MAX_EXAMINED_BYTES).read_to_end(&mut start).and(Ok(start))
}

fn has_bad_bytes(start: &[u8]) -> bool {
    str::from_utf8(start).is_err_and(|error| error.error_len().is_some())
}

/// Files that are left out of the results for one reason: their number, and the first few.
#[derive(Default)]
pub struct LeftOut(Mutex<(u64, Vec<Box<Path>>)>);

impl LeftOut {
    pub fn add(&self, path: &Path) {
        let (count, first) = &mut *self.0.lock();
        *count += 1;
        first.push(path.into());
        first.sort();
        first.truncate(MAX_NAMED);
    }

    pub fn remark_in(self, listing: &mut Listing, what: &str, advice: &str) {
        let (count, first) = self.0.into_inner();
        let names = first.iter().map(|path| listing.name(path)).collect::<Vec<_>>().join(", ");
        let more = if count > first.len() as u64 {
            format!(" and {} more", count - first.len() as u64)
        } else {
            String::new()
        };
        listing.remarks.extend((count > 0).then(|| format!("[{what}: {names}{more}. {advice}.]")));
    }
}
