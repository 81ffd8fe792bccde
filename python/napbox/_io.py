"""The two ways to wait.

The client is written once, as coroutines over an `Io`. `Asyncio` suspends them. `Blocking` never does, so `finish`
runs such a coroutine to its end without an event loop.
"""

import asyncio
import functools
import socket
import ssl
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

T = TypeVar("T")

# Only connecting has a limit: a wake may pull an image, and a command may run for long. napbox bounds both.
CONNECT_SECONDS = 30
PIECE_BYTES = 256 << 10

_certificates = functools.cache(ssl.create_default_context)


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    is_tls: bool


class Connection(Protocol):
    async def send(self, data: bytes | memoryview) -> None: ...

    async def receive(self) -> bytes:
        """What has come, or nothing at the end."""

    def close(self) -> None: ...


class Io(Protocol):
    async def connect(self, address: Address) -> Connection: ...

    async def run(self, work: Callable[[], T]) -> T:
        """For work that blocks, such as reading a file."""


class Blocking:
    async def connect(self, address: Address) -> Connection:
        opened = socket.create_connection((address.host, address.port), CONNECT_SECONDS)
        opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        if address.is_tls:
            opened = _certificates().wrap_socket(opened, server_hostname=address.host)
        opened.settimeout(None)
        return _Socket(opened)

    async def run(self, work: Callable[[], T]) -> T:
        return work()


@dataclass
class _Socket:
    opened: socket.socket

    async def send(self, data: bytes | memoryview) -> None:
        self.opened.sendall(data)

    async def receive(self) -> bytes:
        return self.opened.recv(PIECE_BYTES)

    def close(self) -> None:
        self.opened.close()


class Asyncio:
    async def connect(self, address: Address) -> Connection:
        tls = _certificates() if address.is_tls else None
        async with asyncio.timeout(CONNECT_SECONDS):
            return _Streams(*await asyncio.open_connection(address.host, address.port, ssl=tls, limit=PIECE_BYTES))

    async def run(self, work: Callable[[], T]) -> T:
        return await asyncio.to_thread(work)


@dataclass
class _Streams:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def send(self, data: bytes | memoryview) -> None:
        self.writer.write(data)
        await self.writer.drain()

    async def receive(self) -> bytes:
        return await self.reader.read(PIECE_BYTES)

    def close(self) -> None:
        # A cancelled task cannot wait, and must not go on sending.
        self.writer.transport.abort()


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as ended:
        result: T = ended.value
        return result
    coroutine.close()
    raise TypeError("`Napbox` cannot wait for asynchronous content; use `AsyncNapbox`")
