//! Legal, short and stable names for tools and prompts.

use crate::mcp::ServerDefinition;
use crate::sha256_hex;

const SEPARATOR: &str = "__";
const DIGEST_LENGTH: usize = 6;
/// The name length that clients accept from a server itself. Applies when the prefix is empty.
const UNPREFIXED_LIMIT: usize = 64;

/// The prefixed name, before it is cut to length.
pub fn uncut(server: &ServerDefinition, name: &str) -> String {
    join(&server.prefix, name)
}

/// The first of the names for a server's `name` that is not `taken`. Each depends on nothing but its arguments.
pub fn choose(server: &ServerDefinition, name: &str, limit: usize, taken: impl Fn(&str) -> bool) -> String {
    let limit = if server.prefix.is_empty() { limit.max(UNPREFIXED_LIMIT) } else { limit };
    let plain = uncut(server, name);
    let fits = |name: &str| (1..=limit).contains(&name.len());
    if fits(&plain) && !taken(&plain) {
        return plain;
    }
    let labelled = join(server.name.as_str(), name);
    if fits(&plain) && fits(&labelled) && !taken(&labelled) {
        return labelled;
    }
    let digest = sha256_hex(format!("{}\0{name}", server.name));
    let room = limit.saturating_sub(DIGEST_LENGTH + 1);
    // The tool's own name is the more informative part, so the prefix is truncated first.
    let mut prefix = legal(&server.prefix);
    prefix.truncate(room.saturating_sub(legal(name).len() + SEPARATOR.len()).max(room / 3));
    let mut stem = join(&prefix, name);
    stem.truncate(room);
    format!("{stem}_{}", &digest[..DIGEST_LENGTH])
}

/// Whether `exposed` starts with the server's prefix or name.
pub fn has_prefix_of(server: &ServerDefinition, exposed: &str) -> bool {
    let exposed = legal(exposed);
    let starts_with = |label: &str| exposed.strip_prefix(&legal(label)).is_some_and(|rest| rest.starts_with(SEPARATOR));
    starts_with(&server.prefix) || starts_with(server.name.as_str())
}

/// Whether `exposed` could be one of the server's names, judging by its form alone.
pub fn may_own(server: &ServerDefinition, exposed: &str) -> bool {
    let is_digest = |text: &str| text.len() == DIGEST_LENGTH && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let has_digest = exposed.rsplit_once('_').is_some_and(|(_, end)| is_digest(end));
    let has_cut_prefix =
        || exposed.split_once(SEPARATOR).is_some_and(|(start, _)| legal(&server.prefix).starts_with(start));
    server.prefix.is_empty() || has_prefix_of(server, exposed) || (has_digest && has_cut_prefix())
}

/// `name` with each character that some client refuses turned into `_`.
pub fn legal(name: &str) -> String {
    name.chars().map(|letter| if letter.is_ascii_alphanumeric() || letter == '-' { letter } else { '_' }).collect()
}

fn join(prefix: &str, name: &str) -> String {
    if prefix.is_empty() { legal(name) } else { legal(&format!("{prefix}{SEPARATOR}{name}")) }
}

/// Whether `text` is the `pieces` in order, with anything between them.
pub fn matches_pieces<'a>(text: &str, pieces: impl IntoIterator<Item = &'a str>) -> bool {
    let pieces: Vec<&str> = pieces.into_iter().collect();
    let [first, middle @ .., last] = pieces.as_slice() else { return pieces == [text] };
    let between = text.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    between.and_then(|rest| middle.iter().try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1))).is_some()
}

/// Whether the operator's filter lets the tool `name` through.
pub fn is_offered(server: &ServerDefinition, name: &str) -> bool {
    let any_matches = |patterns: &[String]| patterns.iter().any(|pattern| matches_pieces(name, pattern.split('*')));
    server.tools.enabled.as_deref().is_none_or(any_matches) && !any_matches(&server.tools.disabled)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_match_in_order_and_without_overlap() {
        let matches = |pattern: &str, text| matches_pieces(text, pattern.split('*'));
        assert!(
            matches("read", "read") && matches("*", "") && matches("git_*", "git_log") && matches("a*b*c", "a-b-c")
        );
        assert!(!matches("read", "reads") && !matches("ab*ba", "aba") && !matches("a*b*c", "a-c-b"));
    }
}
