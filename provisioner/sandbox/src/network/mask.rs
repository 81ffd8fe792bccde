//! Masks the values of keys in what a server sends back, wherever its pieces happen to end. Lengths stay as they are.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use memchr::memchr_iter;
use memchr::memmem::Finder;

use super::swap::for_query;

/// Masking a shorter value would garble what is downloaded, and so reveal the value.
pub const MIN_VALUE_BYTES: usize = 4;
/// So many bytes that could begin a value are passed on at once. Otherwise one message in 256 would wait for the next.
const UNHELD_BYTES: usize = 3;

#[derive(Default)]
pub struct Mask {
    forms: Vec<Finder<'static>>,
    /// The end of what came so far, if it could begin a value.
    tail: Vec<u8>,
    /// How much of `tail` has been passed on.
    passed: usize,
}

impl Mask {
    pub fn new<'a>(values: impl Iterator<Item = &'a str>) -> Self {
        let mut forms: Vec<_> = values.flat_map(forms_of).filter(|form| form.len() >= MIN_VALUE_BYTES).collect();
        forms.sort();
        forms.dedup();
        Self { forms: forms.iter().map(|form| Finder::new(form).into_owned()).collect(), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.forms.is_empty()
    }

    /// For a text that is whole.
    pub fn apply(&self, bytes: &mut [u8]) {
        let found = self.forms.iter().flat_map(|form| form.find_iter(bytes).map(|at| at..at + form.needle().len()));
        for range in Vec::from_iter(found) {
            bytes[range].fill(b'*');
        }
    }

    /// Takes the next piece of a stream, and gives what can be passed on.
    pub fn feed(&mut self, piece: &[u8]) -> Vec<u8> {
        let mut bytes = [&self.tail, piece].concat();
        self.apply(&mut bytes);
        let begins_at = |form: &Finder| {
            let form = form.needle();
            let earliest = bytes.len().saturating_sub(form.len() - 1);
            let mut starts = memchr_iter(form[0], &bytes[earliest..]).map(|start| earliest + start);
            starts.find(|start| form.starts_with(&bytes[*start..]))
        };
        let start = self.forms.iter().filter_map(begins_at).min().unwrap_or(bytes.len());
        let end = bytes.len().min(start + UNHELD_BYTES);
        self.tail = bytes[start..].into();
        bytes.truncate(end);
        bytes.drain(..std::mem::replace(&mut self.passed, end - start));
        bytes
    }

    /// The rest, once the stream has ended.
    pub fn finish(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.tail).split_off(std::mem::take(&mut self.passed))
    }
}

/// As it is, as a query and JSON may have it, and in base64 at each of the three offsets, as in Basic authentication.
fn forms_of(value: &str) -> Vec<String> {
    let in_base64 = |offset: usize| {
        let encoded = STANDARD_NO_PAD.encode([&[0; 2][..offset], value.as_bytes()].concat());
        // The characters at either end depend on the neighbours too.
        let (start, end) = ((offset * 8).div_ceil(6), (offset + value.len()) * 8 / 6);
        encoded.get(start..end).filter(|form| form.len() >= 2 * MIN_VALUE_BYTES).map(String::from)
    };
    let in_json = value.replace('\\', "\\\\").replace('"', "\\\"");
    let plain = [value.into(), for_query(value), in_json.replace('/', "\\/"), in_json];
    plain.into_iter().chain((0..3).filter_map(in_base64)).collect()
}

#[cfg(test)]
mod tests {
    use base64::engine::general_purpose::STANDARD;

    use super::*;

    const VALUE: &str = "sk-a/sk-a+b";

    #[test]
    fn a_value_is_masked_wherever_the_pieces_end() {
        let text = format!("sk-a/sk-{VALUE}, {} and sk-a/", for_query(VALUE));
        for size in 1..text.len() {
            let mut mask = Mask::new([VALUE].into_iter());
            let mut passed: Vec<_> = text.as_bytes().chunks(size).flat_map(|piece| mask.feed(piece)).collect();
            passed.extend(mask.finish());
            let passed = String::from_utf8(passed).unwrap();
            assert_eq!(passed.len(), text.len());
            assert!(passed.starts_with("sk-a/sk-") && passed.ends_with("*** and sk-a/"), "{passed}");
            assert!(!passed.contains("a+b") && !passed.contains("%2"), "{passed}");
        }
    }

    #[test]
    fn a_value_is_masked_in_base64_after_any_user() {
        for user in ["", "a", "ab", "abc"] {
            let mut login = STANDARD.encode(format!("{user}:{VALUE}")).into_bytes();
            Mask::new([VALUE].into_iter()).apply(&mut login);
            assert!(login.iter().filter(|byte| **byte == b'*').count() >= VALUE.len(), "{user}");
        }
    }

    #[test]
    fn what_only_starts_like_a_value_does_not_wait() {
        assert_eq!(Mask::new([VALUE].into_iter()).feed(b"ask-"), b"ask-");
    }
}
