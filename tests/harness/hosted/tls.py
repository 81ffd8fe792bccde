"""TLS in front of a peer, as every real vendor has."""

import asyncio
import contextlib
import ssl
import subprocess
from collections.abc import Iterator
from pathlib import Path
from shutil import which

from anyio.from_thread import start_blocking_portal

from ..support import require
from .peer import Peer


@contextlib.contextmanager
def tls_front(peer: Peer, folder: Path) -> Iterator[tuple[str, Path]]:
    """Gives its address, and the certificate to trust."""
    require(which("openssl"), "needs openssl")
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -days 2"
    request += " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    subprocess.run(["openssl", *request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)

    async def pump(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        with contextlib.closing(sink), contextlib.suppress(OSError):
            while data := await source.read(1 << 16):
                sink.write(data)
                await sink.drain()

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", int(peer.url.rpartition(":")[2]))
        await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))

    with start_blocking_portal() as portal:
        server = portal.call(lambda: asyncio.start_server(relay, "127.0.0.1", 0, ssl=context))
        try:
            yield f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}", certificate
        finally:
            portal.call(server.close)
