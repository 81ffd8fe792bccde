//! Parses git's configuration files, as in git-config(1). Anything that git might read differently is rejected.

use std::hash::{Hash, Hasher};
use std::ops::Range;

/// Each setting holds a copy of its header, so both must be bounded.
const MAX_SETTINGS: usize = 50_000;
const MAX_HEADER_BYTES: usize = 1024;

#[derive(Clone, Debug)]
pub struct Setting {
    /// In lower case, as is `name`.
    pub section: String,
    pub subsection: Option<String>,
    pub name: String,
    /// `None` is a name alone, which means true.
    pub value: Option<String>,
    /// From the name to the end of the value's last line, without the line end.
    pub span: Range<usize>,
}

impl Setting {
    pub fn key(&self) -> (&str, Option<&str>, &str) {
        (&self.section, self.subsection.as_deref(), &self.name)
    }

    pub fn text(&self) -> &str {
        self.value.as_deref().unwrap_or_default()
    }

    /// The setting with its header, so that it can go anywhere in a file.
    pub fn lines(&self) -> String {
        let quoted =
            |text: &str| format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"));
        let subsection = self.subsection.as_deref().map(|name| format!(" {}", quoted(name))).unwrap_or_default();
        let value = self.value.as_deref().map(|value| format!(" = {}", quoted(value))).unwrap_or_default();
        format!("[{}{subsection}]\n\t{}{value}\n", self.section, self.name)
    }
}

impl PartialEq for Setting {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key() && self.value == other.value
    }
}

impl Eq for Setting {}

impl Hash for Setting {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.key(), &self.value).hash(state);
    }
}

/// `None` for a file that is malformed or too large.
pub fn parse(bytes: &[u8]) -> Option<Vec<Setting>> {
    if bytes.contains(&0) {
        return None;
    }
    let mut reader = Reader { bytes, at: if bytes.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 } };
    let mut settings = Vec::new();
    let mut header = None;
    while reader.at < bytes.len() {
        let start = reader.at;
        match reader.peek() {
            b' ' | b'\t' | b'\r' | b'\n' => drop(reader.next()),
            b'#' | b';' => drop(reader.take_while(|byte| byte != b'\n')),
            b'[' => header = Some(reader.header()?),
            first if first.is_ascii_alphabetic() && settings.len() < MAX_SETTINGS => {
                let (section, subsection) = header.clone()?;
                let name = reader.take_while(is_in_name).to_ascii_lowercase();
                reader.take_while(|byte| matches!(byte, b' ' | b'\t'));
                let value = if reader.peek() == b'\n' { None } else { Some(reader.value()?) };
                settings.push(Setting { section, subsection, name, value, span: start..reader.at.min(bytes.len()) });
            }
            _ => return None,
        }
    }
    Some(settings)
}

fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'-'
}

struct Reader<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl Reader<'_> {
    /// CRLF and the end of the file are both a line end.
    fn peek(&self) -> u8 {
        match self.bytes.get(self.at..).unwrap_or_default() {
            [] | [b'\r', b'\n', ..] => b'\n',
            [byte, ..] => *byte,
        }
    }

    fn next(&mut self) -> u8 {
        let byte = self.peek();
        self.at += if byte == b'\n' && self.bytes.get(self.at) == Some(&b'\r') { 2 } else { 1 };
        byte
    }

    /// `wanted` must reject a line end.
    fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> String {
        let start = self.at.min(self.bytes.len());
        while wanted(self.peek()) {
            self.at += 1;
        }
        String::from_utf8_lossy(&self.bytes[start..self.at.min(self.bytes.len())]).into_owned()
    }

    /// `[section]`, `[section "subsection"]` or the older `[section.subsection]`.
    fn header(&mut self) -> Option<(String, Option<String>)> {
        self.next();
        let mut name = self.take_while(|byte| is_in_name(byte) || byte == b'.').to_ascii_lowercase();
        if !self.take_while(|byte| matches!(byte, b' ' | b'\t')).is_empty() {
            (self.next() == b'"').then_some(())?;
            let mut quoted = Vec::new();
            loop {
                let byte = match self.next() {
                    b'"' => break,
                    b'\\' => self.next(),
                    other => other,
                };
                quoted.push(Some(byte).filter(|byte| *byte != b'\n')?);
            }
            name = format!("{name}.{}", String::from_utf8_lossy(&quoted));
        }
        (self.next() == b']' && (1..=MAX_HEADER_BYTES).contains(&name.len())).then_some(())?;
        Some(match name.split_once('.') {
            Some((section, subsection)) => (section.into(), Some(subsection.into())),
            None => (name, None),
        })
    }

    fn value(&mut self) -> Option<String> {
        (self.next() == b'=').then_some(())?;
        let mut value = Vec::new();
        let mut blanks = Vec::new();
        let mut is_quoted = false;
        while self.peek() != b'\n' {
            match self.next() {
                blank @ (b' ' | b'\t' | b'\r') if !is_quoted => blanks.extend((!value.is_empty()).then_some(blank)),
                b'#' | b';' if !is_quoted => drop(self.take_while(|byte| byte != b'\n')),
                byte => {
                    value.append(&mut blanks);
                    match byte {
                        b'"' => is_quoted = !is_quoted,
                        b'\\' => match self.next() {
                            b'\n' => {}
                            b't' => value.push(b'\t'),
                            b'b' => value.push(8),
                            b'n' => value.push(b'\n'),
                            escaped @ (b'\\' | b'"') => value.push(escaped),
                            _ => return None,
                        },
                        _ => value.push(byte),
                    }
                }
            }
        }
        (!is_quoted).then(|| String::from_utf8_lossy(&value).into_owned())
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// A setting that git sees and this does not would pass unjudged.
    #[test]
    fn whatever_it_reads_git_reads_alike() {
        #[rustfmt::skip]
        const PIECES: &[&str] = &[
            "[core]", "[A \"b.C\"]", "[a.B]", "[a \"x\\\"]\"]", "\n", "\n", "\n", "\r\n", "\r", "\t", " ", "key = v", "Key",
            "k-2=", "\"", "\" # \"", "\\\n", "\\\r\n", "\\\\", "\\n", "#", ";", "w", "=", "]", "\u{b}", "é",
        ];
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut seed = 1_u64;
        let mut pick = || {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            PIECES[(seed >> 33) as usize % PIECES.len()]
        };
        let mut compared = 0;
        while compared < 400 {
            let text: String = ["[s]\nk="].into_iter().chain((0..12).map(|_| pick())).collect();
            let Some(settings) = parse(text.as_bytes()) else { continue };
            std::fs::write(&file, &text).unwrap();
            let listed = Command::new("git").args(["config", "-z", "--list", "-f"]).arg(file.path()).output().unwrap();
            let ours = settings.iter().map(|setting| {
                let subsection = setting.subsection.as_ref().map(|name| format!(".{name}")).unwrap_or_default();
                let value = setting.value.as_ref().map(|value| format!("\n{value}")).unwrap_or_default();
                format!("{}{subsection}.{}{value}\0", setting.section, setting.name)
            });
            // Before 2.45 git made a space of each blank within a value.
            let plain = |text: &str| text.replace(['\t', '\r'], " ");
            assert_eq!(plain(&ours.collect::<String>()), plain(&String::from_utf8_lossy(&listed.stdout)), "{text:?}");
            let rewritten: String = settings.iter().map(Setting::lines).collect();
            assert_eq!(parse(rewritten.as_bytes()).unwrap(), settings, "{text:?}");
            compared += 1;
        }
    }
}
