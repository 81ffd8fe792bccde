//! A workspace as the library offers it, with the operator's rights.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use napbox_http::Links;
use napbox_workspace::history::{MAX_DIFF_BYTES, Selection};
use napbox_workspace::links::{self, NewLink};
use napbox_workspace::{CallContext, McpServer, Rights};
use serde::Serialize;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::{
    AddedSkill, Checkpoint, Command, CurrentSettings, Diff, Download, Error, Exit, FileInfo, FileList, FileQuery,
    ForkOptions, Link, LinkTarget, Preview, Reversal, ServerReport, SkillInfo, ToolDefinition, ToolResult, WorkspaceId,
    WorkspaceSettings, WorkspaceStatus,
};

/// The unit of isolation. It is tied to no connection, and clones share one sandbox.
#[derive(Clone)]
pub struct Workspace(pub(crate) napbox_workspace::Workspace, pub(crate) Arc<Links>);

impl Workspace {
    /// Its id.
    pub fn id(&self) -> &WorkspaceId {
        self.0.id()
    }

    /// Wakes the sandbox, after its setup if that is due, and waits until it is ready. No other method needs this first.
    pub async fn initialize(&self) -> Result<(), Error> {
        self.0.initialize().await
    }

    /// Puts the sandbox to sleep. Files stay, processes end, and the next operation that needs it wakes it again.
    ///
    /// Calls in flight fail, and say that their outcome is unknown.
    pub async fn close(&self) {
        self.0.close().await;
    }

    /// Closes the workspace, drops its changes to skills and servers and its offloads, and keeps its other files.
    ///
    /// Calls in flight get a second to finish. It fails with [`Conflict`](crate::ErrorKind::Conflict) while another
    /// process has the workspace awake.
    pub async fn reset(&self) -> Result<(), Error> {
        self.0.reset(&self.as_operator()).await
    }

    /// As [`reset`](Self::reset), but all that is kept of the workspace goes. A later use finds a new, empty one.
    pub async fn destroy(&self) -> Result<(), Error> {
        self.0.destroy().await
    }

    /// Its status. Asking neither wakes the workspace nor keeps it awake.
    pub async fn status(&self) -> WorkspaceStatus {
        self.0.status().await
    }

    /// The id of the sandbox that is awake in this process, which differs for each start.
    pub fn sandbox_id(&self) -> Option<String> {
        self.0.lifecycle.sandbox.snapshot().sandbox_id
    }

    /// Offers the sandbox's `port` at `host_port` of 127.0.0.1, or with 0 at a free one.
    ///
    /// A connection never wakes the sandbox, since no server would be running in it.
    pub async fn preview(&self, port: u16, host_port: u16) -> Result<Preview, Error> {
        self.0.previews.open(port, host_port).await
    }

    /// Makes a URL that opens `target` to whoever has it. It wakes nothing.
    ///
    /// This process serves it on 127.0.0.1, or at `links_address`, until the provisioner is shut down or dropped.
    pub async fn link(&self, target: LinkTarget, expires_in: Duration) -> Result<Link, Error> {
        self.1.issue(&self.0, NewLink { target, expires_in, token: None }, None).await
    }

    /// Revokes the link `id`, or else all of them, and says whether there was any.
    pub async fn revoke_links(&self, id: Option<&str>) -> Result<bool, Error> {
        links::revoke(&self.0, id).await
    }

    /// Writes the workdir, the home, the changes to skills and servers, the settings and the companion's records as a
    /// tar.gz.
    ///
    /// Secrets, tokens, approvals, servers on the host, the project and mounts stay out. Running commands go on.
    pub async fn export(&self, output: impl AsyncWrite) -> Result<(), Error> {
        self.0.export(output).await
    }

    /// Puts an export in the place of this workspace, whole or not at all, and leaves it asleep.
    ///
    /// It keeps its secrets, tokens and servers on the host, and its owner, labels and variables where it has any.
    /// Missions arrive paused and unapproved.
    pub async fn import(&self, archive: impl AsyncRead) -> Result<(), Error> {
        self.0.import(&self.as_operator(), archive).await
    }

