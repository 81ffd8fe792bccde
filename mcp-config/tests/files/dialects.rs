//! Each tool's layout and spellings.

use std::time::Duration;

use napbox_mcp_config::{Discovery, Location};
use napbox_shared::mcp::{HttpProtocol, ServerDefinition};

use super::*;

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

#[test]
fn claude_code_project_file() {
    let entries = Machine::new(&[("TOKEN", "t0")]).load(
        "project/.mcp.json",
        r#"{"mcpServers": {
            "time": {"type": "stdio", "command": "uvx", "args": ["mcp-server-time", 1.10], "env": {"N": 3}},
            "wiki": {"type": "http", "url": "https://wiki.example/mcp",
                     "headers": {"Authorization": "Bearer ${TOKEN}"},
                     "oauth": {"clientId": "app", "callbackPort": 8123, "scopes": "read write"}},
            "old": {"type": "sse", "url": "http://localhost:9000/events"}}}"#,
    );
    assert_eq!(names(&entries), ["time", "wiki", "old"]);
    let (time, wiki) = (usable(&entries[0]), usable(&entries[1]));
    assert_eq!(
        json!(launch(&entries[0])),
        json!({"command": "uvx", "args": ["mcp-server-time", "1.10"], "env": {"N": "3"}, "cwd": null})
    );
    assert_eq!((time.location, time.discovery), (Location::Sandbox, Discovery::Once));
    assert_eq!(time.definition.prefix, "time");
    assert_eq!(time.definition.startup_timeout, ServerDefinition::DEFAULT_STARTUP_TIMEOUT);
    assert_eq!(wiki.location, Location::Host);
    assert_eq!(endpoint(&entries[1]).headers["Authorization"], "Bearer t0");
    assert_eq!((wiki.oauth.client_id.as_deref(), wiki.oauth.callback_port), (Some("app"), Some(8123)));
    assert_eq!(wiki.oauth.scopes, ["read", "write"]);
    assert_eq!(endpoint(&entries[2]).protocol, HttpProtocol::Sse);
}

#[test]
fn claude_code_user_file_adds_the_open_project_alone() {
    let machine = Machine::new(&[]);
    let file = json!({
        "numStartups": 12,
        "mcpServers": {"both": {"command": "users"}, "off": {"command": "x"}},
        "projects": {
            machine.path("project"): {
                "mcpServers": {"both": {"command": "projects"}, "here": {"command": "x"}},
                "disabledMcpServers": ["off"],
            },
            machine.path("proj"): {"mcpServers": {"elsewhere": {"command": "x"}}},
        },
    });
    let entries = machine.load("home/.claude.json", file.to_string());
    assert_eq!(names(&entries), ["both", "off", "here"]);
    assert_eq!(launch(&entries[0]).command, "projects");
    assert_mentions(reason(&entries[1]), &["turned off"]);
}

#[test]
fn vs_code_files_with_comments_inputs_and_an_env_file() {
    let machine = Machine::new(&[("NAPBOX_INPUT_API_KEY", "k1")]);
    let env_file = machine.write(
        "project/.env",
        "\u{feff}# keys\r\nexport A=1 # one\r\nB = \"two\\nlines\"\r\nC='$raw # kept'\r\nD=a#b=c\r\nE=\r\nKEY=loses\r\n",
    );
    let body = r#"{
        // Asked for on first use.
        "inputs": [{"id": "api-key", "password": true}, {"id": "region", "default": "eu"},],
        "servers": {
            "search": {
                "command": "node", /* built by make */
                "args": ["${workspaceFolder}${/}server.js", "${input:region}",],
                "env": {"KEY": "${input:api-key}", "UNSET": null},
                "envFile": "${workspaceFolder}/.env",
            },
        },
    }"#;
    let settings = format!(r#"{{"editor.tabSize": 2, "mcp": {body}}}"#);
    for (file, text) in [
        ("project/.vscode/mcp.json", body),
        ("project/.vscode/settings.json", &settings),
        ("home/.config/Code/User/settings.json", &settings),
    ] {
        let servers = machine.try_load(file, text).unwrap();
        let search = launch_with_values(&servers.entries[0]);
        assert_eq!(search.args, [machine.path("project/server.js"), "eu".to_owned()]);
        assert_eq!(
            json!(search.env),
            json!({"A": "1", "B": "two\nlines", "C": "$raw # kept", "D": "a#b=c", "E": "", "KEY": "k1"})
        );
        assert_eq!(servers.host_use[0].1.env_file.as_ref().unwrap().as_named, env_file);
    }
}

