"""Fills one HTTP server with workspaces that only talk."""

import json
import subprocess
from collections.abc import Mapping, Sequence
from http.client import HTTPConnection, HTTPResponse
from typing import Any
from urllib.parse import urlsplit

from peer import HELLO, peak_bytes
from web import TOKEN

MODERN_VERSION = "2026-07-28"
MODERN_META = {
    "io.modelcontextprotocol/protocolVersion": MODERN_VERSION,
    "io.modelcontextprotocol/clientCapabilities": {},
}


def converse(connection: HTTPConnection, workspace: str, era: str) -> None:
    """Lists the tools and reads a skill. A session is abandoned, as most clients do."""
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}

    def post(method: str, params: dict[str, Any], expected: bytes | None) -> HTTPResponse:
        message: dict[str, Any] = {"jsonrpc": "2.0", "method": method, "params": params}
        message |= {"id": 1} if expected else {}
        if era == "modern":
            params["_meta"] = MODERN_META
            headers.update({"MCP-Protocol-Version": MODERN_VERSION, "Mcp-Method": method})
            headers.update({"Mcp-Name": params["name"]} if "name" in params else {})
        connection.request("POST", f"/workspaces/{workspace}/mcp", json.dumps(message).encode(), headers)
        response = connection.getresponse()
        if (expected or b"") not in (body := response.read()) or response.status >= 300:
            raise RuntimeError(f"{method} failed: {body!r}")
        return response

    if era == "legacy":
        headers["Mcp-Session-Id"] = post("initialize", HELLO, b"serverInfo").headers["Mcp-Session-Id"]
        post("notifications/initialized", {}, None)
    post("tools/list", {}, b'"bash"')
    post("tools/call", {"name": "skill", "arguments": {"name": "skill-0"}}, b"Follow these steps")


def peak_bytes_with_sleepers(command: Sequence[str], environment: Mapping[str, str], count: int, era: str) -> int:
    with subprocess.Popen(
        [*command, "--http=0"], env={**environment, "NAPBOX_TOKEN": TOKEN}, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            assert server.stderr
            address = next(line.split()[-1] for line in server.stderr if "listening on" in line)
            connection = HTTPConnection(urlsplit(address).netloc)
            for number in range(count):
                converse(connection, f"chat-{number}", era)
            connection.request("GET", "/metrics", headers={"Authorization": f"Bearer {TOKEN}"})
            if f"\nnapbox_workspaces_never_woken {count}\n" not in (text := connection.getresponse().read().decode()):
                raise RuntimeError(f"not all {count} workspaces are there and asleep:\n{text}")
            connection.close()
            return peak_bytes(server.pid)
        finally:
            server.terminate()
