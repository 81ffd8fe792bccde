//! What a terminal shows, and what it answers to a program's questions.

use std::num::NonZeroU16;

use vt100::capture::{BasicFormattedCaptureState, RowContents, basic_formatted_to_plain};

pub const ROWS: NonZeroU16 = NonZeroU16::new(40).expect("it is not zero");
pub const COLUMNS: NonZeroU16 = NonZeroU16::new(120).expect("it is not zero");

pub struct Screen {
    parser: vt100::Parser<Effects>,
    pub has_unseen: bool,
}

/// What some output did besides changing the screen.
#[derive(Default)]
pub struct Effects {
    /// The lines that left at the top, with colour codes.
    scrolled: String,
    answers: String,
}

impl Screen {
    pub fn new() -> Self {
        Self { parser: vt100::Parser::new_with_callbacks(ROWS, COLUMNS, 0, Effects::default()), has_unseen: false }
    }

    /// Returns the text that has scrolled away, and what is to be typed in answer.
    pub fn show(&mut self, output: &[u8]) -> (String, String) {
        self.parser.process(output);
        self.has_unseen = true;
        let Effects { scrolled, answers, .. } = self.parser.callbacks_mut();
        (basic_formatted_to_plain(&std::mem::take(scrolled)).collect(), std::mem::take(answers))
    }

    pub fn take_contents(&mut self) -> String {
        self.has_unseen = false;
        self.parser.screen().contents().split('\n').map(str::trim_end).collect::<Vec<_>>().join("\n")
    }
}

impl vt100::Callbacks for Effects {
    fn on_scroll(&mut self, row: RowContents<'_>, is_full_screen_program: bool) {
        if is_full_screen_program {
            return;
        }
        let mut state = BasicFormattedCaptureState::new();
        row.write_formatted_basic(&mut self.scrolled, &mut state).ok();
        // Whether a row was wrapped shows only in how the next one is written.
        let mut next = String::new();
        row.write_formatted_basic(&mut next, &mut state).ok();
        self.scrolled.extend(next.starts_with('\n').then_some('\n'));
    }

    /// Programs stall until these are answered.
    fn unhandled_csi(
        &mut self,
        screen: &mut vt100::Screen,
        prefix: Option<u8>,
        _: Option<u8>,
        numbers: &[&[u16]],
        action: char,
    ) {
        let (row, column) = screen.cursor_position();
        self.answers += &match (prefix, numbers.first().and_then(|first| first.first()).copied().unwrap_or(0), action) {
            (None, 6, 'n') => format!("\x1b[{};{}R", row + 1, column + 1),
            (None, 5, 'n') => "\x1b[0n".into(),
            (None, 0, 'c') => "\x1b[?1;2c".into(),
            _ => return,
        };
    }
}