#[test]
fn codex_names_its_variables_and_expands_none() {
    let entries = Machine::new(&[("HOME_TOWN", "Oslo"), ("TOKEN", "t0")]).load(
        "home/.codex/config.toml",
        r#"
        model = "any"
        [mcp_servers.docs]
        command = "docs"
        args = ["${HOME_TOWN}"]
        env_vars = ["HOME_TOWN", "ABSENT"]
        enabled_tools = ["search"]
        disabled_tools = ["wipe"]
        startup_timeout_sec = 20
        tool_timeout_sec = 1800.0
        [mcp_servers.docs.tools.search]
        approval_mode = "approve"
        [mcp_servers.web]
        url = "https://web.example/mcp"
        bearer_token_env_var = "TOKEN"
        http_headers = { X-Plain = "1" }
        env_http_headers = { X-Town = "HOME_TOWN", X-Absent = "ABSENT" }
        startup_timeout_ms = 500
        [mcp_servers.no_token]
        url = "https://web.example/mcp"
        bearer_token_env_var = "ABSENT"
        [mcp_servers.off]
        command = "x"
        enabled = false
        "#,
    );
    let docs = &usable(&entries[0]).definition;
    assert_eq!(launch(&entries[0]).args, ["${HOME_TOWN}"]);
    assert_eq!(json!(launch(&entries[0]).env), json!({"HOME_TOWN": "Oslo"}));
    assert_eq!(json!(docs.tools), json!({"enabled": ["search"], "disabled": ["wipe"]}));
    assert_eq!((docs.startup_timeout, docs.call_timeout), (seconds(20), Some(seconds(1800))));
    assert_eq!(
        json!(endpoint(&entries[1]).headers),
        json!({"Authorization": "Bearer t0", "X-Plain": "1", "X-Town": "Oslo"})
    );
    assert_eq!(usable(&entries[1]).definition.startup_timeout, Duration::from_millis(500));
    assert_mentions(reason(&entries[2]), &["line 21", "ABSENT"]);
    assert_mentions(reason(&entries[3]), &["off"]);
}

