"""One workspace's operations."""

import dataclasses
import errno
import os
import tarfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import datetime
from io import BytesIO
from pathlib import Path
from types import EllipsisType
from typing import Any, TypeAlias

from . import _exec, _tools, results
from ._exec import ExecResult, Exit, Output
from ._http import Content
from ._io import Io
from ._parse import parse
from ._server import Server, given, segment
from ._stream import Stream
from ._tools import OnProgress, ToolResult
from .errors import Invalid, NotFound

Patch: TypeAlias = Mapping[str, str | None] | None | EllipsisType


class AsyncWorkspace:
    """From `AsyncNapbox.workspace`. Only what says so wakes the sandbox."""

    def __init__(self, server: Server, id: str) -> None:
        self._server, self.id = server, id
        self._path = f"/v1/workspaces/{segment(id)}"
        self._mcp_path = f"/workspaces/{segment(id)}/mcp"

    @property
    def mcp_url(self) -> str:
        """For an MCP client, with a token from `create_token`."""
        return self._server.url + self._mcp_path

    async def configure(
        self,
        *,
        owner: str | None | EllipsisType = ...,
        labels: Patch = ...,
        env: Patch = ...,
        secrets: Patch = ...,
        limits: Mapping[str, int | str | None] | None | EllipsisType = ...,
    ) -> results.CurrentSettings:
        """Makes the workspace if need be. What is not given stays, and None deletes a member or a whole field."""
        fields = {"owner": owner, "labels": labels, "env": env, "secrets": secrets, "limits": limits}
        patch = {name: dict(new) if isinstance(new, Mapping) else new for name, new in fields.items() if new is not ...}
        return parse(results.CurrentSettings, await self._ask("PUT", "", patch))

    async def settings(self) -> results.CurrentSettings:
        return parse(results.CurrentSettings, await self._ask("GET", "/settings"))

    async def status(self) -> results.WorkspaceStatus:
        return parse(results.WorkspaceStatus, await self._ask("GET", ""))

    async def exists(self) -> bool:
        try:
            await self.status()
        except NotFound as error:
            if "no such path" in str(error):
                raise Invalid(f"{self._server.url} is not where napbox's routes start; check the `url`") from error
            return False
        return True

    async def wake(self) -> results.WorkspaceStatus:
        return parse(results.WorkspaceStatus, await self._ask("POST", "/initialize"))

    async def sleep(self) -> results.WorkspaceStatus:
        return parse(results.WorkspaceStatus, await self._ask("POST", "/close"))

    async def reset(self) -> results.WorkspaceStatus:
        """Drops skill changes, added servers and offloads, and keeps files."""
        return parse(results.WorkspaceStatus, await self._ask("POST", "/reset"))

    async def destroy(self) -> bool:
        """Like every deletion, it says whether there was anything to delete."""
        return await self._delete("")

    async def exec(
        self,
        command: str | Sequence[str],
        *,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        stdin: str | bytes | None = None,
        timeout: float | None = None,
    ) -> ExecResult:
        """Wakes it and runs a line for the shell, or a list of words. `timeout` is in seconds. Cancelling kills it."""
        return _exec.whole(await self._ask("POST", "/exec", _exec.request(command, cwd, env, stdin, timeout)))

    @asynccontextmanager
    async def exec_stream(
        self,
        command: str | Sequence[str],
        *,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        stdin: str | bytes | None = None,
        timeout: float | None = None,
    ) -> AsyncIterator[AsyncIterator[Output | Exit]]:
        """As `exec`, with each `Output` as it is written and then the `Exit`. Leaving the block early kills it."""
        request = _exec.request(command, cwd, env, stdin, timeout)
        opening = self._server.open("POST", f"{self._path}/exec", request, headers={"Accept": "text/event-stream"})
        async with opening as exchange, Stream(_exec.events(exchange)) as events:
            yield events

    async def upload(self, path: str, content: Content) -> results.FileInfo:
        """A file object or an iterable is streamed. A path outside the workdir wakes it, here and below."""
        return parse(results.FileInfo, await self._ask("PUT", f"/files/{segment(path)}", content=content))

    async def download(self, path: str) -> bytes:
        async with self.download_stream(path) as pieces:
            return b"".join([piece async for piece in pieces])

    @asynccontextmanager
    async def download_stream(self, path: str) -> AsyncIterator[AsyncIterator[bytes]]:
        async with self._server.open("GET", f"{self._path}/files/{segment(path)}", query={"limit": 1}) as exchange:
            if "content-disposition" not in exchange.headers:
                raise Invalid(f"cannot download {path}: it is a folder; list it instead", errno=errno.EISDIR)
            async with Stream(exchange.pieces()) as pieces:
                yield pieces

    async def list_files(self, path: str = "", *, since: datetime | None = None) -> results.FileList:
        """A whole folder or, `since` an earlier listing's `as_of`, the files at any depth that have changed."""
        route = f"{self._path}/files" + (path and f"/{segment(path)}")
        query = given(since=since and since.astimezone().isoformat(), limit=10_000)
        pages: list[Any] = []
        while not pages or query["cursor"]:
            async with self._server.open("GET", route, query=query) as exchange:
                if "content-disposition" in exchange.headers:
                    raise Invalid(f"cannot list {path}: it is a file; download it instead", errno=errno.ENOTDIR)
                pages.append(await exchange.json())
            query["cursor"] = pages[-1]["next_cursor"]
        entries = [entry for page in pages for entry in page["entries"]]
        is_incomplete = any(page["incomplete"] for page in pages)
        return parse(results.FileList, pages[0] | {"entries": entries, "incomplete": is_incomplete})

    async def delete_file(self, path: str) -> bool:
        """Deletes a file, a link or a whole folder."""
        return await self._delete(f"/files/{segment(path)}")

    async def offload_context(self, session: str, messages: Sequence[Any]) -> str:
        """Appends each message as a line of JSON, and gives the file's path."""
        answer = await self._ask("POST", f"/sessions/{segment(session)}/context", {"messages": list(messages)})
        return str(answer["path"])

    async def offload_tool_result(self, session: str, id: str, content: Any) -> str:
        answer = await self._ask("POST", f"/sessions/{segment(session)}/tool-results", {"id": id, "content": content})
        return str(answer["path"])

    async def instructions(self) -> str:
        """The text for the model's system prompt."""
        return str((await self._ask("GET", "/instructions"))["instructions"])

    async def tools(self) -> list[dict[str, Any]]:
        """As MCP defines them. It wakes the sandbox for a server there that has not been discovered."""
        return list((await self._ask("GET", "/tools"))["tools"])

    async def call(
        self, tool: str, arguments: Mapping[str, Any] | None = None, *, on_progress: OnProgress | None = None
    ) -> ToolResult:
        """Calls a tool as the model would. It wakes the sandbox if the tool needs that."""
        try:
            return await _tools.call(self._server, self._mcp_path, tool, arguments or {}, None, on_progress)
        except Invalid as refusal:
            if refusal.status != 400 or _tools.ARGUMENT_HEADER not in str(refusal):
                raise
        # It was refused unrun. Listing could wake the sandbox, so it is only for the few tools that want headers.
        schemas = {known["name"]: known["inputSchema"] for known in await self.tools()}
        return await _tools.call(self._server, self._mcp_path, tool, arguments or {}, schemas.get(tool), on_progress)

    async def skills(self) -> list[results.SkillInfo]:
        return [parse(results.SkillInfo, skill) for skill in (await self._ask("GET", "/skills"))["skills"]]

    async def skill_file(self, folder: str, path: str) -> bytes:
        """Unlike `download`, it does not have the skill delivered. `folder` is the end of the skill's `path`."""
        uri = "skill://" + "/".join(map(segment, [folder, *path.split("/")]))
        return await _tools.read_resource(self._server, self._mcp_path, uri)

    async def add_skills(self, source: os.PathLike[str] | Content) -> list[results.AddedSkill]:
        """From the `Path` of a folder or an archive, or from the content of a zip, `.skill`, tar or tar.gz."""
        if isinstance(source, os.PathLike | str):
            path = Path(source)
            source = await self._server.io.run(lambda: _archive(path))
        added = await self._ask("POST", "/skills", content=source)
        return [parse(results.AddedSkill, skill) for skill in added["skills"]]

    async def remove_skill(self, name: str) -> bool:
        return await self._delete(f"/skills/{segment(name)}")

    async def servers(self) -> list[results.ServerReport]:
        return [parse(results.ServerReport, server) for server in (await self._ask("GET", "/mcps"))["mcps"]]

    async def server_tools(self, name: str) -> list[results.ServerTool]:
        """One server's, as it names them. It wakes the sandbox as `tools` does, and fails if the server does."""
        answer = await self._ask("GET", f"/mcps/{segment(name)}/tools")
        return [parse(results.ServerTool, tool) for tool in answer["tools"]]

    async def add_server(self, name: str, entry: Mapping[str, Any]) -> list[results.ServerReport]:
        """Adds or replaces one entry of an `mcpServers` object, and gives all the servers."""
        answer = await self._ask("PUT", f"/mcps/{segment(name)}", dict(entry))
        return [parse(results.ServerReport, server) for server in answer["mcps"]]

    async def remove_server(self, name: str) -> bool:
        return await self._delete(f"/mcps/{segment(name)}")

    async def checkpoints(self, *, path: str | None = None) -> list[results.Checkpoint]:
        """Newest first: all, or those that changed `path`."""
        found = await self._server.ask_all(f"{self._path}/checkpoints", "checkpoints", given(path=path, limit=1000))
        return [parse(results.Checkpoint, checkpoint) for checkpoint in found]

    async def create_checkpoint(self, label: str | None = None) -> results.Checkpoint:
        return parse(results.Checkpoint, await self._ask("POST", "/checkpoints", given(label=label)))

    async def diff(self, checkpoint: str, *, path: str | None = None) -> results.Diff:
        route = f"{self._path}/checkpoints/{segment(checkpoint)}/diff"
        return parse(results.Diff, await self._server.ask("GET", route, query=given(path=path)))

    async def undo(self, checkpoint: str, *, path: str | None = None) -> results.Reversal:
        """Reverses that checkpoint's changes alone."""
        route = f"/checkpoints/{segment(checkpoint)}/undo"
        return parse(results.Reversal, await self._ask("POST", route, given(path=path)))

    async def restore(self, checkpoint: str, *, path: str | None = None) -> results.Reversal:
        """Makes the files as they were then."""
        route = f"/checkpoints/{segment(checkpoint)}/restore"
        return parse(results.Reversal, await self._ask("POST", route, given(path=path)))

    async def delete_checkpoint(self, checkpoint: str) -> bool:
        return await self._delete(f"/checkpoints/{segment(checkpoint)}")

    async def delete_history(self) -> bool:
        return await self._delete("/checkpoints")

    async def fork(self, id: str, *, checkpoint: str | None = None, secrets: bool = False) -> "AsyncWorkspace":
        """A new, sleeping workspace with the files of `checkpoint`, or of now."""
        await self._ask("POST", "/fork", given(id=id, checkpoint=checkpoint, secrets=secrets))
        return AsyncWorkspace(self._server, id)

    @asynccontextmanager
    async def export(self) -> AsyncIterator[AsyncIterator[bytes]]:
        """The workspace as a tar.gz, without secrets."""
        async with self._server.open("GET", f"{self._path}/export") as exchange, Stream(exchange.pieces()) as pieces:
            yield pieces

    async def import_(self, archive: Content) -> results.WorkspaceStatus:
        """Replaces the workspace with an exported one."""
        return parse(results.WorkspaceStatus, await self._ask("POST", "/import", content=archive))

    async def create_token(self, *, scope: results.Scope = "agent", expires_in: int | None = None) -> results.Token:
        """A token for this workspace alone. By default it never expires."""
        return parse(results.Token, await self._ask("POST", "/token", given(scope=scope, expires_in=expires_in)))

    async def revoke_token(self, token_id: str) -> bool:
        return await self._delete(f"/token/{segment(token_id)}")

    async def revoke_tokens(self) -> bool:
        return await self._delete("/token")

    async def link(
        self, *, file: str | None = None, port: int | None = None, expires_in: int | None = None
    ) -> results.Link:
        """A URL that needs no token, to a file or to a port of the sandbox. By default it lasts an hour."""
        return parse(
            results.Link, await self._ask("POST", "/links", given(file=file, port=port, expires_in=expires_in))
        )

    async def revoke_link(self, link_id: str) -> bool:
        return await self._delete(f"/links/{segment(link_id)}")

    async def revoke_links(self) -> bool:
        return await self._delete("/links")

    def _over(self, io: Io) -> "AsyncWorkspace":
        return AsyncWorkspace(dataclasses.replace(self._server, io=io), self.id)

    async def _ask(self, method: str, route: str, body: Any = None, *, content: Content = b"") -> Any:
        return await self._server.ask(method, self._path + route, body, content=content)

    async def _delete(self, route: str) -> bool:
        return bool((await self._ask("DELETE", route))["removed"])


def _archive(path: Path) -> bytes:
    if not path.is_dir():
        return path.read_bytes()
    packed, path = BytesIO(), path.resolve()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.add(path, path.name)
    return packed.getvalue()