    /// Its checkpoints, newest first: one for each call that changed files, and the named ones. It wakes nothing.
    pub async fn history(&self) -> Result<Vec<Checkpoint>, Error> {
        Ok(self.0.history.list(Selection::default(), usize::MAX).await?.checkpoints)
    }

    /// Makes a named checkpoint, which is complete and is never dropped for room.
    pub async fn checkpoint(&self, label: Option<&str>) -> Result<Checkpoint, Error> {
        self.0.history.name(label.map(Into::into)).await
    }

    /// What the checkpoint `id` changed, or else the newest call. It wakes nothing.
    pub async fn diff(&self, id: Option<&str>) -> Result<Diff, Error> {
        self.0.history.diff(select(id), MAX_DIFF_BYTES).await
    }

    /// Reverses the changes of the checkpoint `id`, or else of the newest call. Files that have changed since stay, and
    /// are named as conflicts. The model is told with its next result.
    pub async fn undo(&self, id: Option<&str>) -> Result<Reversal, Error> {
        self.0.history.undo(select(id), true).await
    }

    /// Ends the sandbox's processes, and makes all files as they were at the checkpoint `id`, or none.
    pub async fn restore(&self, id: &str) -> Result<Reversal, Error> {
        self.0.history.restore(select(Some(id)), true).await
    }

    /// Makes the new, sleeping workspace `id`, with this one's workdir, home, skills, servers, offloads and settings.
    pub async fn fork(&self, id: WorkspaceId, options: ForkOptions) -> Result<Self, Error> {
        self.0.fork(id, options).await.map(|fork| Self(fork, self.1.clone()))
    }

    /// Deletes the checkpoint `id`, or else the whole history, and says whether there was any.
    pub async fn purge_history(&self, id: Option<&str>) -> Result<bool, Error> {
        self.0.history.purge(id).await
    }

    /// Changes its owner, labels, variables and secrets, all or none. It wakes nothing.
    ///
    /// The next command and the next call use the new values, while those in flight finish with the old ones.
    pub async fn configure(&self, settings: WorkspaceSettings) -> Result<(), Error> {
        self.0.configure(settings).await
    }

    /// Its owner, labels and variables, and the names of its secrets.
    pub async fn settings(&self) -> Result<CurrentSettings, Error> {
        self.0.settings().await
    }

    /// The text for the model's system prompt: where it works, its skills, and what its servers have to say.
    pub async fn get_instructions(&self) -> Result<String, Error> {
        McpServer::for_program(&self.0).get_instructions().await
    }

    /// The built-in tools and those of its servers. Only a sandbox server that was never listed needs a wake.
    pub async fn list_tools(&self) -> Result<Vec<ToolDefinition>, Error> {
        McpServer::for_program(&self.0).list_tools().await
    }

    /// Calls a tool with a JSON object of arguments. Dropping the future cancels the call.
    ///
    /// A tool that fails gives a result with [`is_error`](ToolResult::is_error), for the model to read. An error means
    /// that the call was refused: there is no such tool, or its server rejected the request.
    pub async fn call_tool(&self, name: &str, arguments: Value) -> Result<ToolResult, Error> {
        McpServer::for_program(&self.0).call_tool(name, arguments).await
    }

    /// Runs a command to its end, and passes its streams on byte for byte, as fast as each side takes them.
    ///
    /// It is a call like one of `bash`, but never becomes a job. Dropping the future kills it and all that it started.
    pub async fn exec(
        &self,
        command: Command,
        stdin: impl AsyncRead,
        stdout: impl AsyncWrite,
        stderr: impl AsyncWrite,
    ) -> Result<Exit, Error> {
        self.0.exec(command, stdin, stdout, stderr).await
    }

    /// Lists the skills by name, including hidden ones, whether configured, added or created in the sandbox.
    pub async fn list_skills(&self) -> Result<Vec<SkillInfo>, Error> {
        self.0.skills.list().await
    }

