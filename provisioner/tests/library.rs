//! Settings, secrets and tools through the library, with real sandboxes and servers.
#![allow(clippy::unwrap_used)]

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use napbox::{
    Command, Config, ErrorKind, ForkOptions, LinkTarget, Provisioner, UsageFilter, Workspace, WorkspaceSettings,
};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

const PYTHON: &str = "/usr/bin/python3";
/// Makes a server introduce itself with the user whose key it has.
const PERSONAL: [&str; 4] = [
    "--on",
    "initialize",
    "reply({'protocolVersion': '2025-11-25', 'capabilities': {'tools': {}}, \
     'serverInfo': {'name': 's', 'version': '1'}, 'instructions': 'Notes of ' + os.environ['KEY'][:5]})",
    "--tool=extra",
];

struct App {
    folder: TempDir,
    provisioner: Provisioner,
}

impl App {
    /// With these `mcpServers` in its configuration.
    fn new(servers: Value) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("mcp.json"), json!({ "mcpServers": servers }).to_string()).unwrap();
        let config = format!(
            "state_dir = 'state'\nmcp_configs = ['mcp.json']\nworkspace.discovery_timeout = '60s'\n\
             sandbox.read_only = ['{}']",
            fixtures()
        );
        fs::write(folder.path().join("napbox.toml"), config).unwrap();
        Self { provisioner: open(folder.path()), folder }
    }

    fn workspace(&self, id: &str) -> Workspace {
        self.provisioner.workspace(id.parse().unwrap())
    }

    async fn with_key(&self, id: &str, key: &str) -> Workspace {
        let workspace = self.workspace(id);
        workspace.configure(WorkspaceSettings::new().secret("KEY", key)).await.unwrap();
        workspace
    }
}

fn open(folder: &Path) -> Provisioner {
    Provisioner::new(Config::from_file(folder.join("napbox.toml")).unwrap())
}

fn fixtures() -> String {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("tests/fixtures").display().to_string()
}

fn scripted(location: &str, flags: &[&str], env: Value) -> Value {
    let script = format!("{}/scripted_server.py", fixtures());
    json!({ "command": PYTHON, "args": ([&["-B", &script], flags].concat()), "env": env, "location": location })
}

fn keyed(location: &str, flags: &[&str]) -> Value {
    let mut entry = scripted(location, flags, json!({ "KEY": "${secret:KEY}" }));
    entry["reveal_secrets"] = true.into();
    entry
}

/// What the server said, without the line about a checkpoint.
async fn run(workspace: &Workspace, server: &str, code: &str) -> String {
    let text = workspace.call_tool(&format!("{server}__run"), json!({ "code": code })).await.unwrap().text();
    text.split("\n[checkpoint ").next().unwrap().into()
}

async fn shell(workspace: &Workspace, command: &str) -> String {
    let result = workspace.call_tool("bash", json!({ "command": command })).await.unwrap();
    result.structured_content.unwrap()["stdout"].as_str().unwrap().into()
}

async fn wakes(workspace: &Workspace) -> Value {
    workspace.call_tool("workspace_status", Value::Null).await.unwrap().structured_content.unwrap()["wakes"].take()
}

async fn has_tool(workspace: &Workspace, name: &str) -> bool {
    workspace.list_tools().await.unwrap().iter().any(|tool| tool.name == name)
}

async fn until(condition: impl AsyncFn() -> bool) {
    let waiting = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), waiting).await.unwrap();
}

fn patch(json: Value) -> WorkspaceSettings {
    serde_json::from_value(json).unwrap()
}

#[tokio::test]
async fn settings_are_merged_checked_and_kept_private() {
    let app = App::new(json!({}));
    fs::DirBuilder::new().create(app.folder.path().join("state")).unwrap();
    let workspace = app.workspace("w");
    let first = json!({ "owner": "o", "labels": { "a": "1", "b": "2" }, "env": { "X": "1" }, "secrets": { "K": "k", "L": "l" } });
    workspace.configure(patch(first)).await.unwrap();
    workspace
        .configure(patch(json!({ "labels": { "a": null }, "env": null, "secrets": { "K": "new" } })))
        .await
        .unwrap();
    let expected = json!({ "owner": "o", "labels": { "b": "2" }, "env": {}, "secret_names": ["K", "L"] });

    let many: serde_json::Map<_, _> = (0..65).map(|number| (format!("V{number}"), json!(""))).collect();
    for (field, members, kind) in [
        ("env", json!({ "TOKEN=hunter2": "" }), ErrorKind::Invalid),
        ("env", json!({ "PATH": "/" }), ErrorKind::Invalid),
        ("env", many.into(), ErrorKind::TooLarge),
        ("labels", json!({ "": "x" }), ErrorKind::Invalid),
        ("secrets", json!({ "K": "hunter2\u{0}" }), ErrorKind::Invalid),
        ("secrets", json!({ "K": "hunter2".repeat(3000) }), ErrorKind::TooLarge),
    ] {
        let error = workspace.configure(patch(json!({ "owner": "other", field: members }))).await.unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
        assert!(!error.to_string().contains("hunter2"), "{error}");
    }
    let reopened = open(app.folder.path()).workspace(workspace.id().clone());
    assert_eq!(json!(reopened.settings().await.unwrap()), expected);
    assert!(!format!("{:?}", WorkspaceSettings::new().secret("K", "hunter2")).contains("hunter2"));
    for file in ["napbox.db", "napbox.db-wal", "napbox.db-shm"] {
        let mode = fs::metadata(app.folder.path().join("state").join(file)).unwrap().permissions().mode();
        assert_eq!(mode & 0o077, 0, "{file}");
    }
}

