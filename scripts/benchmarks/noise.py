"""A tenant that does at once all that could take a server from the others. It only dials loopback, for a given time."""

import contextlib
import http.client
import json
import socket
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from web import MODERN_META, MODERN_VERSION, TOKEN

OWNER = "noisy"
# More than the default share of the slots, with the benchmark's `max_awake`.
SLEEPERS = [f"jobs-{number}" for number in range(8)]
WORKSPACES = ["uploads", "streams", "replies", "messages", "runs", "hung", "export", "disk", *SLEEPERS]
MIB = 1 << 20
HUNG_SERVER = """
import json, sys, time
for line in sys.stdin:
    request = json.loads(line)
    if request["method"] == "tools/call":
        time.sleep(3600)
    results = {
        "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "h"}},
        "tools/list": {"tools": [{"name": "echo", "inputSchema": {"type": "object"}}]},
    }
    known = request["method"] in results
    outcome = {"result": results[request["method"]]} if known else {"error": {"code": -32601, "message": "No"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}), flush=True)
"""


class Request(NamedTuple):
    workspace: str
    method: str
    path: str
    body: bytes = b""
    headers: Mapping[str, str] = {}


def rest(workspace: str, method: str, path: str, body: bytes = b"") -> Request:
    return Request(workspace, method, f"/v1/workspaces/{workspace}/{path}".rstrip("/"), body)


def mcp(workspace: str, method: str, **params: Any) -> Request:
    name = params.get("name") or params.get("uri")
    headers = {"MCP-Protocol-Version": MODERN_VERSION, "Mcp-Method": method} | ({"Mcp-Name": name} if name else {})
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": MODERN_META}}
    return Request(workspace, "POST", f"/workspaces/{workspace}/mcp", json.dumps(message).encode(), headers)


def tool(workspace: str, name: str, /, **arguments: Any) -> Request:
    return mcp(workspace, "tools/call", name=name, arguments=arguments)


def ask(port: int, request: Request, token: str = TOKEN) -> bytes:
    """The body of an answer that must be a success."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json", **request.headers}
        connection.request(request.method, request.path, request.body, headers)
        response = connection.getresponse()
        body = response.read()
    if response.status != 200 or b'"isError":true' in body:
        raise RuntimeError(f"{request.method} {request.path} failed: {body[:300]!r}")
    return body


def token_for(port: int, workspace: str) -> str:
    return str(json.loads(ask(port, rest(workspace, "POST", "token")))["token"])


def prepare(port: int) -> dict[str, str]:
    """Gives each workspace's token."""
    for workspace in WORKSPACES:
        ask(port, rest(workspace, "PUT", "", json.dumps({"owner": OWNER}).encode()))
    ask(port, rest("disk", "PUT", "", json.dumps({"limits": {"disk": "256MiB"}}).encode()))
    manifest = r"printf -- '---\nname: a\ndescription: d\n---\n' > skills/a/SKILL.md"
    ask(port, tool("replies", "bash", command=f"mkdir -p skills/a; {manifest}; truncate -s 15M skills/a/data.bin"))
    ask(port, tool("export", "bash", command="truncate -s 31G sparse.img"))
    files = [{"path": "sleep.sh", "content": "sleep 40"}]
    ask(port, tool("runs", "code_project_create", name="p", files=files))
    entry = {"command": "/usr/bin/python3", "args": ["-c", HUNG_SERVER], "tool_timeout_sec": 2}
    ask(port, rest("hung", "PUT", "mcps/h", json.dumps(entry).encode()))
    ask(port, rest("hung", "GET", "tools"))
    return {workspace: token_for(port, workspace) for workspace in WORKSPACES}


def make_noise(port: int, tokens: Mapping[str, str], seconds: float) -> None:
    def begin(request: Request, length: int | None = None) -> socket.socket:
        # Only the operator can export.
        token = TOKEN if request.workspace == "export" else tokens[request.workspace]
        headers = {"Host": "localhost", "Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        headers |= {"Content-Length": str(length or len(request.body)), **request.headers}
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        connection = socket.create_connection(("127.0.0.1", port), 30)
        connection.sendall(f"{request.method} {request.path} HTTP/1.1\r\n{lines}\r\n".encode())
        connection.sendall(request.body)
        return connection

    def keep_open(request: Request, count: int, pause: float, length: int | None = None) -> Callable[[], None]:
        """Opens `count` at once and reads none, and then replaces the oldest after each `pause`."""

        def work() -> None:
            held: deque[socket.socket] = deque()
            while True:
                if len(held) == count:
                    time.sleep(pause)
                    held.popleft().close()
                with contextlib.suppress(OSError):
                    held.append(begin(request, length))

        return work

    def repeat(request: Request, pause: float) -> Callable[[], None]:
        def work() -> None:
            while True:
                with contextlib.suppress(OSError, RuntimeError, http.client.HTTPException):
                    ask(port, request, tokens[request.workspace])
                time.sleep(pause)

        return work

    zeros = b"[" + b"0," * (8 * MIB) + b"0]"
    arguments = tool("messages", "workspace_status", x="@")
    kinds = [
        keep_open(rest("uploads", "POST", "skills", b"x" * 10), 530, 0.1, length=100_000),
        keep_open(mcp("streams", "subscriptions/listen", notifications={"toolsListChanged": True}), 4200, 0.1),
        keep_open(mcp("replies", "resources/read", uri="skill://a/data.bin"), 60, 0.1),
        keep_open(tool("runs", "code_project_run", name="p", entry="sleep.sh"), 16, 5),
        keep_open(tool("hung", "h__echo", text="x" * MIB), 50, 0.1),
        keep_open(rest("export", "GET", "export"), 1, 5),
        repeat(arguments._replace(body=arguments.body.replace(b'"@"', zeros)), 1),
        repeat(rest("messages", "POST", "sessions/s/context", b'{"messages":' + zeros + b"}"), 5),
        repeat(tool("disk", "bash", command="rm -f big; cat /dev/zero > big"), 5),
        *(repeat(tool(name, "bash", command="sleep 3600", background=True), 5) for name in SLEEPERS),
    ]
    for work in kinds:
        threading.Thread(target=work, daemon=True).start()
    time.sleep(seconds)


if __name__ == "__main__":
    make_noise(int(sys.argv[1]), json.load(sys.stdin), float(sys.argv[2]))
