//! Shows a Jupyter notebook as its cells, with their outputs and pictures.

use serde::Deserialize;
use serde::de::Error as _;
use serde_json::value::RawValue;

use super::{MAX_PAGE_BYTES, Part, View, Window};
use crate::json;
use crate::terminal::plain_text;

const MAX_OUTPUT_BYTES: usize = 10_000;
/// Model APIs limit the images of a request, so a page ends with the cell that reaches this.
const MAX_IMAGES: usize = 10;
const IMAGE_TYPES: [&str; 5] = ["image/png", "image/jpeg", "image/gif", "image/webp", "image/bmp"];
const TEXT_TYPES: [&str; 4] = ["text/markdown", "text/plain", "text/latex", "text/html"];

/// Lists and maps stay raw and are walked, so memory follows the page.
#[derive(Deserialize)]
struct Notebook<'a> {
    #[serde(borrow)]
    cells: &'a RawValue,
}

#[derive(Deserialize)]
struct Cell<'a> {
    cell_type: String,
    source: &'a RawValue,
    #[serde(borrow)]
    outputs: Option<&'a RawValue>,
    #[serde(borrow)]
    attachments: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Output<'a> {
    #[serde(borrow)]
    text: Option<&'a RawValue>,
    #[serde(borrow)]
    data: Option<&'a RawValue>,
    ename: Option<String>,
    evalue: Option<String>,
    #[serde(borrow)]
    traceback: Option<&'a RawValue>,
}

#[derive(Default)]
struct Shown {
    parts: Vec<Part>,
    text_bytes: usize,
    images: usize,
}

pub fn is_notebook_name(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, extension)| extension.eq_ignore_ascii_case("ipynb"))
}

/// `window` counts cells.
pub fn show(json: &[u8], window: Window) -> serde_json::Result<View> {
    let Notebook { cells } = object(str::from_utf8(json).map_err(serde_json::Error::custom)?)?;
    let cells = cells.get();
    if !cells.starts_with('[') {
        return Err(serde_json::Error::custom("`cells` is not a list"));
    }
    let first = window.offset.max(1) as usize;
    let limit = if window.limit == 0 { usize::MAX } else { window.limit as usize };
    let mut shown = Shown::default();
    let mut last = first - 1;
    for cell in json::items(cells).skip(last).take(limit) {
        if shown.text_bytes >= MAX_PAGE_BYTES || shown.images >= MAX_IMAGES {
            break;
        }
        last += 1;
        shown.add_cell(last, object(cell)?)?;
    }
    let total = json::items(cells).count();
    if first > total {
        shown.add_text(&format!("[The notebook has {total} cells, so none is at offset {first}.]"));
    } else if last < total {
        shown.add_text(&format!("[Cells {first} to {last} of {total}. Go on with offset {}.]", last + 1));
    }
    shown.add_text("[`edit` works on the notebook's JSON, which `read` shows with `encoding` utf-8.]");
    Ok(View(shown.parts))
}

impl Shown {
    fn add_cell(&mut self, number: usize, cell: Cell) -> serde_json::Result<()> {
        self.add_text(&format!("[Cell {number}, {:.20}]", cell.cell_type));
        self.add_shortened(&joined(cell.source.get(), "")?, MAX_PAGE_BYTES);
        for (_, attachment) in json::members(text_of(cell.attachments)) {
            if self.text_bytes >= 2 * MAX_PAGE_BYTES {
                self.add_text("[More attachments are left out.]");
                break;
            }
            self.add_bundle(attachment)?;
        }
        let mut outputs = json::items(text_of(cell.outputs));
        while let Some(output) = outputs.next() {
            if self.text_bytes >= 2 * MAX_PAGE_BYTES {
                self.add_text(&format!("[{} more outputs are left out.]", 1 + outputs.count()));
                break;
            }
            let Output { text, data, ename, evalue, traceback } = object(output)?;
            self.add_text(&match ename {
                Some(name) => format!("[Error {name:.200}: {:.2000}]", evalue.unwrap_or_default()),
                None => "[Output]".into(),
            });
            let text = match (text, traceback) {
                (Some(text), _) => joined(text.get(), "")?,
                (_, Some(traceback)) => joined(traceback.get(), "\n")?,
                _ => String::new(),
            };
            self.add_shortened(&plain_text(text.as_bytes()), MAX_OUTPUT_BYTES);
            self.add_bundle(text_of(data))?;
        }
        Ok(())
    }

    /// `bundle` is one value in several media types.
    fn add_bundle(&mut self, bundle: &str) -> serde_json::Result<()> {
        let first_of = |types: &[&str]| types.iter().find_map(|name| json::member(bundle, name));
        match (
            first_of(&IMAGE_TYPES),
            first_of(&TEXT_TYPES),
            json::members(bundle).next().and_then(|(key, _)| json::text(key)),
        ) {
            (Some(_), ..) if self.images >= 2 * MAX_IMAGES => self.add_text("[A picture is left out.]"),
            (Some(image), ..) => {
                self.images += 1;
                self.parts.push(Part::Image(joined(image, "")?.split_ascii_whitespace().collect()));
            }
            (_, Some(text), _) => self.add_shortened(&plain_text(joined(text, "")?.as_bytes()), MAX_OUTPUT_BYTES),
            (.., Some(other)) => self.add_text(&format!("[{other:.100} is not shown.]")),
            _ => {}
        }
        Ok(())
    }

    /// Keeps the start and the end.
    fn add_shortened(&mut self, text: &str, limit: usize) {
        if text.len() <= limit {
            return self.add_text(text);
        }
        let head = text.floor_char_boundary(limit / 2);
        let tail = text.ceil_char_boundary(text.len() - limit / 2);
        self.add_text(&format!("{}\n[... {} bytes left out ...]\n{}", &text[..head], tail - head, &text[tail..]));
    }

    fn add_text(&mut self, text: &str) {
        let line = format!("{text}{}", if text.is_empty() || text.ends_with('\n') { "" } else { "\n" });
        self.text_bytes += line.len();
        match self.parts.last_mut() {
            Some(Part::Text(earlier)) => *earlier += &line,
            _ if line.is_empty() => {}
            _ => self.parts.push(Part::Text(line)),
        }
    }
}

/// The parser's own error would quote all of a string that stands in an object's place.
fn object<'a, T: Deserialize<'a>>(json: &'a str) -> serde_json::Result<T> {
    match json.trim_ascii_start().starts_with('"') {
        true => Err(serde_json::Error::custom("a string stands in place of an object")),
        false => serde_json::from_str(json),
    }
}

fn text_of(member: Option<&RawValue>) -> &str {
    member.map_or("", RawValue::get)
}

/// The format keeps a text as one string, or as a list of its lines.
fn joined(text: &str, separator: &str) -> serde_json::Result<String> {
    if !text.starts_with('[') {
        return serde_json::from_str(text);
    }
    let mut whole = String::new();
    for (index, line) in json::items(text).enumerate() {
        whole.extend([if index == 0 { "" } else { separator }, &serde_json::from_str::<String>(line)?]);
    }
    Ok(whole)
}