#[tokio::test]
async fn variables_reach_this_workspaces_sandbox_alone_and_at_once() {
    let flags = ["--at-start=options.tool += os.environ.get('COLOUR', '').split()"];
    let app =
        App::new(json!({ "in": scripted("sandbox", &flags, json!({})), "out": scripted("host", &[], json!({})) }));
    let (one, other) = (app.workspace("one"), app.workspace("other"));
    let colour = "say(os.environ.get('COLOUR', 'none'))";
    one.configure(WorkspaceSettings::new().env("COLOUR", "red")).await.unwrap();
    assert!(has_tool(&one, "in__red").await);
    assert!(!has_tool(&other, "in__red").await);
    assert_eq!([shell(&one, "echo $COLOUR").await, shell(&other, "echo $COLOUR").await], ["red\n", "\n"]);
    assert_eq!([run(&one, "in", colour).await, run(&one, "out", colour).await], ["red", "none"]);

    one.configure(WorkspaceSettings::new().env("COLOUR", "blue")).await.unwrap();
    assert_eq!([shell(&one, "echo $COLOUR").await, run(&one, "in", colour).await], ["blue\n", "blue"]);
    assert_eq!(wakes(&one).await, 1);
    tokio::join!(one.close(), other.close());
}

#[tokio::test]
async fn a_key_is_rotated_while_a_call_is_in_flight() {
    for location in ["sandbox", "host"] {
        let app = App::new(json!({ "s": keyed(location, &[]) }));
        let workspace = app.with_key("w", "first-key").await;
        let old = run(&workspace, "s", "say(str(os.getpid()))").await;
        let slow = "shared['began'] = 1\nwhile not os.path.exists('go'): time.sleep(0.02)\nsay(os.environ['KEY'])";
        let rotating = async {
            until(async || run(&workspace, "s", "say(str(len(shared)))").await == "1").await;
            // From elsewhere, as by a second process.
            let elsewhere = open(app.folder.path()).workspace(workspace.id().clone());
            elsewhere.configure(WorkspaceSettings::new().secret("KEY", "second-key")).await.unwrap();
            run(&workspace, "s", "open('go', 'w').close(); say(os.environ['KEY'])").await
        };
        assert_eq!(tokio::join!(run(&workspace, "s", slow), rotating), ("first-key".into(), "second-key".into()));
        let is_alive = format!("try: os.kill({old}, 0); say('yes')\nexcept ProcessLookupError: say('no')");
        until(async || run(&workspace, "s", &is_alive).await == "no").await;
        workspace.close().await;
    }
}

#[tokio::test]
async fn a_users_key_forces_no_discovery_and_what_it_fetched_stays_theirs() {
    let app = App::new(json!({ "s": keyed("sandbox", &PERSONAL), "h": keyed("host", &PERSONAL) }));
    let first = app.with_key("first", "first-key").await;
    assert!(has_tool(&first, "s__extra").await);
    first.close().await;
    first.configure(WorkspaceSettings::new().secret("KEY", "fresh-key")).await.unwrap();
    assert!(has_tool(&first, "s__extra").await);
    assert_eq!(first.get_instructions().await.unwrap().matches("Notes of first").count(), 2);
    assert_eq!(wakes(&first).await, 1);

    let other = app.with_key("other", "other-key").await;
    assert!(has_tool(&other, "s__extra").await);
    let instructions = other.get_instructions().await.unwrap();
    assert!(instructions.contains("Notes of other") && !instructions.contains("first"), "{instructions}");
    assert_eq!(wakes(&other).await, 0);

    let keyless = app.workspace("keyless");
    assert!(!has_tool(&keyless, "s__extra").await);
    let report = keyless.list_mcps().await.unwrap().remove(0);
    assert!(report.state == "disabled" && report.error.unwrap().contains("the secret KEY"));
    assert!(run(&keyless, "s", "").await.contains("the secret KEY"));
    other.close().await;
}

