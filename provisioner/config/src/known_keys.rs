//! Finds the settings in a file, and says what a key that is unknown may have meant.

use napbox_mcp_config::document::{Field, Invalid, nearest};

use crate::keys::{KEYS, Key};

/// The settings in a table and the tables beneath it. A key that is not in [`KEYS`] is an error.
pub fn settings_in<'a>(table: &Field<'a>) -> Result<Vec<Field<'a>>, Invalid> {
    let mut settings = Vec::new();
    for (name, member) in table.members()? {
        // A quoted key with a dot in it could set a second value for one that is set in its table.
        let is_plain = !name.contains('.') && !name.is_empty();
        if is_plain && KEYS.iter().any(|key| key.name == member.key()) {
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
    let place = |key: &Key| key.name.rsplit_once('.').unwrap_or(("", key.name));
    let elsewhere = |name: &str| {
        let (home, name) = KEYS.iter().map(place).find(|(home, leaf)| *leaf == name && *home != table)?;
        Some(match home {
            "" => {
                format!("did you mean `{name}`, at the top of the file, above the first [table]?")
            }
            _ => format!("did you mean `{name}` under [{home}]?"),
        })
    };
    if nearest(name, ["mcp_servers", "servers"]).is_some() {
        return "write each server as [mcp.NAME], or name another tool's file in `mcp_configs`".to_owned();
    }
    elsewhere(name)
        .or_else(|| nearest(name, names_in(table)).map(|meant| format!("did you mean `{meant}`?")))
        .or_else(|| elsewhere(nearest(name, KEYS.iter().map(|key| place(key).1))?))
        .unwrap_or_else(|| {
            let mut names: Vec<_> = names_in(table).collect();
            names.dedup();
            format!("the keys here are {}", names.join(", "))
        })
}
