"""Loopback servers for a sandbox to reach or not: a site with packages, and an operator's own proxy."""

import io
import json
import socket
import ssl
import subprocess
import tarfile
import threading
import zipfile
from contextlib import suppress
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from .sandboxes import write_file


class Web(ThreadingHTTPServer):
    """Serves `folder`, and echoes what is posted. A `CONNECT` goes on to that port of 127.0.0.1."""

    request_queue_size = 256

    def __init__(self, folder: Path, certificate: Path | None = None, handler: Any = None) -> None:
        super().__init__(("127.0.0.1", 0), lambda *given: (handler or WebHandler)(*given, directory=folder))
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.port, self.connections, self.requests = self.server_address[1], 0, []
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"{'https' if certificate else 'http'}://{self.address}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def verify_request(self, *_: Any) -> bool:
        self.connections += 1
        return True

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class WebHandler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def parse_request(self) -> bool:
        if is_valid := super().parse_request():
            self.server.requests.append((f"{self.command} {self.path}", self.headers))
        return is_valid

    def log_message(self, *_: Any) -> None:
        pass

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_CONNECT(self) -> None:
        self.close_connection = True
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as server:
            self.send_response(200)
            self.end_headers()
            threading.Thread(target=_pump, args=[self.connection, server], daemon=True).start()
            _pump(server, self.connection)


def _pump(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while piece := source.recv(65536):
            sink.sendall(piece)
        sink.shutdown(socket.SHUT_WR)


def write_packages(folder: Path) -> Path:
    """`greeting`, as an index at /simple and as /greeting.tgz for npm."""
    (index := folder / "simple/greeting").mkdir(parents=True)
    wheel, info = "greeting-1.0-py3-none-any.whl", "greeting-1.0.dist-info"
    with zipfile.ZipFile(index / wheel, "w") as archive:
        archive.writestr("greeting.py", "print('hello from the index')")
        archive.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
    write_file(index / "index.html", f'<!DOCTYPE html><a href="{wheel}">{wheel}</a>')
    write_file(folder / "hello", "hello")
    with tarfile.open(folder / "greeting.tgz", "w:gz") as archive:
        manifest = json.dumps({"name": "greeting", "version": "1.0.0"}).encode()
        (entry := tarfile.TarInfo("package/package.json")).size = len(manifest)
        archive.addfile(entry, io.BytesIO(manifest))
    return folder


def make_authority(folder: Path) -> tuple[Path, Path]:
    """An authority, and what it issued for 127.0.0.1. Each file holds its key too."""
    folder.mkdir()

    def issue(name: str, *more: object) -> Path:
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "-"]
        command = ["openssl", "req", "-x509", *key, "-subj", f"/CN={name}", *map(str, more)]
        return write_file(folder / name, subprocess.run(command, check=True, capture_output=True, text=True).stdout)

    authority = issue("authority", "-addext", "keyUsage=keyCertSign")
    # Through any proxy, npm checks an address as if it were `localhost`.
    leaf = ["-addext", "subjectAltName=IP:127.0.0.1,DNS:localhost", "-addext", "basicConstraints=CA:FALSE"]
    return authority, issue("site", "-CA", authority, *leaf)
