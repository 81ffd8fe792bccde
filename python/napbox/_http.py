"""As much HTTP/1.1 as napbox speaks. The standard library has no asynchronous client.

Each request has a connection of its own. So none is ever sent twice for a stale connection, hanging up cancels exactly
one call, and any thread or event loop may use the client.
"""

import json
import re
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Mapping
from typing import IO, Any, TypeAlias

from ._io import PIECE_BYTES, Connection, Io
from .errors import ConnectionLost, Unreachable

Content: TypeAlias = bytes | bytearray | memoryview | str | IO[bytes] | Iterable[bytes] | AsyncIterable[bytes]

MAX_LINE_BYTES = 64 << 10


class Exchange:
    """One request and its response."""

    def __init__(self, connection: Connection, origin: str) -> None:
        self._connection, self._origin = connection, origin
        self._unread = bytearray()
        self.status = 0
        self.headers: dict[str, str] = {}

    async def send(self, io: Io, start: str, headers: Mapping[str, str], content: Content) -> None:
        content = content.encode() if isinstance(content, str) else content
        size = memoryview(content).nbytes if isinstance(content, bytes | bytearray | memoryview) else None
        framing = "Transfer-Encoding: chunked" if size is None else f"Content-Length: {size}"
        lines = [f"{start} HTTP/1.1", *map(": ".join, headers.items()), "Connection: close", framing, "", ""]
        is_open = await self._write("\r\n".join(lines).encode())
        async for piece in _pieces(io, content):
            if piece:
                is_open = await self._write(b"%x\r\n%b\r\n" % (len(piece), bytes(piece)) if size is None else piece)
            if not is_open:
                return
        if size is None:
            await self._write(b"0\r\n\r\n")

    async def read_head(self) -> None:
        while self.status < 200:
            if not (found := re.match(rb"HTTP/1\.\d (\d{3})", await self._line())):
                raise Unreachable(f"{self._origin} does not answer in HTTP: check the `url`")
            self.status, self.headers = int(found[1]), {}
            while line := await self._line():
                name, _, value = line.decode("latin-1").partition(":")
                self.headers[name.lower()] = value.strip()

    async def pieces(self) -> AsyncGenerator[bytes]:
        if "chunked" in self.headers.get("transfer-encoding", ""):
            while size := int((await self._line()).partition(b";")[0], 16):
                async for piece in self._next(size):
                    yield piece
                await self._line()
        elif "content-length" in self.headers:
            async for piece in self._next(int(self.headers["content-length"])):
                yield piece
        else:
            if self._unread:
                yield bytes(self._unread)
            while piece := await self._receive():
                yield piece

    async def json(self) -> Any:
        body = b"".join([piece async for piece in self.pieces()])
        try:
            return json.loads(body)
        except ValueError:
            raise self.foreign() from None

    async def events(self) -> AsyncGenerator[tuple[str, Any]]:
        """The name and JSON of each server-sent event. napbox writes an event's data on one line."""
        name, begun = "", bytearray()
        async for piece in self.pieces():
            *ends, rest = piece.split(b"\n")
            for end in ends:
                field, _, value = (begun + end).partition(b":")
                begun.clear()
                if field == b"event":
                    name = value.decode().strip()
                elif field == b"data" and value.strip():
                    yield name, json.loads(value)
            begun += rest

    def lost(self, cause: object = "it closed") -> ConnectionLost:
        return ConnectionLost(f"lost the connection to napbox at {self._origin} ({cause}); the outcome is unknown")

    def foreign(self) -> Exception:
        why = f"{self._origin} answered {self.status}, and not as napbox does: check the `url` and any proxy"
        # A proxy may have passed the request on.
        return (ConnectionLost if self.status >= 500 else Unreachable)(why, status=self.status)

    async def _write(self, data: bytes | memoryview) -> bool:
        try:
            await self._connection.send(data)
        except OSError:
            # A refusal may have come first, and says more.
            return False
        return True

    async def _receive(self) -> bytes:
        try:
            return await self._connection.receive()
        except OSError as error:
            raise self.lost(error) from error

    async def _read_more(self) -> None:
        if not (piece := await self._receive()):
            raise self.lost()
        self._unread += piece

    async def _line(self) -> bytes:
        while (end := self._unread.find(b"\n")) < 0:
            if len(self._unread) > MAX_LINE_BYTES:
                raise self.lost("a line of the answer has no end")
            await self._read_more()
        return self._take(end + 1).rstrip(b"\r\n")

    async def _next(self, size: int) -> AsyncGenerator[bytes]:
        while size > 0:
            if not self._unread:
                await self._read_more()
            yield (piece := self._take(size))
            size -= len(piece)

    def _take(self, size: int) -> bytes:
        taken = bytes(self._unread[:size])
        del self._unread[:size]
        return taken


async def _pieces(io: Io, content: Any) -> AsyncGenerator[bytes | memoryview]:
    if isinstance(content, bytes | bytearray | memoryview):
        whole = memoryview(content).cast("B")
        for start in range(0, len(whole), PIECE_BYTES):
            yield whole[start : start + PIECE_BYTES]
    elif isinstance(content, AsyncIterable):
        async for piece in content:
            yield piece
    elif hasattr(content, "read"):
        while piece := await io.run(lambda: content.read(PIECE_BYTES)):
            yield piece
    else:
        for piece in content:
            yield piece
