//! Shows a file to a model: a page of numbered lines, a notebook's cells, an image, or a short description.
//!
//! The gateway uses this for the sandbox's files, and the host for skills and uploads while the sandbox sleeps.

mod encoding;
mod kind;
mod notebook;
mod page;

use std::io::{self, BufReader, Read};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use encoding_rs::{Encoding, UTF_8};
use serde::{Deserialize, Serialize};

pub use encoding::decoding;
pub use kind::{Kind, SNIFFED_BYTES};
pub use notebook::is_notebook_name;
pub use page::{MAX_PAGE_BYTES, Page, Window};

/// For an image or a notebook, which is held whole.
const MAX_WHOLE_BYTES: u64 = 32 << 20;

/// Which part of a file to show, and how to decode it.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Selection {
    pub window: Window,
    /// The first and the last page of a PDF, counted from 1.
    pub pages: Option<(u32, u32)>,
    pub encoding: Option<&'static Encoding>,
}

#[derive(Serialize, Deserialize)]
pub struct View(pub Vec<Part>);

#[derive(Serialize, Deserialize)]
pub enum Part {
    Text(String),
    /// An image file in base64, not yet checked or scaled.
    Image(String),
}

impl View {
    pub fn text(text: String) -> Self {
        Self(vec![Part::Text(text)])
    }

    /// Reads a text in constant memory, and only as far as needed. `name` and `size` serve to describe the file.
    ///
    /// `None` for a PDF, which is parsed only in the sandbox.
    pub fn of(mut file: impl Read, name: &str, size: u64, selection: Selection) -> io::Result<Option<Self>> {
        let mut start = Vec::new();
        file.by_ref().take(SNIFFED_BYTES).read_to_end(&mut start)?;
        let whole = start.as_slice().chain(file);
        let binary = |what: &str, advice: &str| {
            Self::text(format!("{name} is a binary file ({what}, {size} bytes), so it is not shown. {advice}"))
        };
        Ok(Some(match Kind::as_named(&start, selection.encoding) {
            Kind::Pdf => return Ok(None),
            _ if selection.pages.is_some() => {
                return Err(io::Error::other("`pages` is for a PDF, which this is not; use `offset` and `limit`"));
            }
            Kind::Text(encoding) if is_notebook_name(name) && selection.encoding.is_none() => {
                let text = read_whole(decoding(whole, encoding), size, "give `encoding` utf-8 to read its JSON")?;
                match notebook::show(&text, selection.window) {
                    Ok(view) => view,
                    Err(fault) => {
                        let lines = Page::read(text.as_slice(), selection.window)?.with_remarks(name, UTF_8);
                        Self::text(format!(
                            "[It is not a valid notebook of format 4 ({fault}), so this is its text.]\n{lines}"
                        ))
                    }
                }
            }
            Kind::Text(encoding) => {
                let lines = BufReader::with_capacity(64 << 10, decoding(whole, encoding));
                Self::text(Page::read(lines, selection.window)?.with_remarks(name, encoding))
            }
            Kind::Image => {
                Self(vec![Part::Image(BASE64.encode(read_whole(whole, size, "read a smaller copy of it")?))])
            }
            Kind::Binary(what) => binary(what, "Look into it with a command."),
            Kind::Unknown => binary("of no known format", "If it is text with a NUL in it, give its `encoding`."),
        }))
    }
}

fn read_whole(file: impl Read, size: u64, advice: &str) -> io::Result<Vec<u8>> {
    if size > MAX_WHOLE_BYTES {
        return Err(io::Error::other(format!(
            "{size} bytes is over the limit of {} MiB; {advice}",
            MAX_WHOLE_BYTES >> 20
        )));
    }
    let mut bytes = Vec::new();
    file.take(MAX_WHOLE_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}
