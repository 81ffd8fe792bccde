//! Turns the glyphs that a PDF's page draws into lines as a person reads them.

use pdf_extract::{MediaBox, OutputDev, OutputError, Transform};
use unicode_bidi::BidiInfo;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

/// The width that one character of the result stands for, in points.
const COLUMN_WIDTH: f64 = 4.0;
const MAX_COLUMN: f64 = 400.0;

/// Lines stay in the order in which they are drawn, which keeps columns of prose apart.
#[derive(Default)]
pub struct Layout {
    lines: Vec<Line>,
}

struct Line {
    height: f64,
    glyphs: Vec<Glyph>,
}

/// Its ends are measured in the direction of writing, since a page may be turned.
struct Glyph {
    text: String,
    start: f64,
    end: f64,
    size: f64,
}

impl Layout {
    pub fn into_text(self) -> String {
        let starts = self.lines.iter().flat_map(|line| &line.glyphs).map(|glyph| glyph.start);
        let margin = starts.fold(f64::INFINITY, f64::min);
        self.lines.into_iter().map(|line| line.into_text(margin)).collect::<Vec<_>>().join("\n")
    }
}

impl Line {
    /// What follows a wide gap keeps its column, so that an empty cell of a table shows.
    fn into_text(mut self, margin: f64) -> String {
        self.glyphs.sort_by(|left, right| left.start.total_cmp(&right.start));
        let (mut text, mut width, mut end) = (String::new(), 0, margin);
        for glyph in self.glyphs {
            let spaces = match (glyph.start - end) / glyph.size {
                gap if gap > 1.2 => {
                    (((glyph.start - margin) / COLUMN_WIDTH).min(MAX_COLUMN) as usize).max(width + 2) - width
                }
                gap => usize::from(gap > 0.1 && width > 0 && !text.ends_with(' ') && glyph.text != " "),
            };
            text.extend(std::iter::repeat_n(' ', spaces).chain(glyph.text.chars()));
            width += spaces + glyph.text.chars().count();
            end = end.max(glyph.end);
        }
        // Hebrew and Arabic are drawn from the left too.
        let bidi = BidiInfo::new(text.trim_end(), None);
        let lines = bidi.paragraphs.iter().map(|paragraph| bidi.reorder_line(paragraph, paragraph.range.clone()));
        lines.collect::<String>().nfc().collect()
    }
}

impl OutputDev for Layout {
    fn output_character(
        &mut self,
        at: &Transform,
        width: f64,
        _: f64,
        size: f64,
        text: &str,
    ) -> Result<(), OutputError> {
        let scale = at.m11.hypot(at.m12);
        let (cosine, sine) = (at.m11 / scale, at.m12 / scale);
        let (start, height) = (at.m31 * cosine + at.m32 * sine, at.m32 * cosine - at.m31 * sine);
        let size = (size * scale).abs();
        let is_ligature = text.contains(|letter| matches!(letter, '\u{fb00}'..='\u{fdff}' | '\u{fe70}'..='\u{fefc}'));
        let text = if is_ligature { text.nfkc().collect() } else { text.to_owned() };
        let mut glyph = Glyph { text, start, end: start + width * size, size };
        let Some(line) = self.lines.last_mut().filter(|line| (line.height - height).abs() < 0.6 * size) else {
            self.lines.push(Line { height, glyphs: vec![glyph] });
            return Ok(());
        };
        // TeX draws an accent, and then its letter beneath it.
        let is_above = |last: &mut Glyph| {
            glyph.start < last.end - 0.1 * size && last.start < glyph.end && combining_form(&last.text).is_some()
        };
        if let Some(accent) = line.glyphs.pop_if(is_above) {
            glyph.text = glyph.text.replace('ı', "i").chars().chain(combining_form(&accent.text)).collect();
        }
        line.glyphs.push(glyph);
        Ok(())
    }

    fn begin_page(&mut self, _: u32, _: &MediaBox, _: Option<(f64, f64, f64, f64)>) -> Result<(), OutputError> {
        Ok(())
    }

    fn end_page(&mut self) -> Result<(), OutputError> {
        Ok(())
    }

    fn begin_word(&mut self) -> Result<(), OutputError> {
        Ok(())
    }

    fn end_word(&mut self) -> Result<(), OutputError> {
        Ok(())
    }

    fn end_line(&mut self) -> Result<(), OutputError> {
        Ok(())
    }
}

fn combining_form(accent: &str) -> Option<char> {
    match accent {
        "`" => Some('\u{300}'),
        "ˆ" => Some('\u{302}'),
        "ˇ" => Some('\u{30c}'),
        _ => accent.nfkd().collect::<String>().strip_prefix(' ')?.chars().next().filter(|it| is_combining_mark(*it)),
    }
}
