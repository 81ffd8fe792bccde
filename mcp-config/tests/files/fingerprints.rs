//! What a cached catalogue outlives, and what it does not.

use super::*;

/// Whether the fingerprint changes with what stands for `§`, in the entry and in the variables.
fn changes(entry: &Value) -> bool {
    let [one, other] = ["one", "other"].map(|value| {
        let machine = Machine::new(&[("API_TOKEN", value), ("TOOLSETS", value)]);
        let entry = serde_json::from_str(&entry.to_string().replace('§', value)).expect("JSON");
        usable(&machine.entry(entry)).fingerprint.clone()
    });
    one != other
}

#[test]
fn a_new_secret_keeps_the_fingerprint() {
    for entry in [
        json!({"command": "x", "env": {"GITHUB_PAT": "§", "apiKey": "§", "DB": "postgres://me:§@db/app"}}),
        json!({"command": "x", "args": ["--api-key", "§", "--token=§", "-e", "PGPASSWORD=§", "${API_TOKEN}"]}),
        json!({"command": "x", "args": ["--header", "Authorization: Bearer §"]}),
        json!({"url": "https://h.example/${API_TOKEN}?api_key=§", "headers": {"Authorization": "§"}}),
        json!({"url": "https://h.example", "oauth": {"clientSecret": "§"}, "description": "§"}),
    ] {
        assert!(!changes(&entry), "{entry}");
    }
}

#[test]
fn a_new_definition_changes_it() {
    for entry in [
        json!({"command": "§"}),
        json!({"command": "x", "args": ["--token", "t", "server@§"]}),
        json!({"command": "x", "args": ["--no-auth", "§"]}),
        json!({"command": "x", "args": ["mcp/auth:§"]}),
        json!({"command": "x", "args": ["--toolsets", "${TOOLSETS}"]}),
        json!({"command": "x", "env": {"MODE": "§"}}),
        json!({"command": "x", "env": {"KEY_§": "k"}}),
        json!({"command": "x", "cwd": "§"}),
        json!({"command": "x", "disabled_tools": ["§"]}),
        json!({"url": "https://me:p@§.example"}),
        json!({"url": "https://h.example/mcp?key=k&tools=§"}),
        json!({"url": "https://h.example", "headers": {"X-Toolsets": "§"}}),
    ] {
        assert!(changes(&entry), "{entry}");
    }
}
