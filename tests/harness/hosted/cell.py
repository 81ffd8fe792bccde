"""The sandboxes of the E2B and Daytona stand-ins: real files and processes, in namespaces of their own."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import threading
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..processes import Process, descendants
from ..servers import SYSTEM_PYTHON
from .packages import SOURCES
from .peer import Peer, Refusal, Request, hand_over, shut

SYSTEM = ["/usr", "/bin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache"]


class Cell:
    """Only its home and /tmp are writable, and it has no network."""

    def __init__(self, parent: Path, user: str, order: dict[str, Any], state: str) -> None:
        self.id, self.token = uuid.uuid4().hex[:20], uuid.uuid4().hex
        self.folder, self.home = parent / self.id, f"/home/{user}"
        # The request that made it, with later changes.
        self.order, self.state, self.expiry = order, state, 0.0
        self._agent: subprocess.Popen[bytes] | None = None
        self._connections: list[socket.socket] = []

    def boot(self) -> None:
        binds = [word for path in SYSTEM for word in ("--ro-bind-try", path, path)]
        for path in (self.home, "/tmp"):
            self.path(path).mkdir(parents=True, exist_ok=True)
            binds += ["--bind", self.path(path), path]
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind("")
            listener.listen(64)
            self._address, descriptor = listener.getsockname(), listener.fileno()
            walls = ["--unshare-all", "--as-pid-1", "--proc", "/proc", "--dev", "/dev", "--chdir", self.home]
            agent = ["--ro-bind", SOURCES / "cell_agent.py", "/agent", "--remount-ro", "/", SYSTEM_PYTHON, "-IS"]
            self._agent = subprocess.Popen(
                [shutil.which("bwrap"), *binds, *walls, *agent, "/agent", str(descriptor)],
                env={"HOME": self.home, "PATH": "/usr/bin:/bin"},
                stdin=subprocess.PIPE,
                pass_fds=[descriptor],
            )

    def halt(self) -> None:
        agent, self._agent = self._agent, None
        if agent:
            agent.stdin.close()
            agent.wait()

    def path(self, inside: str) -> Path:
        return self.folder / inside.lstrip("/")

    def write(self, inside: str, content: bytes) -> None:
        self.path(inside).parent.mkdir(parents=True, exist_ok=True)
        self.path(inside).write_bytes(content)

    def processes(self) -> list[Process]:
        """All but the agent."""
        return descendants(self._agent.pid)[1:] if self._agent else []

    def signal(self, number: int) -> None:
        for process in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(process.pid, number)

    def run(self, command: list[str]) -> Iterator[Any]:
        """Gives the process's id, then `None` now and then while it runs, then its exit code and output."""
        with self._ask(command=command) as agent:
            said = b""
            while True:
                try:
                    if not (data := agent.recv(1 << 16)):
                        return
                except TimeoutError:
                    yield None
                    continue
                # Not before the id, which comes first.
                agent.settimeout(0.1)
                *lines, said = (said + data).split(b"\n")
                yield from map(json.loads, lines)

    def proxy(self, request: Request, port: int, target: str) -> socket.socket:
        with self._ask(port=port) as agent:
            descriptors = socket.recv_fds(agent, 1, 1)[1]
        if not descriptors:
            raise Refusal(502, "The sandbox is running but port is not open")
        self._connections.append(connection := socket.socket(fileno=descriptors[0]))
        return hand_over(request, connection, target)

    def disconnect(self) -> None:
        while self._connections:
            shut(self._connections.pop())

    def _ask(self, **request: Any) -> socket.socket:
        agent = socket.socket(socket.AF_UNIX)
        agent.connect(self._address)
        agent.sendall(json.dumps(request).encode() + b"\n")
        return agent


class StandIn(Peer):
    """Its clock moves only when a test moves it."""

    RUNNING: str
    LABELS: str

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder, self.now, self.lock = folder, 0.0, threading.RLock()
        self.cells: dict[str, Cell] = {}
        # For each idempotency key, the sandbox and the request that made it.
        self.keys: dict[str, tuple[str, Any]] = {}

    @property
    def cell(self) -> Cell:
        (only,) = self.cells.values()
        return only

    def expire(self, cell: Cell) -> None:
        raise NotImplementedError

    def advance(self, seconds: float) -> None:
        with self.lock:
            self.now += seconds
            for cell in list(self.cells.values()):
                if cell.state == self.RUNNING and cell.expiry < self.now:
                    self.expire(cell)

    def find(self, id: str) -> Cell:
        if id not in self.cells:
            raise Refusal(404, f"sandbox {id} was not found")
        return self.cells[id]

    def replayed(self, key: str | None, order: Any, mismatch: Refusal) -> str | None:
        """The sandbox that was made under this key, unless it has been deleted."""
        id, first = self.keys.get(key, (None, None))
        if id in self.cells and first != order:
            raise mismatch
        return id if id in self.cells else None

    def labelled(self, labels: dict[str, str]) -> list[Cell]:
        return [cell for cell in self.cells.values() if labels.items() <= cell.order.get(self.LABELS, {}).items()]

    def remove(self, id: str) -> None:
        with self.lock:
            cell = self.cells.pop(id)
            cell.halt()
            shutil.rmtree(cell.folder, ignore_errors=True)

    def sandboxes(self) -> dict[str, bool]:
        """Whether each runs."""
        with self.lock:
            return {cell.id: cell.state == self.RUNNING for cell in self.cells.values()}

    def processes(self, id: str) -> list[Process]:
        return cell.processes() if (cell := self.cells.get(id)) else []

    def close(self) -> None:
        super().close()
        for id in list(self.cells):
            self.remove(id)
