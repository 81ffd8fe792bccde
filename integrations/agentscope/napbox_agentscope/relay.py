"""An `MCPClient` for a server that napbox starts and stops."""

import json
from collections.abc import Awaitable, Callable
from typing import Any, Protocol
from urllib.parse import urlsplit

import mcp
from agentscope.mcp import MCPClient, StdioMCPConfig
from agentscope.tool import MCPTool
from pydantic import PrivateAttr

from napbox import AsyncWorkspace, NapboxError


def entry_of(client: MCPClient, *, reveal_secrets: bool) -> dict[str, Any]:
    config = client.mcp_config
    entry: dict[str, Any]
    if isinstance(config, StdioMCPConfig):
        entry = {"command": config.command, "args": config.args or [], "env": config.env}
        entry |= {"cwd": config.cwd and str(config.cwd), "reveal_secrets": reveal_secrets}
    else:
        is_sse = urlsplit(config.url).path.endswith(("/sse", "/messages/"))
        entry = {"type": "sse" if is_sse else "http", "url": config.url, "headers": config.headers}
    entry |= {"enabled_tools": client.enable_tools, "disabled_tools": client.disable_tools}
    if client.execution_timeout:
        entry["timeout"] = f"{max(1, round(1000 * client.execution_timeout))}ms"
    # To AgentScope `${NAME}` is text. napbox would fill it in from its own environment.
    return dict(json.loads(json.dumps(entry).replace("${", "$${")))


class Binding(Protocol):
    """Which of napbox's servers stands for one server of one session."""

    @property
    def box(self) -> AsyncWorkspace: ...

    async def server_to_list(self) -> str: ...

    async def server_to_call(self) -> str: ...

    async def set_headers(self, headers: dict[str, str]) -> None: ...


class RelayedMCPClient(MCPClient):
    """Its `mcp_config` is napbox's address. The server's own stays there, secrets included."""

    _binding: Binding = PrivateAttr()

    async def list_raw_tools(self) -> list[mcp.types.Tool]:
        listed = await self._binding.box.server_tools(await self._binding.server_to_list())
        self._cached_tools = [mcp.types.Tool.model_validate(tool.definition) for tool in listed]
        return self._cached_tools

    async def get_tool(self, name: str) -> MCPTool:
        for tool in self._cached_tools or await self.list_raw_tools():
            if tool.name == name:
                return MCPTool(self.name, tool, session=self, stream_progress=self.stream_progress)
        raise ValueError(f"the MCP server {self.name!r} has no tool {name!r}")

    async def set_runtime_headers(self, headers: dict[str, str]) -> None:
        await self._binding.set_headers(headers)

    async def call_tool(
        self,
        name: str,
        arguments: dict[str, Any],
        progress_callback: Callable[[float, float | None, str | None], Awaitable[None]] | None = None,
        **_: Any,
    ) -> mcp.types.CallToolResult:
        """What an `MCPTool` asks of its session."""
        box, server = self._binding.box, await self._binding.server_to_call()
        names = {tool.definition["name"]: tool.name for tool in await box.server_tools(server)}
        if name not in names:
            raise NapboxError(f"the MCP server {self.name!r} no longer has a tool {name!r}")
        call = {"name": names[name], "arguments": arguments}
        result = await box.call("mcp_call", call, on_progress=progress_callback if self.stream_progress else None)
        answer = {"content": result.content, "structuredContent": result.structured, "isError": result.is_error}
        return mcp.types.CallToolResult.model_validate(answer)
