//! `napbox-gateway call` and `tools`: a script's way to the sandbox's MCP tools.
//!
//! The script talks to the running gateway through FIFOs, because a sandbox may forbid sockets altogether. It makes
//! a folder with one for the request and one for the reply, and writes the folder's name to the gateway's doorbell.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use napbox_shared::link::MAX_MESSAGE_BYTES;
use napbox_shared::mcp::{Message, MessageReader, RawObject, method};
use rustix::fs::{CWD, Mode, mkfifoat};
use serde_json::value::RawValue;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;

/// Names the folder that holds the doorbell.
pub const FOLDER_VARIABLE: &str = "MCP_GATEWAY_DIR";
pub const DOORBELL: &str = "doorbell";
pub const REQUEST: &str = "request";
pub const REPLY: &str = "reply";

const NO_TOOLS_ERROR: &str =
    "no MCP tools are offered here; this works in a napbox sandbox that has MCP servers of its own";

/// Calls `tool` and prints its result as JSON, or only its text. `arguments` of `-` are read from the standard input.
pub async fn call(tool: &str, arguments: &str, text_only: bool) -> Result<ExitCode> {
    let mut json = arguments.to_owned();
    if arguments == "-" {
        json.clear();
        let mut input = tokio::io::stdin().take(MAX_MESSAGE_BYTES as u64 + 1);
        input.read_to_string(&mut json).await.context("cannot read the arguments from the standard input")?;
    }
    if json.len() > MAX_MESSAGE_BYTES {
        bail!("the arguments are over the limit of {} MiB", MAX_MESSAGE_BYTES >> 20);
    }
    let wrong = r#"the arguments must be one JSON object, such as '{"path": "notes.txt"}'"#;
    let json = json.trim_start_matches('\u{feff}');
    let arguments: &RawValue = serde_json::from_str(if json.trim() == "null" { "{}" } else { json }).context(wrong)?;
    if !arguments.get().starts_with('{') {
        bail!(wrong);
    }
    let result = ask(method::CALL_TOOL, RawObject::default().with("name", tool).with("arguments", &arguments)).await?;
    if text_only {
        result.objects("content").filter_map(|block| block.text("text")).try_for_each(|text| print(&text))?;
    } else {
        print(&serde_json::to_string(&result)?)?;
    }
    Ok(if result.get("isError") == Some(true) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

pub async fn list() -> Result<ExitCode> {
    let result = ask("tools/list", RawObject::default()).await?;
    print(result.raw("tools").map_or("[]", |tools| tools.get()))?;
    Ok(ExitCode::SUCCESS)
}

fn print(line: &str) -> Result<()> {
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

async fn ask(method: &str, params: RawObject) -> Result<RawObject> {
    let folder = PathBuf::from(std::env::var_os(FOLDER_VARIABLE).context(NO_TOOLS_ERROR)?);
    let mut doorbell = pipe::OpenOptions::new().open_sender(folder.join(DOORBELL)).ok().context(NO_TOOLS_ERROR)?;
    let own = tempfile::tempdir_in(&folder).with_context(|| format!("cannot write in {}", folder.display()))?;
    let mut request = pipe::OpenOptions::new().read_write(true).open_sender(make_fifo(own.path(), REQUEST)?)?;
    let reply = pipe::OpenOptions::new().open_receiver(make_fifo(own.path(), REPLY)?)?;
    let name = own.path().file_name().unwrap_or_default().display();
    doorbell.write_all(format!("{name}\n").as_bytes()).await?;

    let mut line = Message::Request { id: 1.into(), method: method.into(), params }.append_to(Vec::new());
    line.push(b'\n');
    // The request's FIFO stays open meanwhile: the gateway takes its end as a cancellation.
    request.write_all(&line).await?;
    match MessageReader::new(reply).next_line().await.and_then(|line| line.take_one()) {
        Some(Ok(Message::Response { outcome, .. })) => outcome.map_err(|error| anyhow::anyhow!(error.message)),
        _ => bail!("the gateway gave no answer, so the outcome is unknown"),
    }
}

pub fn make_fifo(folder: &Path, name: &str) -> io::Result<PathBuf> {
    let path = folder.join(name);
    mkfifoat(CWD, &path, Mode::RUSR | Mode::WUSR)?;
    Ok(path)
}
