//! Finds the secrets that a server's definition spells out, by the names that stand beside them.

use std::collections::BTreeMap;
use std::path::Path;

use percent_encoding::percent_decode_str;
use serde_json::value::RawValue;

use crate::is_secret_name;

/// Enough for `--header=Authorization: x`, or for JSON within JSON.
const MAX_DEPTH: usize = 3;
/// Among the words of a script, a shorter value is more likely code than a key.
const MIN_TOKEN_BYTES: usize = 8;
/// A name that ends in one of these is a setting about a secret, such as `TOKEN_FILE`.
#[rustfmt::skip]
const SETTING_WORDS: &[&str] = &[
    "dir", "enabled", "endpoint", "file", "header", "host", "id", "limit", "method", "mode", "name", "path", "port",
    "prefix", "provider", "scope", "scopes", "sock", "timeout", "type", "uri", "url", "user", "username",
];
const SWITCHES: &[&str] = &["", "true", "false", "yes", "no", "on", "off", "none", "null"];

pub struct Written<'t> {
    pub name: String,
    /// The part of the text that it takes up.
    pub place: &'t str,
    /// Without the escapes of a URL or of JSON.
    pub value: String,
}

/// Whether the value of a variable, header or flag of this name is kept from the sandbox.
pub fn gets_placeholder(name: &str) -> bool {
    let last = name.rsplit(|letter: char| !letter.is_ascii_alphanumeric()).next().unwrap_or_default();
    is_secret_name(name) && !SETTING_WORDS.iter().any(|word| last.eq_ignore_ascii_case(word))
}

/// A switch, a small number or a path, whatever its name says.
pub fn is_setting(value: &str) -> bool {
    // A key in base64 may start with a slash, but has no dot.
    let is_path = ["/", "./", "../", "~/"].iter().any(|start| value.starts_with(start))
        && (value.contains('.') || Path::new(value).exists());
    is_path || value.parse::<u16>().is_ok() || SWITCHES.iter().any(|word| value.eq_ignore_ascii_case(word))
}

/// Whether it could be a key, rather than a name or code.
pub fn looks_random(word: &str) -> bool {
    word.len() >= MIN_TOKEN_BYTES
        && word.contains(|letter: char| letter.is_ascii_digit())
        && word.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-+/=.".contains(letter))
}

/// `text` is the value of the variable, header or flag `label`. The places do not overlap.
pub fn find<'t>(label: &str, text: &'t str) -> Vec<Written<'t>> {
    in_value(label, text, 0)
}

fn in_value<'t>(label: &str, text: &'t str, depth: usize) -> Vec<Written<'t>> {
    let (label, text) = (label.trim_start_matches('-'), text.trim());
    match text.split_once(' ') {
        _ if depth > MAX_DEPTH => return Vec::new(),
        Some((scheme, value))
            if scheme.eq_ignore_ascii_case("bearer") || label.eq_ignore_ascii_case("authorization") =>
        {
            return whole(label, value.trim());
        }
        _ if gets_placeholder(label) => return whole(label, text),
        _ => {}
    }
    if let Ok(members) = serde_json::from_str::<BTreeMap<String, &RawValue>>(text) {
        return members.iter().flat_map(|(name, json)| in_member(name, json.get(), depth + 1)).collect();
    }
    // A password may hold a quote or a semicolon, but `;name=` goes on with a connection string.
    let is_list = text.split(';').skip(1).any(|part| part.contains('=') && !part.contains('@'));
    let is_one_word = !text.contains(char::is_whitespace) && !is_list;
    match text.find(['=', ':']).map(|end| (&text[..end], &text[end..=end], &text[end + 1..])) {
        Some((_, ":", rest)) if is_one_word && rest.starts_with("//") => in_url(label, text),
        // `--token=x`, `TOKEN=x` or `Authorization: x`.
        Some((name, sign, rest))
            if !name.contains(is_break)
                && !name.contains('/')
                && !rest.starts_with("//")
                && (is_one_word || name.starts_with("--") || sign == ":" && !rest.contains('\n')) =>
        {
            in_value(name, rest, depth + 1)
        }
        _ if is_one_word => Vec::new(),
        _ => in_words(text),
    }
}

fn is_break(letter: char) -> bool {
    letter.is_whitespace() || ";'\"".contains(letter)
}

fn whole<'t>(label: &str, place: &'t str) -> Vec<Written<'t>> {
    let name = if label.is_empty() { "token" } else { label }.into();
    Vec::from_iter((!is_setting(place)).then(|| Written { name, place, value: place.into() }))
}

fn in_member<'t>(name: &str, json: &'t str, depth: usize) -> Vec<Written<'t>> {
    let Ok(value) = serde_json::from_str::<String>(json) else {
        return if json.starts_with('{') { in_value("", json, depth) } else { Vec::new() };
    };
    let place = &json[1..json.len() - 1];
    if place == value {
        return in_value(name, place, depth);
    }
    let locate = |inner: Written| {
        let quoted = serde_json::Value::from(inner.place).to_string();
        let escaped = &quoted[1..quoted.len() - 1];
        let start = place.rfind(escaped)?;
        Some(Written { place: &place[start..start + escaped.len()], name: inner.name, value: inner.value })
    };
    let found: Option<Vec<_>> = in_value(name, &value, depth).into_iter().map(locate).collect();
    // With several secrets, or other escapes, all of it is kept back.
    found.filter(|found| found.len() < 2).unwrap_or_else(|| vec![Written { name: name.into(), place, value }])
}

