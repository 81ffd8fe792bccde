//! The running gateway's side of [`script`](super::script).

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use futures::StreamExt;
use napbox_shared::link::{Link, Reply};
use napbox_shared::mcp::{Call, Message, MessageReader, RawObject, RpcError, method};
use napbox_shared::protocol::{Callback, FoundTool, Opening};
use napbox_shared::task;
use serde::de::DeserializeOwned;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio_util::codec::{FramedRead, LinesCodec};

use super::Servers;
use super::script::{DOORBELL, REPLY, REQUEST, make_fifo};

const MAX_NAME_BYTES: usize = 256;

/// Starts serving the scripts that write to the doorbell FIFO in `folder`.
pub fn offer_tools(folder: &Path, servers: Arc<Servers>, link: Link) -> Result<()> {
    std::fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    // Open for writing as well, so that it never reads as ended between scripts.
    let doorbell = pipe::OpenOptions::new().read_write(true).open_receiver(make_fifo(folder, DOORBELL)?)?;
    let folder = folder.to_owned();
    task::spawn(async move {
        let mut names = FramedRead::new(doorbell, LinesCodec::new_with_max_length(MAX_NAME_BYTES));
        loop {
            if let Some(Ok(name)) = names.next().await {
                task::spawn(serve_script(folder.join(name), servers.clone(), link.clone()));
            }
        }
    });
    Ok(())
}

async fn serve_script(folder: PathBuf, servers: Arc<Servers>, link: Link) -> Option<()> {
    let mut reply = pipe::OpenOptions::new().open_sender(folder.join(REPLY)).ok()?;
    let mut request = MessageReader::new(pipe::OpenOptions::new().open_receiver(folder.join(REQUEST)).ok()?);
    // Both are open, so a script that is killed from here on leaves nothing behind.
    [REPLY, REQUEST].iter().for_each(|fifo| drop(std::fs::remove_file(folder.join(fifo))));
    std::fs::remove_dir(&folder).ok();
    let Ok(Message::Request { id, method, params }) = request.next_line().await?.take_one()? else {
        return None;
    };
    let outcome = tokio::select! {
        outcome = answer(&method, params, &servers, &link) => outcome,
        _ = request.next_line() => return None,
    };
    let outcome = outcome.map_err(|error| RpcError::new(RpcError::INTERNAL, format!("{error:#}")));
    reply.write_all(&Message::Response { id, outcome }.append_to(Vec::new())).await.ok()
}

async fn answer(method: &str, params: RawObject, servers: &Servers, link: &Link) -> Result<RawObject> {
    if method != method::CALL_TOOL {
        let tools: Vec<RawObject> = ask_host(link, Callback::ListTools).await?;
        return Ok(RawObject::default().with("tools", &tools));
    }
    let wanted = params.get("name").unwrap_or_default();
    let FoundTool { server, name, schema } = ask_host(link, Callback::FindTool(wanted)).await?;
    let call = Call { tool_schema: schema, ..Call::new(method, params.with("name", &name), &server.client) };
    let server = servers.server(server.definition);
    let calling = async { server.connection(&call.client).await?.call(call).await };
    let result = calling.await.with_context(|| format!("MCP server `{}`", server.definition().name))?;
    if result.get::<String>("resultType").as_deref() == Some("input_required") {
        bail!("`{name}` needs input from the user, which a script cannot give; call it as a tool instead");
    }
    Ok(result)
}

async fn ask_host<T: DeserializeOwned>(link: &Link, callback: Callback) -> Result<T> {
    Ok(link.open(&Opening::Script(callback)).await?.receive::<Reply<T>>().await??)
}
