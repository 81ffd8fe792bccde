//! Finds napbox's own entry in a client's file, which would otherwise start napbox inside napbox without end.

use crate::document::Field;

/// Goes by the entry as it is written, since its variables may be set for the client alone.
pub fn starts_napbox(name: &str, entry: &Field) -> bool {
    let named_napbox = name.eq_ignore_ascii_case("napbox");
    let texts = |key| -> Vec<&str> {
        let items = entry.get(key).and_then(|field| field.items().ok()).unwrap_or_default();
        items.iter().filter_map(|item| item.text().ok()).collect()
    };
    let command = texts("command");
    let Some(first) = command.first() else {
        let is_loopback = |url: &&str| ["//localhost", "//127.0.0.1", "//[::1]"].iter().any(|host| url.contains(host));
        return named_napbox && texts("url").iter().any(is_loopback);
    };
    // Split, so that the script of `sh -c` counts too.
    let arguments = texts("args");
    let words: Vec<_> = command.iter().chain(&arguments).flat_map(|text| text.split_whitespace()).collect();
    let has = |word| words.contains(&word);
    // `--repository ~/src/napbox` names a folder, so a launcher's argument counts only if napbox's own follow it.
    let launches_napbox = words.windows(2).any(|pair| {
        is_napbox(pair[0])
            && (["serve", "--mcp-config"].contains(&pair[1]) || pair[1].starts_with("--") && has("serve"))
    });
    let cargo_runs_napbox = program_name(first) == "cargo"
        && (has("--skills")
            || has("--mcp-config")
            || words.iter().chain(&texts("cwd")).any(|word| word.split(['/', '=']).any(|part| part == "napbox")));
    is_napbox(first) || launches_napbox || has("serve") && (named_napbox || cargo_runs_napbox)
}

fn is_napbox(word: &str) -> bool {
    ["napbox", "napbox-gateway"].iter().any(|name| program_name(word).eq_ignore_ascii_case(name))
}

/// Without its folder, quotes, `.exe`, or a version as in `napbox@1.2`, `napbox==1.2` and `napbox:latest`.
fn program_name(word: &str) -> &str {
    let file = word.rsplit(['/', '\\']).next().unwrap_or(word).trim_matches(['"', '\'']);
    file.split(['@', '=', ':']).next().unwrap_or(file).trim_end_matches(".exe")
}
