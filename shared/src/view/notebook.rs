//! Shows a Jupyter notebook as its cells, with their outputs and pictures.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{MAX_PAGE_BYTES, Part, View, Window};
use crate::terminal::plain_text;

const MAX_OUTPUT_BYTES: usize = 10_000;
/// Model APIs limit the images of a request, so a page ends with the cell that reaches this.
const MAX_IMAGES: usize = 10;
const IMAGE_TYPES: [&str; 5] = ["image/png", "image/jpeg", "image/gif", "image/webp", "image/bmp"];
const TEXT_TYPES: [&str; 4] = ["text/markdown", "text/plain", "text/latex", "text/html"];

/// Cells stay raw until they are shown, so memory follows the page.
#[derive(Deserialize)]
struct Notebook<'a> {
    #[serde(borrow)]
    cells: Vec<&'a RawValue>,
}

/// One value in several media types.
type Bundle<'a> = BTreeMap<String, &'a RawValue>;

#[derive(Deserialize)]
struct Cell<'a> {
    cell_type: String,
    source: &'a RawValue,
    #[serde(default, borrow)]
    outputs: Vec<&'a RawValue>,
    #[serde(borrow)]
    attachments: Option<BTreeMap<String, Bundle<'a>>>,
}

#[derive(Deserialize)]
struct Output<'a> {
    #[serde(borrow)]
    text: Option<&'a RawValue>,
    #[serde(default, borrow)]
    data: Bundle<'a>,
    ename: Option<String>,
    evalue: Option<String>,
    #[serde(default)]
    traceback: Vec<String>,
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
    let Notebook { cells } = serde_json::from_slice(json)?;
    let first = window.offset.max(1) as usize;
    let limit = if window.limit == 0 { usize::MAX } else { window.limit as usize };
    let mut shown = Shown::default();
    let mut last = first - 1;
    for cell in cells.iter().skip(last).take(limit) {
        if shown.text_bytes >= MAX_PAGE_BYTES || shown.images >= MAX_IMAGES {
            break;
        }
        last += 1;
        shown.add_cell(last, serde_json::from_str(cell.get())?)?;
    }
    let total = cells.len();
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
        self.add_shortened(&joined(cell.source)?, MAX_PAGE_BYTES);
        for attachment in cell.attachments.iter().flat_map(BTreeMap::values) {
            if self.text_bytes >= 2 * MAX_PAGE_BYTES {
                self.add_text("[More attachments are left out.]");
                break;
            }
            self.add_bundle(attachment)?;
        }
        for (index, output) in cell.outputs.iter().enumerate() {
            if self.text_bytes >= 2 * MAX_PAGE_BYTES {
                self.add_text(&format!("[{} more outputs are left out.]", cell.outputs.len() - index));
                break;
            }
            let Output { text, data, ename, evalue, traceback } = serde_json::from_str(output.get())?;
            self.add_text(&match ename {
                Some(name) => format!("[Error {name:.200}: {:.2000}]", evalue.unwrap_or_default()),
                None => "[Output]".into(),
            });
            let text = text.map_or_else(|| Ok(traceback.join("\n")), joined)?;
            self.add_shortened(&plain_text(text.as_bytes()), MAX_OUTPUT_BYTES);
            self.add_bundle(&data)?;
        }
        Ok(())
    }

    fn add_bundle(&mut self, bundle: &Bundle) -> serde_json::Result<()> {
        let first_of = |types: &[&str]| types.iter().find_map(|name| bundle.get(*name));
        match (first_of(&IMAGE_TYPES), first_of(&TEXT_TYPES), bundle.keys().next()) {
            (Some(_), ..) if self.images >= 2 * MAX_IMAGES => self.add_text("[A picture is left out.]"),
            (Some(image), ..) => {
                self.images += 1;
                self.parts.push(Part::Image(joined(image)?.split_ascii_whitespace().collect()));
            }
            (_, Some(text), _) => self.add_shortened(&plain_text(joined(text)?.as_bytes()), MAX_OUTPUT_BYTES),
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

/// The format keeps a text as one string, or as a list of its lines.
fn joined(text: &RawValue) -> serde_json::Result<String> {
    match text.get().starts_with('[') {
        true => serde_json::from_str::<Vec<String>>(text.get()).map(|lines| lines.concat()),
        false => serde_json::from_str(text.get()),
    }
}
