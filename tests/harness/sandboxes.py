"""What tests of the backends share."""

import shlex
from pathlib import Path

from .box import Box
from .processes import Process
from .support import wait_until

UNCONFINED = '[sandbox]\nbackend = "local"\n[sandbox.local]\nconfine = false\n'


def write_file(path: Path, text: str = "") -> Path:
    """Makes the folders above it too. A file that starts with `#!` is executable."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    if text.startswith("#!"):
        path.chmod(0o755)
    return path


def succeeds(box: Box, command: str) -> bool:
    """Whether a command, which must at least have run, exits with 0."""
    result = box.call("bash", command=command)
    assert not result.is_error, result.text
    return result.data["exit_code"] == 0


def python(code: str) -> str:
    """A command that runs `code` in the system's Python."""
    return f"/usr/bin/python3 -c {shlex.quote(code)}"


def gateways(box: Box) -> list[Process]:
    """The gateways themselves, without the processes that started them."""
    return [process for process in box.descendants() if process.command.split()[1:] == ["link"]]


def start_daemons(box: Box) -> list[Process]:
    """Starts processes that try to outlive the sandbox, and returns all that the server then has running."""
    box.sh("(trap '' TERM HUP; setsid sleep 971 &) >/dev/null 2>&1; sleep 972 &")
    wanted = {"sleep 971", "sleep 972"}
    wait_until(lambda: wanted <= {process.command for process in box.descendants()}, "the daemons to start")
    return box.descendants()


def wait_until_gone(processes: list[Process]) -> None:
    wait_until(lambda: not any(process.alive for process in processes), f"the end of {processes}")


def stoppable(backend: str, gateway_state: str) -> str | None:
    """The configuration under which a gateway stays in this state. A confined `local` one would be resumed."""
    return UNCONFINED if (backend, gateway_state) == ("local", "stopped") else None
