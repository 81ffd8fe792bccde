"""A tool call over MCP. The revision has no handshake and no session, so a call is one request."""

import base64
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ._server import Server
from .errors import _from_answer

REVISION = "2026-07-28"
META = {"io.modelcontextprotocol/protocolVersion": REVISION, "io.modelcontextprotocol/clientCapabilities": {}}
# Starts the name of a header in which a tool wants one of its arguments again.
ARGUMENT_HEADER = "mcp-param-"


@dataclass(frozen=True)
class ToolResult:
    """`content` has MCP's blocks. A tool that fails gives a result with `is_error`, for the model to read."""

    content: list[dict[str, Any]]
    structured: Any
    is_error: bool

    @property
    def text(self) -> str:
        return "\n".join(block["text"] for block in self.content if block["type"] == "text")


async def call(server: Server, path: str, tool: str, arguments: Mapping[str, Any], schema: Any = None) -> ToolResult:
    mirrored = {"Mcp-Name": tool, **dict(_mirrored_arguments(schema, arguments))}
    headers = {"MCP-Protocol-Version": REVISION, "Mcp-Method": "tools/call"}
    headers |= {name: _as_header(value) for name, value in mirrored.items()}
    params = {"name": tool, "arguments": dict(arguments), "_meta": META}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    async with server.open("POST", path, message, headers=headers) as exchange:
        if exchange.headers.get("content-type", "").startswith("text/event-stream"):
            answers = [event async for _, event in exchange.events() if "method" not in event]
        else:
            answers = [await exchange.json()]
        if not answers:
            raise exchange.lost()
    if "error" in answers[0]:
        raise _from_answer(answers[0]["error"])
    result = answers[0]["result"]
    return ToolResult(result.get("content", []), result.get("structuredContent"), bool(result.get("isError")))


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
