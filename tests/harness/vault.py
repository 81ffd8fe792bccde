"""An HTTPS server on loopback that wants a key, with a git repository, packages and ways to echo the key."""

import base64
import gzip
import hashlib
import json
import os
import shutil
import subprocess
import threading
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from .machine import CHECKOUT
from .support import locked, require
from .web import Web, WebHandler

KEY = "made-up/key+0123456789"
TOOLS = CHECKOUT / "target/https-clients"


def require_clients() -> Path:
    """A folder with `bin/python3.13` and `bin/curl`, which runs at any path."""
    with locked(TOOLS.with_suffix(".lock")):
        if not (TOOLS / "bin/curl").exists():
            require(shutil.which("micromamba"), "needs micromamba, for Python 3.13")
            create = ["micromamba", "create", "--yes", "--quiet", "--prefix", TOOLS, "--channel", "conda-forge"]
            subprocess.run([*create, "python=3.13", "curl"], check=True)
    return TOOLS


class Vault(Web):
    """Answers 401 unless `key` comes as a bearer token, as Basic authentication's password, in a header or a query."""

    def __init__(self, folder: Path, certificate: Path | None) -> None:
        self.key, self.go_on = KEY, threading.Event()
        super().__init__(folder, certificate, _Handler)

    @property
    def heard(self) -> str:
        """All request lines and headers so far, with Basic authentication and the queries decoded too."""
        return "\n".join(f"{line}\n{headers}\n{_offered(line.split()[1], headers)}" for line, headers in self.requests)


def _offered(target, headers) -> list[str]:
    scheme, _, token = headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "basic":
        token = base64.b64decode(token).decode().partition(":")[2]
    return [token, headers.get("X-Api-Key", ""), *parse_qs(urlsplit(target).query).get("key", [])]


class _Handler(WebHandler):
    def answer(self, body: bytes, status: int = 200, **headers: object) -> None:
        self.send_response(status)
        for name, value in ({"Content_Length": len(body)} | headers).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self) -> None:
        path, query = urlsplit(self.path).path, parse_qs(urlsplit(self.path).query)
        body, key = self.read_body(), self.server.key.encode()
        if self.server.key not in _offered(self.path, self.headers):
            self.answer(b"who are you?\n", 401, WWW_Authenticate='Basic realm="vault"')
        elif path.startswith("/repo.git/"):
            self.run_git(path, body)
        elif path == "/api/v4/projects":
            self.answer(b"[]", Content_Type="application/json", X_Total=0)
        elif path == "/redirect":
            self.answer(b"", 307, Location=query["to"][0])
        elif path == "/echo":
            self.answer(f"{self.path}\n{self.headers}".encode() + body, X_Echo=self.server.key)
        elif path == "/gzip":
            self.answer(gzip.compress(b"x" * 200_000 + key), Content_Encoding="gzip")
        elif path == "/brotli":
            self.answer(key, Content_Encoding="br")
        elif path == "/stream":
            self.stream(key)
        elif path == "/socket":
            self.upgrade(key)
        elif self.command == "POST":
            self.answer(hashlib.sha256(body).hexdigest().encode())
        else:
            super().do_GET()

    do_POST = do_GET

    def read_body(self) -> bytes:
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def run_git(self, path: str, body: bytes) -> None:
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": self.directory,
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "me",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": urlsplit(self.path).query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        output = subprocess.run(["git", "http-backend"], env=variables, input=body, capture_output=True).stdout
        head, _, content = output.partition(b"\r\n\r\n")
        self.answer(content, **dict(line.split(": ", 1) for line in head.decode().splitlines()))

    def stream(self, key: bytes) -> None:
        """The first line must have arrived before the rest is sent, which splits the key."""
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for piece in [b"first\n" + key[:10], key[10:] + b"\nlast\n", b""]:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
            self.server.go_on.wait()

    def upgrade(self, key: bytes) -> None:
        self.close_connection = True
        self.send_response(101)
        self.send_header("Connection", "Upgrade")
        self.send_header("Upgrade", self.headers["Upgrade"])
        self.end_headers()
        for line in self.rfile:
            self.wfile.write(json.dumps([line.decode().strip(), key.decode()]).encode() + b"\n")