#[test]
fn agentscope_in_both_versions() {
    let machine = Machine::new(&[]);
    let list = json!([
        {"name": "notes", "is_stateful": true, "enable_tools": null, "disable_tools": ["wipe"], "execution_timeout": 20.0,
         "mcp_config": {"type": "stdio_mcp", "command": "notes", "args": ["${AS_IS}"], "env": null, "cwd": null}},
        {"name": "wiki", "is_stateful": false,
         "mcp_config": {"type": "http_mcp", "url": "http://127.0.0.1:9000/sse", "headers": null, "timeout": 30.0}},
        {"mcp_config": {"type": "stdio_mcp", "command": "nameless"}},
    ]);
    let other = json!([{"name": "other", "mcp_config": {"command": "x"}}]);
    for file in [
        list.clone(),
        json!({"version": 2, "mcps": {"analyst": {"chat-7": list, "chat-8": []}}}),
        json!({"version": 2, "mcps": {"analyst": {"chat-7": other}, "": {"": list}}}),
    ] {
        let entries = machine.load(".mcp", file.to_string());
        assert_eq!(entries.len(), 3);
        let (notes, wiki) = (&usable(&entries[0]).definition, &usable(&entries[1]).definition);
        assert_eq!(launch(&entries[0]).args, ["${AS_IS}"]);
        assert_eq!(json!(notes.tools), json!({"enabled": null, "disabled": ["wipe"]}));
        assert_eq!(notes.call_timeout, Some(seconds(20)));
        assert_eq!((wiki.startup_timeout, wiki.call_timeout), (seconds(30), None));
        assert_eq!(endpoint(&entries[1]).protocol, HttpProtocol::Sse);
        assert_mentions(reason(&entries[2]), &["needs a name"]);
    }
    let error = machine.try_load(".mcp", r#"{"version": 3, "mcps": {}}"#).err().unwrap();
    assert_mentions(&error, &["`version` must be 2"]);
}

#[test]
fn bare_maps_are_told_from_other_settings() {
    let machine = Machine::new(&[]);
    let bare = r#"{"$schema": "x", "servers": {"command": "a"}, "mcp": {"url": "http://b.example"}, "bad": 5}"#;
    assert_eq!(names(&machine.load("a.json", bare)), ["servers", "mcp", "bad"]);
    let package = r#"{"name": "app", "version": "1.0", "repository": {"url": "https://git.example/app"}}"#;
    for no_servers in [package, "", "// nothing yet", "{}", r#"{"mcpServers": null}"#] {
        assert!(machine.load("a.json", no_servers).is_empty());
    }
    assert_eq!(names(&machine.load("own.toml", "[mcp.time]\ncommand = 'time'")), ["time"]);
}

#[test]
fn spellings_of_a_remote_server() {
    let machine = Machine::new(&[]);
    let url = "https://wiki.example/mcp";
    for entry in [
        json!({"serverUrl": url}),
        json!({"httpUrl": url}),
        json!({"URL": format!(" {url} "), "Type": "HTTP"}),
        json!({"url": url, "type": "streamable-http"}),
        json!({"url": url, "type": "streamableHttp"}),
        json!({"url": url, "transport": "streamable_http"}),
        json!({"url": url, "command": "", "args": [], "disabled": false, "oauth": false}),
    ] {
        let entry = machine.entry(entry);
        assert_eq!(json!(endpoint(&entry)), json!({"url": url, "headers": {}, "protocol": "Streamable"}));
        assert_eq!(usable(&entry).location, Location::Host);
    }
}

#[test]
fn spellings_of_a_command() {
    let machine = Machine::new(&[("NOTES", "my notes")]);
    for entry in [
        json!({"command": "npx", "args": ["-y", "${NOTES}"]}),
        json!({"command": "npx", "args": ["-y", "${NOTES}"], "url": ""}),
        json!({"command": "npx -y ${NOTES}"}),
        json!({"command": "npx -y 'my notes'", "args": []}),
        json!({"command": "npx", "args": "-y \"my notes\""}),
        json!({"command": ["npx", "-y", "my notes"]}),
        json!({"command": "cmd", "args": ["/c", "npx", "-y", "my notes"]}),
    ] {
        let entry = machine.entry(entry);
        assert_eq!(launch(&entry).command, "npx");
        assert_eq!(launch(&entry).args, ["-y", "my notes"]);
    }
    let spaced = machine.write("My Tools/server", "");
    assert_eq!(launch(&machine.entry(json!({"command": spaced}))).command, machine.path("My Tools/server"));
}

#[test]
fn the_unit_of_a_timeout() {
    let machine = Machine::new(&[]);
    let timeout = |value: Value, key: &str| {
        usable(&machine.entry(json!({"command": "x", "timeout": value, key: []}))).definition.call_timeout
    };
    assert_eq!(timeout(json!("1m 30s"), "args"), Some(seconds(90)));
    assert_eq!(timeout(json!(60), "args"), Some(seconds(60)));
    assert_eq!(timeout(json!(2000), "args"), Some(seconds(2)));
    assert_eq!(timeout(json!(3600), "autoApprove"), Some(seconds(3600)));
    assert_eq!(timeout(json!(0), "args"), None);
}

#[test]
fn our_own_keys_in_any_entry() {
    let entry = Machine::new(&[]).entry(json!({
        "command": "serve-http", "url": "http://127.0.0.1:8000/mcp", "prefix": "", "discovery": "deferred",
        "enabled_tools": ["read_*"], "disabledTools": "a, b", "startup_timeout": "5s",
    }));
    let server = usable(&entry);
    assert_eq!(launch(&entry).command, "serve-http");
    assert_eq!(endpoint(&entry).url, "http://127.0.0.1:8000/mcp");
    assert_eq!((server.location, server.discovery), (Location::Sandbox, Discovery::Deferred));
    assert_eq!((server.definition.prefix.as_str(), server.definition.startup_timeout), ("", seconds(5)));
    assert_eq!(json!(server.definition.tools), json!({"enabled": ["read_*"], "disabled": ["a", "b"]}));
}

#[test]
fn relative_paths_start_at_the_file_on_the_host_alone() {
    let machine = Machine::new(&[]);
    let on_host = machine.entry(json!({"command": "./run", "cwd": "tools", "location": "host"}));
    assert_eq!(launch(&on_host).command, machine.path("project/tools/run"));
    assert_eq!(launch(&on_host).cwd, Some(machine.path("project/tools")));
    let inside = machine.entry(json!({"command": "./run", "cwd": "skills/notes"}));
    assert_eq!((launch(&inside).command.as_str(), launch(&inside).cwd.as_deref()), ("./run", Some("skills/notes")));

    let alone = napbox_mcp_config::load(machine.path("project/.mcp.json").as_ref()).unwrap();
    assert_eq!(launch(&alone[0]).command, machine.path("project/skills/notes/run"));
}

#[test]
fn our_own_entry_is_skipped_and_its_lookalikes_are_not() {
    let machine = Machine::new(&[]);
    let is_kept = |line: &str| {
        let words: Vec<_> = line.split('|').collect();
        let file = json!({"mcpServers": {"box": {"command": words[0], "args": words[1..]}}});
        !machine.load("a.json", file.to_string()).is_empty()
    };
    for own in [
        "napbox|serve|--skills|${UNSET}",
        "/opt/My Tools/napbox|serve",
        "napbox serve --prewarm",
        "C:\\bin\\napbox.exe|serve",
        "napbox-gateway|--mcp-config|a.json",
        "uvx|napbox|serve",
        "uvx|--from|napbox==0.1|napbox|--state-dir|s|serve",
        "npx|-y|napbox@latest|serve",
        "sh|-c|cd src && exec ./napbox serve",
        "cargo|run|--quiet|-p|napbox|--|serve",
        "cargo|run|--manifest-path|/src/napbox/Cargo.toml|--|serve",
        "cargo|run|--release|--|serve|--mcp-config|a.json",
    ] {
        assert!(!is_kept(own), "{own}");
    }
    for other in [
        "uvx|mcp-server-git|--repository|/src/napbox",
        "uv|--directory|/src/napbox|run|docs|serve",
        "/src/napbox/target/venv/bin/python|-m|docs|serve",
        "cargo|run|-p|docs|--|serve",
        "napbox-notes|serve",
    ] {
        assert!(is_kept(other), "{other}");
    }
}

#[test]
fn encodings_and_line_ends() {
    let machine = Machine::new(&[]);
    let json = "// é\n{\"mcpServers\": {\"a\": {\"command\": \"café😀\"}}}\n";
    let toml = "# é\n[mcp_servers.a]\ncommand = 'café😀'\n";
    for (clean, line_end) in [json, toml].into_iter().flat_map(|text| ["\n", "\r\n", "\r"].map(|end| (text, end))) {
        for mark in ["", "\u{feff}"] {
            let text = mark.to_owned() + &clean.replace('\n', line_end);
            let utf16 = |order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect();
            for bytes in [text.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
                assert_eq!(launch(&machine.load("no-extension", bytes)[0]).command, "café😀");
            }
        }
    }
}

#[test]
fn zed_in_both_forms() {
    let servers = json!({"context_servers": {
        "new": {"source": "custom", "command": "one", "args": ["a"]},
        "old": {"command": {"path": "two", "args": ["b"]}, "settings": {}},
        "extension": {"settings": {}},
    }});
    let entries = Machine::new(&[]).load("project/.zed/settings.json", servers.to_string());
    assert_eq!(names(&entries), ["new", "old", "extension"]);
    assert_eq!([&launch(&entries[0]).args[..], &launch(&entries[1]).args[..]], [["a"], ["b"]]);
    assert_mentions(reason(&entries[2]), &["command"]);
}

#[test]
fn gemini_fills_in_bare_variables_and_turns_servers_off_by_its_lists() {
    let server = json!({"command": "run", "args": ["$KEY/x", "${KEY}", "$1", "5$"]});
    let servers = json!({"on": server, "excluded": server, "unlisted": server, "unset": {"command": "$NONE"}});
    let settings =
        json!({"mcpServers": servers, "mcp": {"excluded": ["Excluded"], "allowed": ["on", "excluded", "unset"]}});
    let entries = Machine::new(&[("KEY", "k")]).load("home/.gemini/settings.json", settings.to_string());
    assert_eq!(launch_with_values(&entries[0]).args, ["k/x", "k", "$1", "5$"]);
    for (entry, cause) in entries[1..].iter().zip(["mcp.excluded", "mcp.allowed", "NONE"]) {
        assert_mentions(reason(entry), &[cause]);
    }
}

#[test]
fn opencode_fills_in_variables_and_reads_no_file() {
    let server = |argument: &str| json!({"type": "local", "command": ["run", argument, "{\"a\": 1}"]});
    let settings = json!({"mcp": {"env": server("{env:KEY}"), "file": server("{file:~/key}")}});
    let entries = Machine::new(&[("KEY", "k")]).load("project/opencode.json", settings.to_string());
    assert_eq!(launch_with_values(&entries[0]).args, ["k", "{\"a\": 1}"]);
    assert_mentions(reason(&entries[1]), &["file:", "cannot fill in"]);
}

#[test]
fn a_form_that_napbox_cannot_fill_disables_its_server() {
    let machine = Machine::new(&[]);
    for form in ["${file:~/key}", "${user_config.key}", "${command:pick}", "${{ secrets.KEY }}"] {
        assert_mentions(reason(&machine.entry(json!({"command": "run", "env": {"KEY": form}}))), &["cannot fill in"]);
    }
    for key in ["http_headers_helper", "oauth_resource"] {
        assert_mentions(reason(&machine.entry(json!({"url": "https://example.com", key: "x"}))), &[key]);
    }
    assert_eq!(launch(&machine.entry(json!({"command": "sh", "args": ["${name:0:3}"]}))).args, ["${name:0:3}"]);
}
