//! The text of a new configuration file.

use std::path::Path;

use anyhow::Result;
use napbox_base::path_text;
use napbox_config::KEYS;
use toml_writer::{ToTomlValue, TomlStringBuilder};

use super::findings::Findings;

const HEADING: &str = "\
# napbox reads this file when it is named: napbox serve --config FILE. Relative paths start here.
# The sandbox may be able to write it, so a change that gives more of this host needs `napbox approve`.
# `napbox schema` describes every key.
";

/// The keys that are worth showing though they are not set, each with a value to start from.
const SUGGESTIONS: &[(&str, &str)] = &[
    ("mcp_configs", r#"[".mcp.json"]"#),
    ("toolsets", r#"["core", "manage", "python"]"#),
    ("workspace.idle_timeout", r#""15m""#),
    ("skills.paths", r#"["./skills"]"#),
    ("sandbox.backend", r#""auto""#),
    ("sandbox.project", r#""~/src/app""#),
    ("sandbox.read_only", r#"["~/.nvm"]"#),
    ("sandbox.env", r#"{ TZ = "UTC" }"#),
    ("sandbox.network", r#""open""#),
    ("sandbox.allow_hosts", r#"["*.example.com"]"#),
    ("sandbox.setup", r#"["make deps"]"#),
];

const ENDING: &str = r#"
# A key that commands can use towards these hosts, and that the agent cannot read.
# [credentials.GITHUB_TOKEN]
# value = "${GITHUB_TOKEN}"
# hosts = ["github.com", "api.github.com"]

# A server of napbox's own. Write a secret as "${VARIABLE}".
# [mcp.time]
# command = "mcp-server-time"
"#;

/// For the file at `path`.
pub fn compose(findings: &Findings, path: &Path) -> Result<String> {
    let mut file = String::from(HEADING);
    let mut current_table = "";
    for key in KEYS {
        let (table, name) = key.split();
        let line = match (findings.settings.get(key.name), SUGGESTIONS.iter().find(|(it, _)| *it == key.name)) {
            (Some(values), _) => {
                let value = |value: &String| match key.holds_paths() {
                    true => portable(Path::new(value), path, findings).map(|path| literal(&path)),
                    false => Ok(literal(value)),
                };
                let values = values.iter().map(value).collect::<Result<Vec<_>>>()?;
                format!("{name} = {}", if key.is_list() { list(&values) } else { values.concat() })
            }
            _ if key.name == "sandbox.hide" && !findings.secrets.is_empty() => {
                let paths: Vec<_> = findings.secrets.iter().map(|path| literal(path)).collect();
                format!("# {name} = [{}]", paths.join(", "))
            }
            (None, Some((_, value))) => format!("# {name} = {value}"),
            (None, None) => continue,
        };
        file += &if table == current_table { "\n".into() } else { format!("\n[{table}]\n") };
        file += &format!("# {}.\n{line}\n", key.meaning);
        current_table = table;
    }
    Ok(file + ENDING)
}

/// Makes `path` relative to the file, or else to the home folder, so that the project can move.
fn portable(path: &Path, file: &Path, findings: &Findings) -> Result<String> {
    let beside = file.parent().and_then(|folder| path.strip_prefix(folder).ok()).map(|rest| (".", rest));
    let in_home = || findings.home.as_ref().and_then(|home| path.strip_prefix(home).ok()).map(|rest| ("~", rest));
    Ok(match beside.or_else(in_home) {
        Some((start, rest)) if rest.as_os_str().is_empty() => start.into(),
        Some((start, rest)) => format!("{start}/{}", path_text(rest)?),
        None => path_text(path)?.into(),
    })
}

/// A TOML string with `${` escaped, so that napbox does not expand it.
fn literal(text: &str) -> String {
    toml_string(&text.replace("${", "$${"))
}

pub fn toml_string(text: &str) -> String {
    TomlStringBuilder::new(text).as_basic().to_toml_value()
}

fn list(items: &[String]) -> String {
    match items {
        [item] => format!("[{item}]"),
        _ => format!("[\n{}]", items.iter().map(|item| format!("    {item},\n")).collect::<String>()),
    }
}