fn in_url<'t>(label: &str, url: &'t str) -> Vec<Written<'t>> {
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
    let login = address.split('/').next().and_then(|authority| authority.rsplit_once('@')).unwrap_or_default().0;
    let login = match login.split_once(':').unwrap_or((login, "")) {
        // Over HTTP, a token often stands as the user.
        (user, "" | "x-oauth-basic") => {
            let is_token =
                looks_random(user) && user.len() >= 2 * MIN_TOKEN_BYTES && address.matches(user).count() == 1;
            (scheme.contains("http") && is_token).then_some(("token", user))
        }
        (_, password) => Some(("password", password)),
    };
    let login = login.map(|(kind, place)| (format!("{label}_{kind}").trim_matches('_').to_owned(), place));
    let parameters = query.split('&').filter_map(|pair| pair.split_once('='));
    let parameters = parameters.filter(|(name, value)| gets_placeholder(name) && !is_setting(value));
    let places = login.into_iter().chain(parameters.map(|(name, place)| (name.into(), place)));
    places
        .map(|(name, place)| Written { name, place, value: percent_decode_str(place).decode_utf8_lossy().into() })
        .collect()
}

/// For a shell's command or a connection string. It may be any code, which must stay as it is.
fn in_words(text: &str) -> Vec<Written<'_>> {
    let words = text.split(is_break).filter(|word| !word.is_empty());
    let pairs = [""].into_iter().chain(words.clone()).zip(words);
    let found = pairs.map(|(before, word)| match word.split_once('=') {
        Some((name, value)) if gets_placeholder(name) && !name.contains(['/', '(']) => {
            let is_password =
                name.eq_ignore_ascii_case("password") && text.contains(';') && !text.contains(['(', '\n']);
            if looks_random(value) || is_password { whole(name.trim_start_matches('-'), value) } else { Vec::new() }
        }
        _ if word.contains("://") => in_url("", word),
        _ if before == "Bearer" && looks_random(word) => whole("", word),
        _ if before.starts_with("--") && !before.contains('=') && gets_placeholder(before) && looks_random(word) => {
            whole(&before[2..], word)
        }
        _ => Vec::new(),
    });
    // A shell fills its own variables in.
    found.flatten().filter(|written| !written.place.contains(['$', '{'])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labelled_secrets_are_found_and_settings_and_code_are_left() {
        for (label, text, expected) in [
            ("API_KEY", "abc", "API_KEY=abc"),
            ("--token", "abc", "token=abc"),
            ("", "--api-key=abc=", "api-key=abc="),
            ("--header", "Authorization: token abc", "Authorization=abc"),
            ("AUTH_HEADER", "Bearer abc", "AUTH_HEADER=abc"),
            ("HEADERS", r#"{"Authorization": "Bearer abc", "Version": "1"}"#, "Authorization=abc"),
            ("ACCOUNT", r#"{"a": {"private_key": "ab\ncd"}}"#, "private_key=ab\ncd"),
            ("DB_URL", "postgres://me:p%40w@db/x?sslmode=on", "DB_URL_password=p@w"),
            ("DB", "Server=db;Password=abc;Database=app", "Password=abc"),
            ("DB", "Password=abc;Database=app", "Password=abc"),
            ("", "--url=https://example.com/?a=b&api_key=abc", "api_key=abc"),
            ("REPO", "git+https://abcdefgh12345678@example.com/x", "REPO_token=abcdefgh12345678"),
            ("REPO", "https://abcdefgh12345678:x-oauth-basic@example.com/x", "REPO_token=abcdefgh12345678"),
            ("REPO", "https://company-engineering@example.com/company-engineering/x", ""),
            ("DB", "postgres://me:a;b'c@db/x", "DB_password=a;b'c"),
            ("-e", "DB_PASSWORD=a;b", "DB_PASSWORD=a;b"),
            ("DB", "Server=db;password=a!b", "password=a!b"),
            ("A", r#"{"headers": "{\"Authorization\": \"Bearer abc\", \"V\": \"1\"}"}"#, "Authorization=abc"),
            ("-c", "MY_TOKEN=abcdef123 exec node server.js", "MY_TOKEN=abcdef123"),
            ("-c", "cd /x && node server.js --api-key 'abcdef123'", "api-key=abcdef123"),
            ("-c", "TOKEN=$OTHER_TOKEN1 run https://me:$PASSWORD@example.com", ""),
            ("-c", "import x; print(sorted(x.all, key=str.casefold))", ""),
            ("REPO", "ssh://git@example.com/x", ""),
            ("TOKEN_FILE", "abc", ""),
            ("AUTH_URL", "https://example.com/", ""),
            ("GOOGLE_APPLICATION_CREDENTIALS", "/keys/account.json", ""),
            ("USE_AUTH", "True", ""),
            ("MAX_TOKEN", "4000", ""),
            ("", "@scope/server:latest", ""),
        ] {
            let found = find(label, text).into_iter().map(|written| format!("{}={}", written.name, written.value));
            assert_eq!(found.collect::<String>(), expected, "{label} {text}");
        }
    }
}
