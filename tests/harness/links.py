"""A web app in a sandbox, and plain clients for links."""

import socket
from typing import Any
from urllib.parse import urlsplit

import httpx2

from .rest import RestWorkspace
from .servers import FIXTURES, SYSTEM_PYTHON
from .support import PATIENCE


def start_dev_server(workspace: RestWorkspace) -> int:
    """Gives its port."""
    workspace("PUT", "files/dev_server.py", content=(FIXTURES / "dev_server.py").read_bytes())
    workspace.sh("rm -f port")
    arguments = {"command": f"{SYSTEM_PYTHON} dev_server.py", "background": True}
    workspace.ask("tools/call", name="bash", arguments=arguments)
    return int(workspace.sh("until test -e port; do sleep 0.05; done; cat port"))


def link(workspace: RestWorkspace, **fields: Any) -> str:
    return workspace("POST", "links", json=fields)["url"]


def client() -> httpx2.Client:
    return httpx2.Client(timeout=PATIENCE, trust_env=False, verify=False)


def fetch(url: str, method: str = "GET", **options: Any) -> httpx2.Response:
    with client() as fresh:
        return fresh.request(method, url, **options)


def open_websocket(url: str) -> tuple[int, socket.socket]:
    """The status of the handshake, and its connection."""
    parts = urlsplit(url)
    connection = socket.create_connection((parts.hostname, parts.port), PATIENCE)
    connection.sendall(
        f"GET {parts.path} HTTP/1.1\r\nHost: {parts.netloc}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
        "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n".encode()
    )
    with connection.makefile("rb") as answer:
        status, *_ = iter(lambda: answer.readline().strip(), b"")
    return int(status.split()[1]), connection


def say(websocket: socket.socket, text: bytes) -> bytes:
    websocket.sendall(bytes([0x81, 0x80 | len(text), 0, 0, 0, 0]) + text)
    with websocket.makefile("rb") as answer:
        return answer.read(2 + len(text))[2:]
