//! Collects the settings in a file, and suggests a correction for an unknown key.

use napbox_mcp_config::document::{Field, Invalid, nearest};

use crate::KEYS;
use crate::keys::Key;

/// The settings in a table and the tables beneath it. A key that is not in [`KEYS`] is an error.
pub fn settings_in<'a>(table: &Field<'a>) -> Result<Vec<Field<'a>>, Invalid> {
    let mut settings = Vec::new();
    for (name, member) in table.members()? {
        // A quoted key with a dot in it could set a second value for one that is set in its table.
        let is_plain = !name.contains('.') && !name.is_empty();
        if is_plain && Key::find(member.key()).is_some() {
            settings.push(member);
        } else if is_plain && names_in(member.key()).next().is_some() {
            settings.extend(settings_in(&member)?);
        } else {
            return Err(member.invalid(format!("is not a known key; {}", advice(table.key(), name))));
        }
    }
    Ok(settings)
}

/// The keys and tables directly in a table, some of them more than once.
fn names_in(table: &str) -> impl Iterator<Item = &'static str> {
    KEYS.iter().filter_map(move |key| {
        let rest = if table.is_empty() { key.name } else { key.name.strip_prefix(table)?.strip_prefix('.')? };
        rest.split('.').next()
    })
}

fn advice(table: &str, name: &str) -> String {
    let elsewhere = |name: &str| {
        let (other_table, name) =
            KEYS.iter().map(Key::split).find(|(other_table, leaf)| *leaf == name && *other_table != table)?;
        Some(match other_table {
            "" => format!("did you mean `{name}`, at the top of the file, above the first [table]?"),
            _ => format!("did you mean `{name}` under [{other_table}]?"),
        })
    };
    if nearest(name, ["mcp_servers", "servers"]).is_some() {
        return "write each server as [mcp.NAME], or name another tool's file in `mcp_configs`".to_owned();
    }
    elsewhere(name)
        .or_else(|| nearest(name, names_in(table)).map(|meant| format!("did you mean `{meant}`?")))
        .or_else(|| elsewhere(nearest(name, KEYS.iter().map(|key| key.split().1))?))
        .unwrap_or_else(|| {
            let mut names: Vec<_> = names_in(table).collect();
            names.dedup();
            format!("the keys here are {}", names.join(", "))
        })
}
