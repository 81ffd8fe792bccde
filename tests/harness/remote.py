"""HTTP servers for napbox to dial: the fixtures as processes, and a `Site` whose every byte a test decides."""

import json
import socket
import ssl
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from .box import MODERN_VERSION


@contextmanager
def listening(command: Sequence[object]) -> Iterator[str]:
    """Runs a server that prints its origin as its first line, and gives that."""
    with subprocess.Popen([*map(str, command)], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Visit(BaseHTTPRequestHandler):
    """One request to a `Site`. The connection closes when its handler returns."""

    server: "Site"

    def handle_any(self) -> None:
        self.body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        is_json = self.headers["Content-Type"] == "application/json"
        self.message = json.loads(self.body) if is_json else {}
        self.method = self.message.get("method")
        self.tool = self.message["params"]["name"] if self.method == "tools/call" else None
        self.answered = False
        self.server.visits.append(self)
        with suppress(ConnectionError):
            self.server.intercept(self)
            if not self.answered:
                self.server.serve_mcp(self)

    do_GET = do_POST = do_DELETE = handle_any

    def send(self, status: int, body: Any = b"", headers: Mapping[str, str] | None = None) -> None:
        """Sends the head and `body`, which is JSON unless it is bytes. More can follow with `write`."""
        self.answered = True
        self.send_response(status)
        kind = {} if isinstance(body, bytes) else {"Content-Type": "application/json"}
        for name, value in {**kind, **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def stream(self, text: str = "") -> None:
        self.send(200, text.encode(), {"Content-Type": "text/event-stream"})

    def write(self, text: str) -> None:
        self.wfile.write(text.encode())

    def hang_up(self) -> None:
        self.answered = True

    def wait_for_hangup(self) -> None:
        self.rfile.read(1)

    def result(self, **fields: Any) -> dict[str, Any]:
        modern = {"resultType": "complete"} if self.server.modern else {}
        return {"jsonrpc": "2.0", "id": self.message["id"], "result": modern | fields}

    def said(self, text: str) -> dict[str, Any]:
        return self.result(content=[{"type": "text", "text": text}])

    def error(self, code: int, message: str) -> dict[str, Any]:
        return {"jsonrpc": "2.0", "id": self.message.get("id"), "error": {"code": code, "message": message}}

    def log_message(self, *_: object) -> None:
        pass


class Site(ThreadingHTTPServer):
    """A plain MCP server of one era, with the tools `ok` and `odd`. `intercept` may answer any request in its place."""

    request_queue_size = 128

    def __init__(
        self,
        intercept: Callable[[Visit], object] = lambda _: None,
        *,
        modern: bool = False,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        super().__init__(("127.0.0.1", 0), Visit)
        self.intercept, self.modern = intercept, modern
        self.visits: list[Visit] = []
        self.sessions: set[str] = set()
        self.tools = [{"name": name, "inputSchema": {"type": "object"}} for name in ("ok", "odd")]
        self.capabilities: dict[str, Any] = {"tools": {}}
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/mcp"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)

    def serve_mcp(self, visit: Visit) -> None:
        if visit.command != "POST":
            visit.send(405)
        elif self.modern and visit.method in ("server/discover", "initialize"):
            found = visit.result(supportedVersions=[MODERN_VERSION], capabilities=self.capabilities)
            visit.send(*(200, found) if visit.method != "initialize" else (400, visit.error(-32022, "Too old")))
        elif visit.method == "initialize":
            self.sessions.add(session := f"session-{id(visit)}")
            version = visit.message["params"]["protocolVersion"]
            welcome = visit.result(protocolVersion=version, capabilities=self.capabilities)
            visit.send(200, welcome, {"Mcp-Session-Id": session})
        elif not self.modern and visit.headers["Mcp-Session-Id"] not in self.sessions:
            visit.send(404 if visit.headers["Mcp-Session-Id"] else 400)
        elif not visit.method or "id" not in visit.message:
            visit.send(202)
        else:
            visit.send(200, visit.said(visit.tool) if visit.tool else visit.result(tools=self.tools))

    def calls(self, tool: str) -> list[Visit]:
        return [visit for visit in self.visits if visit.tool == tool]

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


def event(message: Mapping[str, Any], event_id: object = None) -> str:
    return ("" if event_id is None else f"id: {event_id}\n") + f"data: {json.dumps(message)}\n\n"
