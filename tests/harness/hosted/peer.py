"""A vendor's HTTP front: it records every exchange, carries WebSockets, and has faults injected.

peer.inject("POST /sandboxes$", refuse(429, {"Retry-After": "1"}), times=2)
"""

import contextlib
import json
import math
import re
import socket
import threading
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit


@dataclass
class Reply:
    status: int
    # Bytes, an iterator of bytes for a stream, or else what is sent as JSON.
    body: Any = b""
    headers: dict[str, str] = field(default_factory=dict)


class Refusal(Exception):
    """A status, a message and perhaps a code, which each peer puts in its vendor's form."""


@dataclass
class Request:
    method: str
    target: str
    headers: dict[str, str]
    body: bytes
    reply: Reply | None = None
    is_faulted: bool = False

    @property
    def path(self) -> str:
        return urlsplit(self.target).path

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(urlsplit(self.target).query))

    @property
    def json(self) -> Any:
        return json.loads(self.body)

    @property
    def form(self) -> dict[str, bytes]:
        boundary = b"--" + self.headers["content-type"].partition("boundary=")[2].encode()
        parts = (part[:-2].split(b"\r\n\r\n", 1) for part in self.body.split(boundary)[1:-1])
        return {re.search(rb' name="(.*?)"', head)[1].decode(): content for head, content in parts}

    def matches(self, pattern: str) -> re.Match[str] | None:
        return re.match(pattern, f"{self.method} {self.path}")


# Gets the request and a function that carries it out. `None` closes the connection without an answer.
Fault = Callable[[Request, Callable[[], Any]], Any]
ALWAYS = math.inf


def refuse(status: int, headers: dict[str, str] | None = None, message: str = "injected") -> Fault:
    return lambda *_: Reply(status, {"code": status, "message": message}, headers or {})


def lose_answer(_: Request, proceed: Callable[[], Any]) -> None:
    proceed()


class Peer:
    key: str
    # Whether only what the vendor's description names may pass.
    is_strict = True

    def __init__(self) -> None:
        self.requests: list[Request] = []
        self.crashes: list[str] = []
        self.closing = threading.Event()
        # A link is cut each time that it has carried this many bytes in one direction.
        self.cut_after = math.inf
        self._faults: list[list[Any]] = []
        self._tunnels: list[socket.socket] = []
        self._stalled: list[socket.socket] = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.peer, self._server.handle_error = self, lambda *_: None
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def answer(self, request: Request) -> Reply | socket.socket:
        """A socket takes over the connection."""
        raise NotImplementedError

    def error(self, request: Request, status: int, message: str, code: str | None = None) -> Any:
        return {"code": status, "message": message} | ({"error_code": code} if code else {})

    def route(self, request: Request, routes: dict[str, Callable[..., Any]]) -> Any:
        for pattern, handler in routes.items():
            if found := request.matches(pattern + "$"):
                return handler(request, *found.groups())
        raise AssertionError(f"no route for {request.method} {request.target}")

    def inject(self, pattern: str, fault: Fault, times: float = 1) -> None:
        self._faults.append([pattern, fault, times])

    def mend(self) -> None:
        self._faults.clear()

    def hang(self, *_: object) -> None:
        """A fault."""
        self.closing.wait()

    def seen(self, pattern: str) -> list[Request]:
        return [request for request in self.requests if request.matches(pattern)]

    def links(self) -> list[Request]:
        return [request for request in self.requests if "upgrade" in request.headers]

    def cut_links(self) -> None:
        for end in list(self._tunnels):
            shut(end)

    def stall_links(self) -> None:
        """They stay open and carry nothing."""
        self._stalled += self._tunnels

    def close(self) -> None:
        self.closing.set()
        self.cut_links()
        self._server.shutdown()
        self._server.server_close()

    def _serve(self, request: Request) -> Any:
        def proceed() -> Any:
            try:
                return self.answer(request)
            except Refusal as refusal:
                return Reply(refusal.args[0], self.error(request, *refusal.args))
            except Exception:
                self.crashes.append(traceback.format_exc())
                raise

        self.requests.append(request)
        for fault in self._faults:
            if fault[2] > 0 and request.matches(fault[0]):
                fault[2] -= 1
                request.is_faulted = True
                return fault[1](request, proceed)
        return proceed()

    def _splice(self, near: socket.socket, far: socket.socket) -> None:
        def pump(source: socket.socket, sink: socket.socket) -> None:
            carried = 0
            with contextlib.suppress(OSError):
                while carried < self.cut_after and (data := source.recv(1 << 16)):
                    carried += len(data)
                    if source not in self._stalled:
                        sink.sendall(data)
            if source not in self._stalled:
                shut(sink)
                shut(source)

        far.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._tunnels += [near, far]
        (upstream := threading.Thread(target=pump, args=[near, far], daemon=True)).start()
        with far:
            pump(far, near)
            upstream.join()


def hand_over(request: Request, far: socket.socket, target: str) -> socket.socket:
    head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    try:
        far.sendall(f"{request.method} {target} HTTP/1.1\r\n{head}\r\n".encode() + request.body)
    except ConnectionError as error:
        # The last wake's gateway may end with this connection still in its backlog.
        far.close()
        raise Refusal(502, "the port was closed") from error
    return far


def shut(end: socket.socket) -> None:
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        if "transfer-encoding" in headers:
            body = b"".join(self.rfile.read(size + 2)[:-2] for size in iter(lambda: int(self.rfile.readline(), 16), 0))
            self.rfile.readline()
        else:
            body = self.rfile.read(int(headers.get("content-length", 0)))
        request = Request(self.command, self.path, headers, body)
        reply = self.server.peer._serve(request)
        if isinstance(reply, Reply):
            request.reply = reply
            return self.send(reply)
        self.close_connection = True
        if reply:
            self.server.peer._splice(self.connection, reply)

    def send(self, reply: Reply) -> None:
        body, headers = reply.body, reply.headers
        if not isinstance(body, bytes | Iterator):
            body, headers = json.dumps(body).encode(), headers | {"content-type": "application/json"}
        framing = {"content-length": str(len(body))} if isinstance(body, bytes) else {"transfer-encoding": "chunked"}
        self.send_response(reply.status)
        for header in (headers | framing).items():
            self.send_header(*header)
        self.end_headers()
        if isinstance(body, bytes):
            self.wfile.write(body)
            return
        with contextlib.closing(body):
            for chunk in body:
                self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    def log_message(self, *_: object) -> None:
        pass
