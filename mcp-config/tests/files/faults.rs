//! A bad entry is disabled alone; a bad file is refused with its place.

use super::*;

#[test]
fn a_bad_entry_names_its_fault_and_spares_its_neighbours() {
    let machine = Machine::new(&[]);
    let url = "https://wiki.example";
    for (entry, expected) in [
        (json!("hunter2"), "must be a table"),
        (json!({}), "needs a `command` to start or a `url`"),
        (json!({"command": " "}), "needs a `command` to start or a `url`"),
        (json!({"command": "x", "disabled": true}), "turns this server off"),
        (json!({"command": "x", "disabled": "perhaps"}), "must be true or false"),
        (json!({"command": "x", "args": {"a": "hunter2"}}), "bad.args` must be a list"),
        (json!({"command": "x", "args": ["hunter2\0"]}), "NUL"),
        (json!({"command": "x 'hunter2"}), "quote"),
        (json!({"command": "x", "env": ["KEY=hunter2"]}), "bad.env` must be a table"),
        (json!({"command": "x", "env": {"KEY=hunter2": ""}}), "holds `=`"),
        (json!({"command": "x", "env": {"KEY": "hunter2${ABSENT}"}}), "variable ABSENT, which is not set"),
        (json!({"command": "x", "args": ["${input:key}"]}), "NAPBOX_INPUT_KEY"),
        (json!({"command": "x", "args": ["${config:python}"]}), "cannot fill in"),
        (json!({"command": "x", "envFile": "absent.env"}), "absent.env: there is no such file"),
        (json!({"command": "x", "location": "hots"}), "did you mean \"host\""),
        (json!({"command": "x", "timeout": -1}), "length of time"),
        (json!({"command": "x", "enabled_tools": 3}), "list of names"),
        (json!({"command": "x", "type": "http"}), "needs a `url`"),
        (json!({"url": url, "type": "stdio"}), "needs a `command`"),
        (json!({"url": url, "type": "ws"}), "must be one of"),
        (json!({"url": "wiki.example/?key=hunter2"}), "http:// or https://"),
        (json!({"url": url, "headers": {"A": "hunter2\r\nB: c"}}), "header A that is not printable"),
        (json!({"url": url, "headers": {"A: hunter2": ""}}), "name is not valid"),
        (json!({"url": url, "headersHelper": "get-headers"}), "not run by napbox"),
        (json!({"url": url, "oauth": {"callbackPort": 70000}}), "must be a port"),
    ] {
        let text = format!("{{\"mcpServers\": {{\n\"bad\": {entry},\n\"good\": {{\"command\": \"x\"}}}}}}");
        let entries = machine.load("a.json", text);
        assert_eq!(names(&entries), ["bad", "good"]);
        assert_mentions(reason(&entries[0]), &["a.json, line 2", expected]);
        assert!(!reason(&entries[0]).contains("hunter2"), "{}", reason(&entries[0]));
        usable(&entries[1]);
    }
}

#[test]
fn a_name_that_is_not_valid_still_labels_its_fault() {
    for name in ["", " ", "a\nb", &"n".repeat(200), &"\u{10ffff}".repeat(200)] {
        let entries = Machine::new(&[]).load("a.json", json!({"mcpServers": {name: {"command": "x"}}}).to_string());
        assert_mentions(reason(&entries[0]), &["not a valid server name"]);
    }
}

#[test]
fn an_env_file_that_is_missing_or_bad_disables_its_server() {
    let machine = Machine::new(&[]);
    let text = r#"{"servers": {"a": {"command": "x", "envFile": ".env"}}}"#;
    assert_mentions(reason(&machine.load("a.json", text)[0]), &[".env", "no such file"]);
    machine.write(".env", "A=1\n\nhunter2\nB=2\n");
    assert_mentions(reason(&machine.load("a.json", text)[0]), &[".env, line 3", "NAME=value"]);
}

#[test]
fn a_bad_file_is_refused_with_its_place() {
    let machine = Machine::new(&[]);
    for (file, content, expected) in [
        ("a.json", b"{\n\"key\": \"hunter2\"\n\"b\": 1}".to_vec(), "not valid JSON"),
        ("a.json", b"{\n\"mcpServers\": \"hunter2\"}".to_vec(), "line 2: `mcpServers` must be a table"),
        ("a.json", b"{\n\"mcpServer\": {\"a\": {\"command\": \"x\"}}}".to_vec(), "did you mean `mcpServers`"),
        ("a.json", b"{\"command\": \"x\"}".to_vec(), "without a name"),
        ("a.json", b"{\n\"caf\xe9\": 1}".to_vec(), "line 2: this is not Unicode"),
        ("a.json", "```json\n{}\n```".into(), "Markdown fence"),
        ("a.json", "{“servers”: {}}".into(), "curly quotes"),
        ("a.toml", "a\u{a0}= 1".into(), "no-break"),
        ("a.json", b"7".to_vec(), "must be a table"),
        ("a.json", vec![b'['; 100_000], "not valid JSON"),
        ("a.json", vec![b' '; (32 << 20) + 1], "over 32 MiB"),
        ("a.toml", b"\nkey = \"hunter2".to_vec(), "line 2: this is not valid TOML"),
        ("a.toml", [b"a = ".to_vec(), vec![b'['; 100_000]].concat(), "not valid TOML"),
    ] {
        let error = machine.try_load(file, content).err().expect(expected);
        assert_mentions(&error, &[&machine.path(file), expected]);
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[test]
fn no_damage_to_a_file_causes_a_panic() {
    let machine = Machine::new(&[("A", "é")]);
    let clean = r#"{"inputs":[{"id":"i","default":"d"}],"servers":{"é":{"command":"a 'é' ${A:-${input:i}}",
        "env":{"K":"$${é}${env:A}"},"url":"http://u:p@h/?key=é","timeout":1e3,"envFile":"~/e"}}}"#;
    let env_file = "export A='é'\nB=\"\\é\" # é\nC=é\n";
    let damaged = |text: &'static str| {
        text.char_indices().flat_map(move |(at, letter)| {
            ["", "é", "${", "}", "\"", "="].map(|with| [&text[..at], with, &text[at + letter.len_utf8()..]].concat())
        })
    };
    machine.write("home/e", env_file);
    let read = damaged(clean).filter(|text| machine.try_load("a.json", text).is_ok()).count();
    assert!(read > clean.len(), "the damage should reach past the parser");
    for text in damaged(env_file) {
        machine.write("home/e", text);
        assert_eq!(machine.load("a.json", clean).len(), 1);
    }
}
