"""A napbox of this process's own, on a free port of the loopback."""

import logging
import os
import re
import shutil
import subprocess
import sysconfig
import threading
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO, TypeAlias

from .errors import Unreachable

logger = logging.getLogger("napbox")

Word: TypeAlias = str | os.PathLike[str]

# Stops the program when its standard input closes, which happens even if this process is killed. The waiting shell
# is in the program's process group, so that id cannot have gone to another process.
TETHER = 'exec 3<&0; (read -r _ <&3 || kill $$) >/dev/null 2>&1 & exec "$@" </dev/null 3<&-'
# napbox gives running calls five seconds, and then stops its sandboxes.
STOP_SECONDS = 60
# A program's port closes a moment before it has ended.
DYING_SECONDS = 10


class OwnNapbox:
    """Starts when it is first needed, and again after it has died. Any thread may use it."""

    def __init__(self, program: Word | None, flags: Sequence[Word], env: Mapping[str, str]) -> None:
        self._program, self._flags, self._env = program, list(flags), dict(env)
        self._lock = threading.Lock()
        self._run: _Run | None = None
        self._port = 0
        self._is_closed = False

    @property
    def pid(self) -> int | None:
        run = self._run
        return run.process.pid if run and (run.is_inherited or run.process.poll() is None) else None

    @property
    def url(self) -> str | None:
        """Where it listens or last did."""
        return f"http://127.0.0.1:{self._port}" if self._port else None

    def start(self, *, reopen: bool = False) -> None:
        if self._run and self._run.is_inherited:
            return
        with self._lock:
            self._is_closed &= not reopen
            if self._is_closed:
                raise Unreachable("this client was closed, and its napbox with it; `start` it again")
            if self.pid:
                return
            if self._run:
                logger.warning("napbox ended with %s; starting it again", self._run.process.returncode)
                self._stop()
            # At its old address, MCP clients and links that were given out still reach it.
            if self._port:
                with suppress(Unreachable):
                    return self._launch(self._port)
            self._launch(0)

    def wait_for_end(self) -> None:
        if run := self._run:
            with suppress(subprocess.TimeoutExpired):
                run.process.wait(DYING_SECONDS)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._stop()

    def _launch(self, port: int) -> None:
        command = [self._program or _find_program(), "serve", "--http", f"127.0.0.1:{port}", *self._flags]
        run = _Run(command, os.environ | self._env)
        self._port, self._run = run.port, run

    def _stop(self) -> None:
        run, self._run = self._run, None
        if run:
            run.stop()


class _Run:
    """One process that listens. It also stops when this is collected, and when Python exits."""

    def __init__(self, command: Sequence[Word], env: Mapping[str, str]) -> None:
        self.process = subprocess.Popen(
            ["/bin/sh", "-c", TETHER, "sh", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env=env,
            # Ctrl-C is for the app to handle, which may still need its workspaces.
            start_new_session=True,
        )
        self.stop = weakref.finalize(self, _end, self.process)
        self.is_inherited = False
        _runs.add(self)
        log = self.process.stderr
        assert log
        try:
            self.port = _announced_port(log)
        except BaseException:
            log.close()
            self.stop()
            raise
        threading.Thread(target=_pass_on, args=[log], name="napbox-log", daemon=True).start()


_runs = weakref.WeakSet[_Run]()


def _leave_to_parent() -> None:
    """After `os.fork` the child uses the parent's napbox, and neither stops nor keeps it."""
    for run in _runs:
        run.is_inherited = True
        run.stop.detach()
        if run.process.stdin:
            run.process.stdin.close()


os.register_at_fork(after_in_child=_leave_to_parent)


def _end(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
    if process.stdin:
        process.stdin.close()


def _find_program() -> str:
    # The wheel's own comes first. It lies beside Python, which need not be on the PATH.
    program = shutil.which("napbox", path=sysconfig.get_path("scripts")) or shutil.which("napbox")
    if not program:
        raise Unreachable("there is no `napbox` on the PATH: install it, name the `program`, or give a `url`")
    return program


def _announced_port(log: IO[bytes]) -> int:
    said = ""
    for raw in log:
        line = raw.decode(errors="replace")
        if found := re.match(r"napbox: listening on http://127\.0\.0\.1:(\d+)", line):
            if said:
                logger.warning("%s", said.rstrip())
            return int(found[1])
        said += line
    raise Unreachable(f"napbox did not start:\n{said.rstrip()}")


def _pass_on(log: IO[bytes]) -> None:
    with log:
        for line in log:
            if not line.startswith(b"napbox: dashboard:"):
                logger.warning("%s", line.decode(errors="replace").rstrip())
