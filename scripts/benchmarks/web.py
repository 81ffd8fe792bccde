"""A bare MCP client over Streamable HTTP on loopback. A library would cost more than the server that is measured."""

import itertools
import json
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from io import BufferedReader
from typing import Any, Self

from peer import HELLO, result_of

TOKEN = "the-token-of-the-benchmark"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Line:
    """One connection."""

    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.reader: BufferedReader = self.socket.makefile("rb")

    def send(self, path: str, headers: Mapping[str, str], message: Mapping[str, Any]) -> None:
        body = json.dumps({"jsonrpc": "2.0", **message})
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self.socket.sendall(f"POST {path} HTTP/1.1\r\n{lines}Content-Length: {len(body)}\r\n\r\n{body}".encode())

    def receive(self) -> tuple[dict[bytes, bytes], bytes]:
        self.reader.readline()
        fields = (line.partition(b":") for line in iter(lambda: self.reader.readline().strip(), b""))
        headers = {name.lower(): value.strip() for name, _, value in fields}
        if b"transfer-encoding" not in headers:
            return headers, self.reader.read(int(headers.get(b"content-length", 0)))
        body = b""
        while size := int(self.reader.readline(), 16):
            body += self.reader.read(size + 2)[:-2]
        self.reader.readline()
        return headers, body.rpartition(b"data: ")[2]


class WebPeer:
    """Shakes hands and lists the tools, once the server that it starts, if any, listens."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str], port: int, path: str = "/mcp") -> None:
        silent = subprocess.DEVNULL
        self.process = subprocess.Popen(command, env=environment, stdout=silent, stderr=silent) if command else None
        self.port, self.path, self.ids = port, path, itertools.count()
        self.headers = {"Host": f"127.0.0.1:{port}", "Authorization": f"Bearer {TOKEN}"}
        self.headers |= {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
        self.line = self._connect()
        self._start(self.line, "initialize", HELLO)
        self.headers["Mcp-Session-Id"] = self.line.receive()[0][b"mcp-session-id"].decode()
        self.line.send(path, self.headers, {"method": "notifications/initialized"})
        self.line.receive()
        self._start(self.line, "tools/list", {})
        self.tools = result_of(self.line.receive()[1])["tools"]

    def call(self, tool: str, **arguments: Any) -> Any:
        self._start(self.line, "tools/call", {"name": tool, "arguments": arguments})
        return result_of(self.line.receive()[1])

    def flood(self, tool: str, count: int, in_flight: int) -> None:
        lines = [Line(self.port) for _ in range(in_flight)]
        for number in range(count + in_flight):
            line = lines[number % in_flight]
            if number >= in_flight:
                result_of(line.receive()[1])
            if number < count:
                self._start(line, "tools/call", {"name": tool, "arguments": {"text": "hello"}})

    def _start(self, line: Line, method: str, params: Mapping[str, Any]) -> None:
        line.send(self.path, self.headers, {"id": next(self.ids), "method": method, "params": params})

    def _connect(self) -> Line:
        while True:
            try:
                return Line(self.port)
            except ConnectionRefusedError:
                if not self.process or self.process.poll() is not None:
                    raise
                time.sleep(0.001)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.line.reader.close()
        self.line.socket.close()
        if self.process:
            self.process.terminate()
            self.process.wait()
