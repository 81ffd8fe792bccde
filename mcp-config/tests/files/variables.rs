//! The forms of a variable.

use super::*;

#[test]
fn each_form_is_filled_in_once() {
    let machine = Machine::new(&[("A", "one"), ("EMPTY", ""), ("LOOP", "${A}")]);
    for (text, expected) in [
        ("${A}/${env:A}", "one/one"),
        ("${A:-other} ${B:-other} ${EMPTY:-other} <${EMPTY}> <${B:-}>", "one other other <> <>"),
        ("${B:-http://host:80/${A}}", "http://host:80/one"),
        ("${LOOP}", "${A}"),
        ("$${A} $A $$ ${1} ${file%.txt} ${} ${A", "${A} $A $$ ${1} ${file%.txt} ${} ${A"),
        ("${userHome}", &machine.path("home")),
        ("${workspaceFolderBasename}", "project"),
        ("${CLAUDE_PROJECT_DIR}", &machine.path("project")),
    ] {
        assert_eq!(launch(&machine.entry(json!({"command": "x", "args": [text]}))).args, [expected]);
    }
    assert_eq!(launch(&machine.entry(json!({"command": "~/bin/x"}))).command, machine.path("home/bin/x"));
    let deep = "${B:-".repeat(1000) + &"}".repeat(1000);
    assert_mentions(reason(&machine.entry(json!({"command": deep}))), &["nests more than"]);
}

#[test]
fn the_workspace_folder_is_the_files_project_or_else_the_open_one() {
    let machine = Machine::new(&[]);
    for (file, expected) in [
        ("home/app/.mcp.json", "home/app"),
        ("home/app/.cursor/mcp.json", "home/app"),
        ("home/.config/editor/.vscode/mcp.json", "home/.config/editor"),
        ("home/.cursor/mcp.json", "project"),
        ("home/.claude.json", "project"),
        ("home/Library/Application Support/Claude/claude_desktop_config.json", "project"),
    ] {
        let entries = machine.load(file, r#"{"mcpServers": {"a": {"command": "${workspaceFolder}"}}}"#);
        assert_eq!(launch(&entries[0]).command, machine.path(expected), "{file}");
    }
}