    /// Adds a copy of the skills at `source` on this host: a skill's folder or its `SKILL.md`, a folder of skills, or
    /// an archive.
    ///
    /// It adds all of them or none. Each replaces any skill of its name, with whatever the agent did to that.
    pub async fn add_skill(&self, source: impl AsRef<Path>) -> Result<Vec<AddedSkill>, Error> {
        self.0.skills.add(source.as_ref()).await
    }

    /// As [`add_skill`](Self::add_skill), for the bytes of a zip, `.skill`, tar or tar.gz archive.
    pub async fn add_skill_archive(&self, archive: impl AsyncRead) -> Result<Vec<AddedSkill>, Error> {
        self.0.skills.add_archive(archive).await
    }

    /// Removes a skill and the sandbox's copy of it, and says whether there was one. A seeded one returns on reset.
    pub async fn remove_skill(&self, name: &str) -> Result<bool, Error> {
        self.0.skills.remove(name).await
    }

    /// Stores `content` as the file at `path`, which starts at the workdir or is absolute as the model sees it.
    ///
    /// Missing folders are made. The file appears, or replaces the one that was there, only once it is whole.
    /// Here and in the next three, a path outside the workdir and the project wakes the sandbox.
    pub async fn upload(&self, path: &str, content: impl AsyncRead) -> Result<FileInfo, Error> {
        self.0.files.upload_anywhere(path, content).await
    }

    /// Opens the file at `path`. A link in the workdir, a mount or the project must not lead out of those.
    pub async fn download(&self, path: &str) -> Result<Download, Error> {
        self.0.files.download_anywhere(&self.as_operator(), path).await
    }

    /// Lists the folder at `path`, which is empty for the workdir, or what has changed anywhere beneath it.
    pub async fn list_files(&self, path: &str, query: FileQuery) -> Result<FileList, Error> {
        self.0.files.list_anywhere(&self.as_operator(), path, query).await
    }

    /// Deletes the file, the link or the whole folder at `path`, and says whether there was one.
    pub async fn delete_file(&self, path: &str) -> Result<bool, Error> {
        self.0.files.delete_anywhere(path).await
    }

    /// Appends `messages`, all or none, to the session's `context.jsonl`, and gives its path as the model sees it.
    ///
    /// Each is one line of JSON; pass `RawValue`s to keep them byte for byte. Base64 content moves to files.
    pub async fn offload_context(&self, session: &str, messages: &[impl Serialize]) -> Result<String, Error> {
        self.0.files.offload_context(session, messages).await
    }

    /// Writes `content` to the session's `tool_result-<id>.txt`, and gives its path as the model sees it.
    ///
    /// A string, or a list of text and binary blocks, is stored as text, and anything else as JSON. The same content
    /// again gives the same path; other content under the same id gets a file of its own.
    pub async fn offload_tool_result(
        &self,
        session: &str,
        id: &str,
        content: &(impl Serialize + ?Sized),
    ) -> Result<String, Error> {
        self.0.files.offload_tool_result(session, id, content).await
    }

    /// Its MCP servers and how each is doing. It starts and wakes nothing.
    pub async fn list_mcps(&self) -> Result<Vec<ServerReport>, Error> {
        self.0.servers.list().await
    }

    /// Gives this workspace the MCP server `name`, in place of any of that name. It starts and wakes nothing.
    ///
    /// `entry` is one member of an `mcpServers` object, such as `{"command": "mcp-server-time"}`. It has the rights of
    /// the configuration and can run a program on the host, so never pass one that a user or a model wrote.
    pub async fn add_mcp(&self, name: &str, entry: Value) -> Result<(), Error> {
        self.0.servers.add(&self.as_operator(), name, &entry).await
    }

    /// Takes the MCP server `name` from this workspace and ends its processes. Says whether there was one.
    pub async fn remove_mcp(&self, name: &str) -> Result<bool, Error> {
        self.0.servers.remove(&self.as_operator(), name).await
    }

    fn as_operator(&self) -> CallContext {
        self.0.context(Rights::Operator)
    }
}

fn select(id: Option<&str>) -> Selection {
    Selection { id: id.map(Into::into), path: None }
}
