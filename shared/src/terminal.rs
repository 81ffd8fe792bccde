//! Opens pseudo-terminals, and turns output that was written for one into plain text.

use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags};

/// A new pseudo-terminal: the end that controls it, and the one for its program.
pub fn open_terminal() -> io::Result<[OwnedFd; 2]> {
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let master = rustix::fs::open("/dev/ptmx", flags, Mode::empty())?;
    rustix::pty::unlockpt(&master)?;
    let slave = rustix::fs::open(rustix::pty::ptsname(&master, Vec::new())?, flags, Mode::empty())?;
    Ok([master, slave])
}

/// Without escape codes, and with only the last version of a line that was overwritten.
pub fn plain_text(output: &[u8]) -> String {
    if is_plain(output) {
        return String::from_utf8_lossy(output).into_owned();
    }
    // Line by line, so that an escape code that never ends cannot swallow the rest.
    let lines = output.split(|byte| *byte == b'\n').map(|bytes| {
        let mut line = Line::default();
        vte::Parser::new().advance(&mut line, bytes);
        line.text
    });
    lines.collect::<Vec<_>>().join("\n")
}

pub fn is_plain(output: &[u8]) -> bool {
    memchr::memchr3(ESCAPE, b'\r', BACKSPACE, output).is_none()
}

const ESCAPE: u8 = 0x1b;
const BACKSPACE: u8 = 8;

#[derive(Default)]
struct Line {
    text: String,
    is_cursor_at_start: bool,
}

impl vte::Perform for Line {
    fn print(&mut self, character: char) {
        if std::mem::take(&mut self.is_cursor_at_start) {
            self.text.clear();
        }
        self.text.push(character);
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            b'\r' => self.is_cursor_at_start = true,
            BACKSPACE => drop(self.text.pop()),
            b'\t' => self.print('\t'),
            0x80.. => self.print(char::REPLACEMENT_CHARACTER),
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, parameters: &vte::Params, _: &[u8], _: bool, action: char) {
        match (action, parameters.iter().flatten().next().copied().unwrap_or(0)) {
            ('G', 0 | 1) => self.is_cursor_at_start = true,
            ('K', 0) if !self.is_cursor_at_start => {}
            ('K', _) => self.text.clear(),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::plain_text;

    #[test]
    fn what_a_terminal_would_leave_on_each_line_stays() {
        for (output, text) in [
            ("\x1b[1;31mred\x1b[0m\tplain\r\n", "red\tplain\n"),
            ("10%\r50%\r100%\r\ndone", "100%\ndone"),
            ("wait\x1b[2K\x1b[1Gready\n", "ready\n"),
            ("wait\r\x1b[K\n\x1b[01m\x1b[Kfound\x1b[m\x1b[K", "\nfound"),
            ("N\x08NA\x08A\n", "NA\n"),
            ("\x1b]8;;file:///a\x1b\\link\x1b]8;;\x07\n", "link\n"),
            ("\x1b]never ended\nnext", "\nnext"),
        ] {
            assert_eq!(plain_text(output.as_bytes()), text, "{output:?}");
        }
    }
}
