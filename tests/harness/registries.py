"""Registries on the loopback of a rig, whose network has no other."""

import re
import subprocess
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .machine import PYTHON
from .rigs import FOLDER, docker
from .sandboxes import write_file
from .servers import FIXTURES
from .support import wait_until

ROOT_FILES = FOLDER / "images/busybox.tar"
# Wherever this stands in a text, the two alphabets of base64 spell it differently.
USER, PASSWORD = "ann", "hush???>>>~~~"
PASSWORD_BCRYPT = "$2b$04$0e.pt9cJiGQOy4G9kXbOeOmNjJ7f3GcRCY8DDzmL3VU/7JC6Y1TgO"


@contextmanager
def scripted_registry(daemon: str, folder: Path, mark: str) -> Iterator[str]:
    """The host of `fixtures/registry.py`, whose image has `mark` in /mark and whose gate is `go` in `folder`."""
    # No other image may have its layer.
    (layer := folder / "layer.tar").write_bytes(ROOT_FILES.read_bytes())
    with tarfile.open(layer, "a") as archive:
        archive.add(write_file(folder / "mark", mark), "mark")
    architecture = docker("version", "--format={{.Server.Arch}}")
    command = [PYTHON, FIXTURES / "registry.py", layer, architecture, folder / "go"]
    with _beside(daemon, command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        yield f"127.0.0.1:{int(process.stdout.readline())}"


@contextmanager
def private_registry(folder: Path) -> Iterator[str]:
    """The host of a real registry, which demands `USER` and `PASSWORD` of the Docker engine."""
    users = write_file(folder / "users", f"{USER}:{PASSWORD_BCRYPT}\n")
    settings = f"""
        version: 0.1
        http: {{addr: "127.0.0.1:0"}}
        storage: {{inmemory: {{}}}}
        auth: {{htpasswd: {{realm: tests, path: "{users}"}}}}
    """
    command, log = ["docker-registry", "serve", write_file(folder / "registry.yaml", settings)], folder / "registry.log"
    with log.open("w") as output, _beside("docker/dockerd", command, stdout=output, stderr=output):
        yield wait_until(lambda: re.search(r'listening on (127\.0\.0\.1:\d+)"', log.read_text()), "the registry")[1]


@contextmanager
def _beside(daemon: str, command: list[object], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    enter = ["nsenter", "--net", "--target", (FOLDER / f"{daemon}.pid").read_text().strip()]
    with subprocess.Popen([*enter, *map(str, command)], **options) as process:
        try:
            yield process
        finally:
            process.kill()
