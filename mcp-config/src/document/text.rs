//! Reads a text file as editors and shells really save it.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use napbox_shared::view::Kind;

use super::Invalid;

/// Roomy, because `~/.claude.json` holds a history beside its servers.
const MAX_FILE_MIB: u64 = 32;

/// The text of a UTF-8 or UTF-16 file, without a byte order mark and with `\n` for every kind of line end.
pub fn read_text(path: &Path) -> Result<String, Invalid> {
    read_text_and_real_path(path).map(|(text, _)| text)
}

/// A sandbox can put a FIFO in the place of a file, which would block its reader for ever.
fn open_regular(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    let kind = file.metadata()?.file_type();
    let is_usable = kind.is_file() || kind.is_dir() || path == "/dev/null";
    if is_usable { Ok(file) } else { Err(io::Error::other("it is a pipe or a device; name a plain file")) }
}

pub fn read_text_and_real_path(path: &Path) -> Result<(String, PathBuf), Invalid> {
    let limit = MAX_FILE_MIB << 20;
    let mut bytes = Vec::new();
    let read = |file: File| {
        (&file).take(limit + 1).read_to_end(&mut bytes)?;
        // Asked of the open file where the system can tell, since a link may have changed meanwhile.
        std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).or_else(|_| path.canonicalize())
    };
    let real_path = open_regular(path).and_then(read).map_err(|error| match error.kind() {
        ErrorKind::NotFound => Invalid::in_file(path, "there is no such file; create it or correct the path"),
        ErrorKind::IsADirectory => Invalid::in_file(path, "this is a folder; name the file in it"),
        _ => Invalid::in_file(path, format!("cannot be read: {error}")),
    })?;
    if bytes.len() as u64 > limit {
        return Err(Invalid::in_file(path, format!("is over {MAX_FILE_MIB} MiB; move the settings to a smaller file")));
    }
    let text = decode_text(&bytes)
        .map_err(|line| Invalid::at_line(path, line, "this is not Unicode text; save the file as UTF-8"))?;
    Ok((text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"), real_path))
}

/// Reads UTF-8 or UTF-16, and keeps a byte order mark. The error is the line of the first bad byte.
pub fn decode_text(bytes: &[u8]) -> Result<Cow<'_, str>, usize> {
    let (text, is_damaged) = Kind::of_document(bytes).encoding().decode_without_bom_handling(bytes);
    // UTF-32 decodes without damage, and shows in its zero bytes.
    match text.find(if is_damaged { char::REPLACEMENT_CHARACTER } else { '\0' }) {
        Some(bad) => Err(text[..bad].split('\n').count()),
        None => Ok(text),
    }
}
