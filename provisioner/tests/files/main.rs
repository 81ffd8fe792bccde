//! Files and offloads through the library, with the real program as the agent's side of the same workspace.
#![allow(clippy::unwrap_used)]

mod listing;
mod offloads;
mod transfers;

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

use napbox::{Config, Download, Error, ErrorKind, Provisioner, Workspace};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::AsyncReadExt;

/// A scratch folder with a configuration, and the workspace that this names.
struct Site {
    workspace: Workspace,
    root: PathBuf,
    _scratch: TempDir,
}

impl Site {
    /// `config` goes on in the table `[workspace]`.
    async fn new(config: &str, files: &[(&str, &str)]) -> Self {
        Self::with_state_in("state", config, files).await
    }

    async fn with_state_in(state_dir: &str, config: &str, files: &[(&str, &str)]) -> Self {
        let scratch = TempDir::new().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let config = format!("state_dir = '{state_dir}'\n[workspace]\nid = 'chat'\n{config}");
        for (path, content) in files.iter().chain([&("napbox.toml", config.as_str())]) {
            fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
            fs::write(root.join(path), content).unwrap();
        }
        Self { workspace: open_workspace(&root).await, root, _scratch: scratch }
    }

    fn workdir(&self) -> PathBuf {
        self.root.join("state/workspaces/chat/workdir")
    }

    async fn upload(&self, path: &str, content: &str) {
        self.workspace.upload(path, content.as_bytes()).await.unwrap();
    }

    async fn bytes(&self, path: &str) -> Result<Vec<u8>, Error> {
        let Download::File(mut file) = self.workspace.download(path).await? else { panic!("{path} is a folder") };
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).await.unwrap();
        Ok(bytes)
    }

    async fn text(&self, path: &str) -> String {
        String::from_utf8(self.bytes(path).await.unwrap()).unwrap()
    }

    fn agent(&self) -> Agent {
        let mut command = Command::new(env!("CARGO_BIN_EXE_napbox"));
        command.args(["serve", "--config"]).arg(self.root.join("napbox.toml"));
        command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", self.root.join("home"));
        let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut agent = Agent { answers: BufReader::new(server.stdout.take().unwrap()), server, last_id: 0 };
        let client = json!({ "name": "test", "version": "1" });
        agent.request(
            "initialize",
            json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client }),
        );
        agent.send(json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }));
        agent
    }
}

async fn open_workspace(root: &Path) -> Workspace {
    let config = Config::from_file(root.join("napbox.toml")).unwrap();
    let id = config.workspace_id().clone();
    Provisioner::new(config).workspace(id)
}

/// An MCP client of `napbox serve`.
struct Agent {
    server: Child,
    answers: BufReader<ChildStdout>,
    last_id: u64,
}

impl Agent {
    fn read(&mut self, path: &str) -> String {
        self.call("read", json!({ "file_path": path }))["content"][0]["text"].as_str().unwrap().into()
    }

    fn sh(&mut self, command: &str) -> String {
        let result = self.call("bash", json!({ "command": command }));
        assert_eq!(result["structuredContent"]["exit_code"], 0, "{result}");
        result["structuredContent"]["stdout"].as_str().unwrap().into()
    }

    fn wakes(&mut self) -> u64 {
        self.call("workspace_status", json!({}))["structuredContent"]["wakes"].as_u64().unwrap()
    }

    fn call(&mut self, tool: &str, arguments: Value) -> Value {
        self.request("tools/call", json!({ "name": tool, "arguments": arguments }))
    }

    fn request(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        self.send(json!({ "jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params }));
        let mut messages =
            (&mut self.answers).lines().map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
        messages.find(|message| message["id"] == self.last_id).unwrap()["result"].take()
    }

    fn send(&mut self, message: Value) {
        self.server.stdin.as_mut().unwrap().write_all(format!("{message}\n").as_bytes()).unwrap();
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        // Waiting closes its input first.
        self.server.wait().ok();
    }
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, Error>, kind: ErrorKind, words: &str) {
    let error = outcome.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

/// All but folders beneath `folder`, sorted.
fn files_beneath(folder: &Path) -> Vec<String> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        match entry.file_type().unwrap().is_dir() {
            true => files.extend(files_beneath(&entry.path()).iter().map(|inner| format!("{name}/{inner}"))),
            false => files.push(name),
        }
    }
    files.sort();
    files
}
