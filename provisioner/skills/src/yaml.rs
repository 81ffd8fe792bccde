//! Reads YAML mappings: the only module that knows the parser.

use serde_json::{Map, Value};
use serde_saphyr::DuplicateKeyPolicy;

pub type Fields = Map<String, Value>;

/// The fields of `text`, or the parser's complaint. A repeated key is an error.
pub fn parse(text: &str) -> Result<Fields, String> {
    parse_flat(text).map_or_else(|| parse_fully(text), Ok)
}

fn parse_fully(text: &str) -> Result<Fields, String> {
    let options = serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::Error,
        strict_booleans: true,
        with_snippet: false,
        budget: serde_saphyr::budget! { max_nodes: 20_000, max_total_scalar_bytes: 1 << 20 },
    };
    match serde_saphyr::from_str_with_options(text, options) {
        Ok(Value::Object(fields)) => Ok(fields),
        Ok(Value::Null) => Ok(Fields::new()),
        Ok(_) => Err("it is not a list of `key: value` lines".into()),
        Err(error) => Err(error.to_string()),
    }
}

/// Reads plain `key: text` lines, and gives up on anything else. With the full parser alone, a start with 100 skills
/// takes half as long again.
fn parse_flat(text: &str) -> Option<Fields> {
    let mut fields = Fields::new();
    for line in text.split('\n').filter(|line| !line.is_empty()) {
        let (key, value) = line.split_once(": ")?;
        let is_plain_key = key.len() <= 64
            && is_surely_text(key)
            && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        if !is_plain_key || fields.insert(key.into(), flat_value(value.trim_matches(' '))?).is_some() {
            return None;
        }
    }
    Some(fields)
}

fn flat_value(value: &str) -> Option<Value> {
    let is_special = |letter: char| {
        letter.is_control() || matches!(letter, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
    };
    if value.contains(is_special) {
        return None;
    }
    for quote in ['"', '\''] {
        if let Some(rest) = value.strip_prefix(quote) {
            let inner = rest.strip_suffix(quote)?;
            return (!inner.contains(quote) && !inner.contains('\\')).then(|| inner.into());
        }
    }
    if let Ok(flag) = value.parse::<bool>() {
        return Some(flag.into());
    }
    let is_plain = !value.contains(": ") && !value.contains(" #") && !value.ends_with(':');
    (is_plain && is_surely_text(value)).then(|| value.into())
}

fn is_surely_text(plain: &str) -> bool {
    const KEYWORDS: [&str; 6] = ["true", "false", "null", "nan", "inf", "infinity"];
    plain.starts_with(char::is_alphabetic)
        && !plain.ends_with(char::is_whitespace)
        && !KEYWORDS.iter().any(|keyword| plain.eq_ignore_ascii_case(keyword))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flat_reader_agrees_with_the_parser_whenever_it_answers() {
        const KEYS: &[&str] =
            &["name", "description", "a-b", "a_1", "y", "No", "null", "True", "1", "<<", " x", "é", ""];
        #[rustfmt::skip]
        const PIECES: &[&str] = &[
            "word", "Two words", "e", "数据", "é", "😀", " ", "  ", ":", ": ", "#", " #", "\"", "'", "\\", "\\n",
            "-", "---", "...", ",", "[", "]", "{", "}", "&", "*", "!", "|", ">", "%", "@", "`", "?", "~", "1",
            "0x1F", "1e3", ".5", "true", "False", "null", "NULL", "yes", "off", "nan", "Inf", "infinity", "\t",
            "\r", "\n", "\u{85}", "\u{a0}", "\u{2028}", "\u{3000}", "\u{feff}", "\u{ffff}", "\u{7f}", "\0",
        ];
        let mut seed = 0x9E37_79B9_7F4A_7C15_u64;
        let mut below = |bound: usize| {
            seed ^= seed << 13;
            seed ^= seed >> 7;
            seed ^= seed << 17;
            (seed % bound as u64) as usize
        };
        let mut answered = 0;
        for _ in 0..100_000 {
            let mut text = String::new();
            for _ in 0..=below(2) {
                let quote = ["", "", "\"", "'"][below(4)];
                let value: String = (0..=below(4)).map(|_| PIECES[below(PIECES.len())]).collect();
                text += &format!("{}: {quote}{value}{quote}\n", KEYS[below(KEYS.len())]);
            }
            if let Some(fields) = parse_flat(&text) {
                answered += 1;
                assert_eq!(Ok(fields), parse_fully(&text), "{text:?}");
            }
        }
        assert!(answered > 5_000, "only {answered} cases took the flat reader");
    }
}