#[tokio::test]
async fn a_secret_that_a_failing_server_prints_is_hidden() {
    let app = App::new(json!({}));
    let workspace = app.with_key("w", "hunter2").await;
    for location in ["sandbox", "host"] {
        let command = ["sh", "-c", "echo bad key $0 >&2; exit 3", "${secret:KEY}"];
        let entry = json!({ "command": command, "location": location, "reveal_secrets": true });
        workspace.add_mcp(location, entry).await.unwrap();
        let said = run(&workspace, location, "").await;
        assert!(said.contains("bad key ${secret:KEY}"), "{said}");
    }
    let listed = json!(workspace.list_mcps().await.unwrap()).to_string();
    assert!(listed.contains("bad key") && !listed.contains("hunter2"), "{listed}");
    workspace.close().await;
}

#[tokio::test]
async fn tools_and_results_lose_nothing() {
    let app = App::new(json!({ "s": scripted("host", &[], json!({})) }));
    let workspace = app.workspace("w");
    let tools = workspace.list_tools().await.unwrap();
    let bash = json!(tools.iter().find(|tool| tool.name == "bash").unwrap());
    assert!(bash["inputSchema"].is_object() && bash["outputSchema"].is_object() && bash["annotations"].is_object());

    let sent = json!({
        "content": [{ "type": "audio", "data": "AA==", "mimeType": "audio/wav" }, { "type": "text", "text": "hi" }],
        "structuredContent": [1, 2], "isError": true, "_meta": { "example.com/x": 1 },
    });
    let result = workspace.call_tool("s__run", json!({ "code": format!("reply('{sent}')") })).await.unwrap();
    assert_eq!((json!(result), result.text()), (sent, "hi".into()));
    assert_eq!(workspace.call_tool("nothing", json!({})).await.unwrap_err().kind(), ErrorKind::Invalid);
    assert!(workspace.call_tool("bash", json!({})).await.unwrap().is_error);
    assert_eq!(wakes(&workspace).await, 0);
    workspace.close().await;
}

#[tokio::test]
async fn a_call_is_undone_and_restored_and_a_fork_begins_at_a_checkpoint() {
    let app = App::new(json!({}));
    let chat = app.workspace("chat");
    shell(&chat, "echo one > file").await;
    let named = chat.checkpoint(Some("first")).await.unwrap();
    shell(&chat, "echo two > file").await;
    assert_eq!(Vec::from_iter(chat.history().await.unwrap().into_iter().map(|it| it.id)), ["3", "2", "1"]);
    assert!(chat.diff(None).await.unwrap().diff.contains("-one\n+two"));
    assert_eq!(chat.undo(None).await.unwrap().changed, ["file"]);
    assert_eq!(chat.restore("3").await.unwrap().changed, ["file"]);

    let mut options = ForkOptions::default();
    options.checkpoint = Some(named.id);
    let fork = chat.fork("fork".parse().unwrap(), options).await.unwrap();
    assert!(chat.purge_history(None).await.unwrap());
    assert_eq!(chat.undo(None).await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!([shell(&chat, "cat file").await, shell(&fork, "cat file").await], ["two\n", "one\n"]);
    app.provisioner.shutdown().await;
}

#[tokio::test]
async fn a_command_passes_bytes_and_an_owners_workspaces_go_together() {
    let app = App::new(json!({}));
    let workspace = app.workspace("a");
    workspace.configure(WorkspaceSettings::new().owner("ada")).await.unwrap();
    let input: Vec<u8> = (0..=255).cycle().take(1 << 20).collect();
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let command = Command::shell("tee copy; echo done >&2; exit 3");
    let exit = workspace.exec(command, &input[..], &mut stdout, &mut stderr).await.unwrap();
    assert!(stdout == input && stderr == b"done\n" && exit.exit_code == 3 && exit.checkpoint.is_some());
    assert_eq!(app.provisioner.destroy_workspaces_of("ada").await.unwrap().destroyed, [workspace.id().clone()]);
    assert!(app.provisioner.find_workspace(workspace.id().clone()).await.unwrap().is_none());
}

#[tokio::test]
async fn a_program_without_a_server_makes_links_and_reads_usage() {
    let app = App::new(json!({}));
    let chat = app.workspace("chat");
    chat.call_tool("bash", json!({ "command": "echo drawn > chart.txt" })).await.unwrap();
    let link = chat.link(LinkTarget::File("chart.txt".into()), Duration::from_secs(3600)).await.unwrap();
    let (host, path) = link.url.trim_start_matches("http://").split_once('/').unwrap();
    let fetch = async || {
        let mut stream = tokio::net::TcpStream::connect(host).await.unwrap();
        let request = format!("GET /{path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n");
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).await.unwrap();
        answer
    };
    assert!(fetch().await.ends_with("\r\n\r\ndrawn\n"));
    assert!(chat.revoke_links(Some(&link.id)).await.unwrap());
    assert!(fetch().await.starts_with("HTTP/1.1 403"));

    chat.destroy().await.unwrap();
    let report = app.provisioner.usage(UsageFilter::default()).await.unwrap();
    assert_eq!((report.usage[0].workspace.as_str(), report.total.wakes), ("chat", 1));
}
