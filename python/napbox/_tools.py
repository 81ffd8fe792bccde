"""Tool calls and resources over MCP. The revision has no handshake and no session, so a call is one request."""

import base64
import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from ._server import Server
from .errors import _from_answer

REVISION = "2026-07-28"
META = {"io.modelcontextprotocol/protocolVersion": REVISION, "io.modelcontextprotocol/clientCapabilities": {}}
# Starts the name of a header in which a tool wants one of its arguments again.
ARGUMENT_HEADER = "mcp-param-"

# Is given the progress, its total and a message.
OnProgress: TypeAlias = Callable[[float, float | None, str | None], object]


@dataclass(frozen=True)
class ToolResult:
    """`content` has MCP's blocks. A tool that fails gives a result with `is_error`, for the model to read."""

    content: list[dict[str, Any]]
    structured: Any
    is_error: bool

    @property
    def text(self) -> str:
        return "\n".join(block["text"] for block in self.content if block["type"] == "text")


async def call(
    server: Server, path: str, tool: str, arguments: Mapping[str, Any], schema: Any, on_progress: OnProgress | None
) -> ToolResult:
    mirrored = {"Mcp-Name": tool, **dict(_mirrored_arguments(schema, arguments))}
    result = await _ask(server, path, "tools/call", {"name": tool, "arguments": dict(arguments)}, mirrored, on_progress)
    return ToolResult(result.get("content", []), result.get("structuredContent"), bool(result.get("isError")))


async def read_resource(server: Server, path: str, uri: str) -> bytes:
    [content] = (await _ask(server, path, "resources/read", {"uri": uri}, {"Mcp-Name": uri}, None))["contents"]
    return str(content["text"]).encode() if "text" in content else base64.b64decode(content["blob"])


async def _ask(
    server: Server,
    path: str,
    method: str,
    params: dict[str, Any],
    mirrored: dict[str, str],
    on_progress: OnProgress | None,
) -> Any:
    headers = {"MCP-Protocol-Version": REVISION, "Mcp-Method": method}
    headers |= {name: _as_header(value) for name, value in mirrored.items()}
    meta = {**META, "progressToken": 1} if on_progress else META
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": meta}}
    answer = None
    async with server.open("POST", path, message, headers=headers) as exchange:
        if not exchange.headers.get("content-type", "").startswith("text/event-stream"):
            answer = await exchange.json()
        else:
            async for _, event in exchange.events():
                if "method" not in event:
                    answer = event
                elif on_progress and event["method"] == "notifications/progress":
                    told = event["params"]
                    if inspect.isawaitable(
                        rest := on_progress(told["progress"], told.get("total"), told.get("message"))
                    ):
                        await rest
        if answer is None:
            raise exchange.lost()
    if "error" in answer:
        raise _from_answer(answer["error"])
    return answer["result"]


def _mirrored_arguments(schema: Any, value: Any) -> Iterator[tuple[str, str]]:
    if not isinstance(schema, dict) or value is None:
        return
    if isinstance(value, Mapping):
        for name, inner in schema.get("properties", {}).items():
            yield from _mirrored_arguments(inner, value.get(name))
    elif "x-mcp-header" in schema:
        yield ARGUMENT_HEADER + schema["x-mcp-header"], value if isinstance(value, str) else json.dumps(value)


def _as_header(text: str) -> str:
    is_plain = text.isascii() and text.isprintable() and text == text.strip() and not text.startswith("=?")
    return text if is_plain else f"=?base64?{base64.b64encode(text.encode()).decode()}?="
