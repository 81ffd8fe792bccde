"""How fast a sandbox downloads through the proxy, from a host with a key and through a plain tunnel, on bubblewrap."""

import os
import ssl
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from pipes import StdioClient

from measure import Bench
from turns import seconds
from usage import MEGABYTE

KEY = "made-up-key-for-the-benchmark"
BLOCK = os.urandom(MEGABYTE)


class Handler(BaseHTTPRequestHandler):
    """`/N` gives so many megabytes, and says whether the key came."""

    def do_GET(self) -> None:
        megabytes = int(self.path[1:])
        self.send_response(200 if self.headers["X-Api-Key"] == KEY else 203)
        self.send_header("Content-Length", str(megabytes * len(BLOCK)))
        self.end_headers()
        for _ in range(megabytes):
            self.wfile.write(BLOCK)

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def https_server(key: Path, certificate: Path) -> Iterator[str]:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def download(client: StdioClient, url: str, expected: str) -> None:
    command = f"curl -sS -o /dev/null -H \"X-Api-Key: $KEY\" -w '%{{http_code}} %{{size_download}}' {url}"
    if (result := client.call("bash", command=command)["structuredContent"])["stdout"] != expected:
        raise RuntimeError(f"the download failed: {result}")


def through_the_proxy(bench: Bench, megabytes: int) -> None:
    key, certificate = bench.scratch / "key.pem", bench.scratch / "certificate.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench"
    request += " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    subprocess.run(["openssl", *request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    with https_server(key, certificate) as keyed, https_server(key, certificate) as plain:
        credential = {"credentials.KEY.value": KEY, "credentials.KEY.hosts": [keyed]}
        config = bench.config({**credential, "sandbox.allow_hosts": [plain], "sandbox.ca_file": str(certificate)})
        with bench.on_stdio(config) as client:

            def timed(size: int, at_most: int) -> list[float]:
                hosts = [(f"https://{host}/{size}", f"{status} {size * MEGABYTE}") for host, status in statuses]
                return bench.medians(*(partial(seconds, download, client, *host) for host in hosts), at_most=at_most)

            statuses = [(keyed, 200), (plain, 203)]
            ours, usual = timed(megabytes, 9)
            bench.report.time(f"Downloading {megabytes} MB from a host with a key", ours, "A plain tunnel", usual, 2)
            ours, usual = timed(0, 51)
            bench.report.time("An empty request to it, with `curl`", ours, "A plain tunnel", usual)
